/* Reads the calling thread's Python stack straight from the interpreter's structures.
 *
 * It needs no GIL: a thread's frames change only when that thread runs, and they keep their code alive.
 */
#include "sampler.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

/* Byte offsets, as tests/heap/offsets.c prints them. x86-64 and aarch64 agree. */
static const struct version {
    uint8_t minor;
    uint8_t thread_frame, cframe_frame;
    uint8_t frame_caller, frame_code, frame_instruction, frame_owner, first_shim_owner;
    uint8_t code_file, code_name, code_first_line, code_lines, code_size;
    uint8_t ascii_text, wide_text;
} versions[] = {
    {10, 24, 0, 24, 32, 96, 0, 0, 104, 112, 40, 120, 176, 48, 72},
    {11, 56, 8, 48, 32, 56, 69, 0, 112, 120, 72, 136, 184, 48, 72},
    {12, 56, 0, 8, 0, 56, 70, 3, 112, 120, 68, 136, 192, 40, 56},
    {13, 72, 0, 8, 0, 56, 70, 3, 112, 120, 68, 136, 200, 40, 56},
    {14, 72, 0, 8, 0, 56, 74, 3, 112, 120, 68, 136, 208, 40, 56},
    {15, 72, 0, 8, 0, 56, 74, 3, 112, 120, 68, 136, 208, 40, 56},
};
enum { OBJECT_TYPE = 8, OBJECT_LENGTH = 16, TYPE_SIZE = 32, BYTES_DATA = 32, STR_HASH = 24, STR_STATE = 32 };

#define AT(type, object, offset) (*(type const *)((const char *)(object) + (offset)))

/* Of a stack too deep to keep whole. */
enum { MAX_WALK = 4096, KEEP_INNER = 24, KEEP_OUTER = 8 };
enum { HIDDEN = 0xffff };

const void *interpreter_address;
static struct version version;
static const void *code_type, *str_type, *reused_types[5];
static const void *(*this_thread)(void);
static int (*is_initialized)(void);

/* Fingerprint of a code object and an instruction in the high 48 bits, frame in the low 16. */
static uint64_t known_frames[8192];
/* Where the line table of a long code object was last read. A module's is asked about a little further on each
 * time, and reading it from the start would nearly double what the sampler adds to an import. */
static struct reading {
    uint64_t code; /* its fingerprint */
    struct bookmark mark;
} readings[64];
enum { LONG_LINE_TABLE = 512 };
static bool cache_used;

enum interpreter python_detect(void) {
    const char *(*get_version)(void) = dlsym(RTLD_DEFAULT, "Py_GetVersion");
    if (!get_version) return NOT_PYTHON;
    interpreter_address = get_version;
    const void *object_type = dlsym(RTLD_DEFAULT, "PyBaseObject_Type");
    code_type = dlsym(RTLD_DEFAULT, "PyCode_Type");
    str_type = dlsym(RTLD_DEFAULT, "PyUnicode_Type");
    this_thread = dlsym(RTLD_DEFAULT, "PyGILState_GetThisThreadState");
    is_initialized = dlsym(RTLD_DEFAULT, "Py_IsInitialized");
    if (!object_type || !code_type || !str_type || !this_thread || !is_initialized) return UNKNOWN_PYTHON;
    /* Free-threaded and reference-tracing builds have a longer object header. */
    if (AT(int64_t, object_type, TYPE_SIZE) != 16) return UNKNOWN_PYTHON;

    const char *text = get_version();
    if (strncmp(text, "3.", 2)) return UNKNOWN_PYTHON;
    char level = text[strspn(text, "0123456789.")];
    if (level == 'a' || level == 'b') return UNKNOWN_PYTHON; /* layouts move until the release candidate */
    for (size_t row = 0; row < LENGTH(versions); row++)
        if (versions[row].minor == atoi(text + 2) && versions[row].code_size == AT(int64_t, code_type, TYPE_SIZE))
            version = versions[row];
    static const char *const reused[] = {"PyFloat_Type", "PyTuple_Type", "PyList_Type", "PyDict_Type", "PyLong_Type"};
    for (size_t at = 0; at < LENGTH(reused) - (version.minor < 14); at++) /* ints only from 3.14 */
        reused_types[at] = dlsym(RTLD_DEFAULT, reused[at]);
    return version.minor ? KNOWN_PYTHON : UNKNOWN_PYTHON;
}

