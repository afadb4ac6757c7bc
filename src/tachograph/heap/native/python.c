/* Reads the calling thread's Python stack straight from the interpreter's structures.
 *
 * It needs no GIL: a thread's frames change only when that thread runs, and they keep their code alive.
 */
#include "sampler.h"

#include <stdlib.h>
#include <string.h>

/* Of a stack too deep to keep whole. */
enum { KEEP_INNER = 24, KEEP_OUTER = 8 };
enum { HIDDEN = 0xffff };

const void *interpreter_address;
static struct version version;
static const void *code_type, *str_type, *reused_types[5];
static const void *(*this_thread)(void);
static int (*is_initialized)(void);

static struct cache known_frames; /* by the fingerprint of a code object and an instruction */
/* Where the line table of a long code object was last read. A module's is asked about a little further on each
 * time, and reading it from the start would nearly double what the sampler adds to an import. */
static struct reading {
    uint64_t code; /* its fingerprint */
    struct bookmark mark;
} readings[64];
enum { LONG_LINE_TABLE = 512 };

enum interpreter python_detect(void) {
    const char *(*get_version)(void) = symbol("Py_GetVersion");
    if (!get_version) return NOT_PYTHON;
    interpreter_address = get_version;
    const void *object_type = symbol("PyBaseObject_Type");
    code_type = symbol("PyCode_Type");
    str_type = symbol("PyUnicode_Type");
    this_thread = symbol("PyGILState_GetThisThreadState");
    is_initialized = symbol("Py_IsInitialized");
    if (!object_type || !code_type || !str_type || !this_thread || !is_initialized) return UNKNOWN_PYTHON;
    /* Free-threaded and reference-tracing builds have a longer object header. */
    if (AT(int64_t, object_type, TYPE_SIZE) != 16) return UNKNOWN_PYTHON;

    const char *text = get_version();
    if (strncmp(text, "3.", 2)) return UNKNOWN_PYTHON;
    char level = text[strspn(text, "0123456789.")];
    if (level == 'a' || level == 'b') return UNKNOWN_PYTHON; /* layouts move until the release candidate */
    const struct version *known = version_of(atoi(text + 2), AT(int64_t, code_type, TYPE_SIZE));
    if (known) version = *known;
    static const char *const reused[] = {"PyFloat_Type", "PyTuple_Type", "PyList_Type", "PyDict_Type", "PyLong_Type"};
    for (size_t at = 0; at < LENGTH(reused) - (version.minor < 14); at++) /* ints only from 3.14 */
        reused_types[at] = symbol(reused[at]);
    return version.minor ? KNOWN_PYTHON : UNKNOWN_PYTHON;
}

bool python_is_ending(void) { return version.minor && !is_initialized(); }