void python_reset(void) {
    if (cache_used) {
        memset(known_frames, 0, sizeof known_frames);
        memset(readings, 0, sizeof readings);
    }
    cache_used = true;
}

/* Whether the block is of a kind that the interpreter keeps a free list of, and so reuses unseen. */
bool python_reuses(const void *block, size_t size) {
    enum { GC_HEADER = 16, KEYS_SIZE = 8, MIN_KEYS = 8, LOG_MIN_KEYS = 3 };
    if (size < GC_HEADER + OBJECT_TYPE + sizeof(void *)) return false;
    for (size_t at = 0; at < LENGTH(reused_types) && reused_types[at]; at++)
        if (AT(void *, block, OBJECT_TYPE) == reused_types[at] ||
            AT(void *, block, GC_HEADER + OBJECT_TYPE) == reused_types[at])
            return true;
    /* The table of a small dict has its size where an object has its type. */
    return version.minor == 10 ? AT(int64_t, block, KEYS_SIZE) == MIN_KEYS
                               : AT(uint8_t, block, KEYS_SIZE) == LOG_MIN_KEYS;
}

static size_t put_utf8(char *out, uint32_t point) {
    if (point < 0x80) return *out = point ? (char)point : '?', 1;
    /* This is how Python spells a file name's undecodable byte. */
    if (point >= 0xdc80 && point <= 0xdcff) return *out = (char)point, 1;
    size_t length = point < 0x800 ? 2 : point < 0x10000 ? 3 : 4;
    for (size_t at = length - 1; at; at--, point >>= 6) out[at] = (char)(0x80 | (point & 63));
    out[0] = (char)(0xf00u >> length | point);
    return length;
}

/* Gives the characters of a str, and their width; or NULL for the rare one that keeps them elsewhere. */
static const char *characters_of(const void *str, unsigned *width) {
    enum { COMPACT = 32, ASCII = 64 };
    uint8_t state = AT(uint8_t, str, STR_STATE);
    if (AT(void *, str, OBJECT_TYPE) != str_type || !(state & COMPACT)) return NULL;
    *width = state >> 2 & 7;
    return (const char *)str + (state & ASCII ? version.ascii_text : version.wide_text);
}

static uint32_t intern_str(const void *str) {
    static char text[MAX_TEXT + 4];
    unsigned width;
    const char *characters = characters_of(str, &width);
    if (!characters) return intern_text("?", 1);
    size_t length = 0;
    for (int64_t at = 0; at < AT(int64_t, str, OBJECT_LENGTH) && length < MAX_TEXT; at++)
        length += put_utf8(text + length, width == 1   ? AT(uint8_t, characters, at)
                                          : width == 2 ? AT(uint16_t, characters, at * 2)
                                                       : AT(uint32_t, characters, at * 4));
    return intern_text(text, length);
}

static uint32_t line_of(const void *code, uint64_t code_print, int64_t instruction) {
    struct bookmark start = {.line = AT(int, code, version.code_first_line)}, *mark = &start;
    if (instruction < 0) return (uint32_t)start.line;
    const void *lines = AT(void *, code, version.code_lines);
    size_t length = AT(size_t, lines, OBJECT_LENGTH);
    if (length >= LONG_LINE_TABLE) {
        struct reading *last = &readings[code_print % LENGTH(readings)];
        if (last->code != code_print || last->mark.instruction > instruction)
            *last = (struct reading){code_print, start};
        mark = &last->mark;
    }
    return (version.minor == 10 ? line_at_310 : line_at)(&AT(uint8_t, lines, BYTES_DATA), length, mark, instruction);
}

static uint16_t describe(const void *code, uint64_t code_print, int64_t instruction) {
    const void *file = AT(void *, code, version.code_file), *name = AT(void *, code, version.code_name);
    if (version.minor >= 13 && file == name) return HIDDEN; /* the interpreter's own stub around __init__ */
    struct frame frame = {.file = intern_str(file)};
    if (!frame.file) return 0;
    if (!strncmp(heap->text + frame.file, "<frozen importlib._bootstrap", 28)) return HIDDEN; /* as in tracebacks */
    if (!(frame.function = intern_str(name))) return 0;
    frame.line = line_of(code, code_print, instruction);
    return intern_frame(frame);
}

static uint64_t word_before(const void *object, size_t offset) {
    uint64_t word;
    memcpy(&word, (const char *)object + offset - sizeof word, sizeof word);
    return word;
}

/* A dead code object's address is soon reused, and often its strings' too, so their contents count as well. */
static uint64_t fingerprint(const void *code) {
    const void *file = AT(void *, code, version.code_file), *name = AT(void *, code, version.code_name);
    const void *lines = AT(void *, code, version.code_lines);
    size_t table_length = AT(size_t, lines, OBJECT_LENGTH);
    uint64_t hash = mix((uintptr_t)code + (table_length << 44), AT(uint64_t, name, STR_HASH));
    hash = mix(hash + AT(uint32_t, code, version.code_first_line), word_before(lines, BYTES_DATA + table_length));
    hash = mix(hash + (uintptr_t)file, AT(uint64_t, file, STR_HASH));
    unsigned width;
    const char *characters;
    bool unhashed = AT(int64_t, file, STR_HASH) == -1;
    if (unhashed && (characters = characters_of(file, &width))) {
        size_t length = AT(size_t, file, OBJECT_LENGTH) * width;
        /* Where generated names differ: at the end, or just before the base name. */
        hash = mix(hash + length, word_before(characters, length));
        if (length > 8) hash = mix(hash, word_before(characters, length - 8));
        if (length > 16) hash = mix(hash, word_before(characters, length - 16));
    }
    return hash;
}

static uint16_t frame_id(const void *frame) {
    if (version.first_shim_owner && AT(uint8_t, frame, version.frame_owner) >= version.first_shim_owner) return HIDDEN;
    const char *code = (const char *)(AT(uintptr_t, frame, version.frame_code) & ~(uintptr_t)3); /* tagged from 3.14 */
    if (!code || AT(void *, code, OBJECT_TYPE) != code_type) return HIDDEN;
    int64_t bytecode = (int64_t)code + version.code_size;
    int64_t instruction = version.minor == 10 ? AT(int, frame, version.frame_instruction)
                                              : (AT(int64_t, frame, version.frame_instruction) - bytecode) >> 1;
    uint64_t code_print = fingerprint(code), print = mix(code_print, (uint64_t)instruction);
    uint64_t *known = &known_frames[print % LENGTH(known_frames)];
    if (*known >> 16 != print >> 16 || !(uint16_t)*known)
        *known = print >> 16 << 16 | describe(code, code_print, instruction);
    return (uint16_t)*known;
}

static bool has_file_of(const struct site_key *key, uint16_t id) {
    for (int at = key->depth - 1; at >= 0; at--)
        if (heap->frames[key->frames[at] & ~CALLERS_OMITTED].file == heap->frames[id].file) return true;
    return false;
}

/* Keeps both ends, and between them the innermost frame of each file: one of those is the user's. */
static void shorten(const uint16_t *ids, size_t count, struct site_key *key) {
    for (size_t at = 0; at < count; at++) {
        bool at_an_end = at < KEEP_INNER || at >= count - KEEP_OUTER;
        if (at_an_end || (key->depth < MAX_DEPTH - KEEP_OUTER && !has_file_of(key, ids[at])))
            key->frames[key->depth++] = ids[at];
        else key->frames[key->depth - 1] |= CALLERS_OMITTED;
    }
}

/* Fills in the key's frames. False if one found no room. */
bool python_stack(struct site_key *key) {
    static uint16_t ids[MAX_WALK];
    key->depth = 0;
    if (!version.minor || !is_initialized()) return true;
    const void *thread = this_thread();
    if (!thread) return true;
    /* Shutdown frees other threads' states, but only after it clears this flag. So a pointer is good if the flag
     * is still set once it has been read. The frames it leads to stay mapped while `walking_stack` is set. */
    const void *frame = LOAD(AT(void *, thread, version.thread_frame));
    if (!is_initialized()) return true;
    if (frame && (version.minor == 11 || version.minor == 12)) {
        frame = LOAD(AT(void *, frame, version.cframe_frame));
        if (!is_initialized()) return true;
    }

    size_t count = 0;
    for (int steps = 0; frame && steps < MAX_WALK; steps++, frame = AT(void *, frame, version.frame_caller)) {
        uint16_t id = frame_id(frame);
        if (!id) return false;
        if (id != HIDDEN) ids[count++] = id;
    }
    if (count > MAX_DEPTH) shorten(ids, count, key);
    else memcpy(key->frames, ids, (key->depth = (uint16_t)count) * sizeof *ids);
    if (frame && count) key->frames[key->depth - 1] |= CALLERS_OMITTED;
    return true;
}