void python_reset(void) {
    known_frames.size = 0;
    memset(readings, 0, sizeof readings);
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

/* Gives the characters of a str, and their width; or NULL for the rare one that keeps them elsewhere. */
static const char *characters_of(const void *str, unsigned *width) {
    uint8_t state = AT(uint8_t, str, STR_STATE);
    if (AT(void *, str, OBJECT_TYPE) != str_type || !(state & STR_COMPACT)) return NULL;
    *width = state >> 2 & 7;
    return (const char *)str + (state & STR_ASCII ? version.ascii_text : version.wide_text);
}

static uint32_t intern_str(const void *str) {
    static char text[MAX_TEXT + 4];
    unsigned width;
    const char *characters = characters_of(str, &width);
    if (!characters) return intern_text("?", 1);
    return intern_text(text, to_utf8(text, characters, width, AT(int64_t, str, OBJECT_LENGTH)));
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
    if (is_import_machinery(file_at(frame.file))) return HIDDEN;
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
static inline __attribute__((always_inline)) uint64_t fingerprint(const void *code) {
    const void *file = AT(void *, code, version.code_file), *name = AT(void *, code, version.code_name);
    const void *lines = AT(void *, code, version.code_lines);
    size_t table_length = AT(size_t, lines, OBJECT_LENGTH);
    uint64_t hash = fold((uintptr_t)code + (table_length << 44), AT(uint64_t, name, STR_HASH)) +
                    fold(AT(uint32_t, code, version.code_first_line), word_before(lines, BYTES_DATA + table_length)) +
                    fold((uintptr_t)file, AT(uint64_t, file, STR_HASH));
    unsigned width;
    const char *characters;
    bool unhashed = AT(int64_t, file, STR_HASH) == -1;
    if (unhashed && (characters = characters_of(file, &width))) {
        size_t length = AT(size_t, file, OBJECT_LENGTH) * width;
        /* Where generated names differ: at the end, or just before the base name. */
        hash += fold(length, word_before(characters, length));
        if (length > 8)
            hash += fold(word_before(characters, length - 8), length > 16 ? word_before(characters, length - 16) : 0);
    }
    return hash;
}

/* NULL for the interpreter's own frames. */
static const char *code_of(const void *frame) {
    if (version.first_shim_owner && AT(uint8_t, frame, version.frame_owner) >= version.first_shim_owner) return NULL;
    const char *code = (const char *)(AT(uintptr_t, frame, version.frame_code) & ~(uintptr_t)3); /* tagged from 3.14 */
    return code && AT(void *, code, OBJECT_TYPE) == code_type ? code : NULL;
}

/* Adds up to that many frames to the fingerprint of a stack. It is much quicker than naming them. */
struct walk python_walk(struct walk walk, int frames) {
    const char *previous = NULL;
    for (; walk.frame && frames--; walk.frame = AT(void *, walk.frame, version.frame_caller)) {
        const char *code = code_of(walk.frame);
        if (!code) continue;
        /* The low half is all that 3.10 has, and enough to tell the instructions of one code object apart. */
        uint64_t place = AT(uint32_t, walk.frame, version.frame_instruction);
        walk.print = mix(walk.print, code == previous ? place : place + fingerprint(code));
        previous = code;
    }
    return walk;
}

/* A fingerprint of the inner frames' addresses alone. It can't tell code from dead code that lay in its place. */
uint64_t python_position(void) {
    uint64_t print = 0;
    const void *frame = python_top_frame();
    for (int left = INNER_FRAMES; frame && left; left--, frame = AT(void *, frame, version.frame_caller))
        print = mix(print + AT(uintptr_t, frame, version.frame_code), AT(uint32_t, frame, version.frame_instruction));
    return print + !frame;
}

/* A whole stack's fingerprint, at a third of the cost of `python_walk`. Only the innermost frame's code is read, so a
 * caller's is mistaken for dead code only if that lay at the same address and made the call at the same offset. */
uint64_t python_print(const void *frame, uint64_t seed) {
    if (!frame) return seed | 1ull << 63;
    const char *code = code_of(frame);
    uint64_t print = code ? seed + fingerprint(code) : seed;
    size_t caller = version.frame_caller, instruction = version.frame_instruction, code_at = version.frame_code;
    for (; frame; frame = AT(void *, frame, caller))
        print = (print + AT(uint32_t, frame, instruction)) * 0x9e3779b97f4a7c15 + AT(uintptr_t, frame, code_at);
    return fold(print, 0) | 1ull << 63;
}

static uint16_t frame_id(const void *frame) {
    const char *code = code_of(frame);
    if (!code) return HIDDEN;
    int64_t bytecode = (int64_t)code + version.code_size;
    int64_t instruction = version.minor == 10 ? AT(int, frame, version.frame_instruction)
                                              : (AT(int64_t, frame, version.frame_instruction) - bytecode) >> 1;
    uint64_t code_print = fingerprint(code), print = mix(code_print, (uint64_t)instruction);
    uint16_t id = cache_get(&known_frames, print);
    if (!id) cache_put(&known_frames, print, id = describe(code, code_print, instruction));
    return id;
}

static bool has_file_of(const struct site_key *key, uint16_t id) {
    for (int at = key->depth - 1; at >= 0; at--)
        if (frame_at(key->frames[at] & ~CALLERS_OMITTED)->file == frame_at(id)->file) return true;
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

const void *python_top_frame(void) {
    if (!version.minor || !is_initialized()) return NULL;
    const void *thread = this_thread();
    if (!thread) return NULL;
    /* Shutdown frees other threads' states, but only after it clears this flag. So a pointer is good if the flag
     * is still set once it has been read. The frames it leads to stay mapped while the lock is held. */
    const void *frame = LOAD(AT(void *, thread, version.thread_frame));
    if (!is_initialized()) return NULL;
    if (frame && (version.minor == 11 || version.minor == 12)) {
        frame = LOAD(AT(void *, frame, version.cframe_frame));
        if (!is_initialized()) return NULL;
    }
    return frame;
}

uintptr_t python_own_view(struct interpreter_view *view) {
    *view = (struct interpreter_view){&version, (uintptr_t)code_type, (uintptr_t)str_type, -1};
    return version.minor && is_initialized() ? (uintptr_t)this_thread() : 0;
}

/* Fills in the key's frames. False if one found no room. */
bool python_stack(const void *frame, struct site_key *key) {
    static uint16_t ids[MAX_WALK];
    cache_fit(&known_frames, FRAMES);
    key->depth = 0;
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

/* A fingerprint of the frames that lead to the outermost one in such a file, or of all if there is none. */
uint32_t python_callers_of(const void *frame, bool (*is_inside)(const char *file)) {
    uint64_t print = 0;
    for (int steps = 0; frame && steps < MAX_WALK; steps++, frame = AT(void *, frame, version.frame_caller)) {
        uint16_t id = frame_id(frame);
        if (id && id != HIDDEN) print = is_inside(file_at(frame_at(id)->file)) ? 0 : mix(print, id);
    }
    return (uint32_t)print;
}
