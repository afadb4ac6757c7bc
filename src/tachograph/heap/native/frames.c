/* Reads a thread's Python frames from /proc/PID/mem. The thread may be running, or its memory damaged. */
#include "cpython.h"

#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { PAGE = 4096, MAX_LINE_TABLE = 128 << 10, OWNED_BY_GENERATOR = 1, EXECUTING_310 = 0 };

static bool fetch(const struct interpreter_view *view, uintptr_t address, void *out, size_t size) {
    return syscall(SYS_pread64, view->memory, out, size, address) == (long)size;
}

/* From 3.11 most of a thread's frames lie together, so the last pages that were read are kept. */
static struct {
    uintptr_t start;
    _Alignas(8) char bytes[PAGE];
} pages[2];

static const char *frame_bytes(const struct interpreter_view *view, uintptr_t address) {
    static _Alignas(8) char alone[128];
    static unsigned latest;
    size_t size = view->version->frame_owner + 1u, offset = address % PAGE;
    if (address % 8 || address < PAGE) return NULL;
    if (view->version->minor == 10 || offset + size > PAGE) return fetch(view, address, alone, size) ? alone : NULL;
    if (pages[latest].start != address - offset && pages[latest ^= 1].start != address - offset) {
        if (!fetch(view, address - offset, pages[latest].bytes, PAGE)) return NULL;
        pages[latest].start = address - offset;
    }
    return pages[latest].bytes + offset;
}

static bool read_top(const struct interpreter_view *view, uintptr_t thread_state, uintptr_t *top) {
    const struct version *version = view->version;
    if (!fetch(view, thread_state + version->thread_frame, top, sizeof *top)) return false;
    bool has_cframe = version->minor == 11 || version->minor == 12;
    return !*top || !has_cframe || fetch(view, *top + version->cframe_frame, top, sizeof *top);
}

int read_frames(const struct interpreter_view *view, uintptr_t thread_state, struct raw_frame *frames, int limit) {
    const struct version *version = view->version;
    uintptr_t address;
    if (!read_top(view, thread_state, &address)) return -1;
    pages[0].start = pages[1].start = 0;
    int count = 0;
    for (int steps = 0; address && count < limit; steps++) {
        const char *frame = frame_bytes(view, address);
        if (!frame || steps > 2 * limit + 1) return -1;
        uint8_t owner = AT(uint8_t, frame, version->frame_owner);
        uintptr_t caller = AT(uintptr_t, frame, version->frame_caller);
        /* A frame that has just returned or yielded has lost its callers. */
        if (version->minor == 10 ? owner != EXECUTING_310 : owner == OWNED_BY_GENERATOR && !caller) return -1;
        if (!version->first_shim_owner || owner < version->first_shim_owner) {
            uintptr_t code = AT(uintptr_t, frame, version->frame_code) & ~(uintptr_t)3; /* tagged from 3.14 */
            int64_t instruction =
                version->minor == 10
                    ? AT(int, frame, version->frame_instruction)
                    : (int64_t)(AT(uintptr_t, frame, version->frame_instruction) - code - version->code_size) >> 1;
            frames[count++] = (struct raw_frame){address, code, instruction};
        }
        address = caller;
    }
    return count;
}

bool read_code(const struct interpreter_view *view, const struct raw_frame *frame, struct code_header *code) {
    const struct version *version = view->version;
    _Alignas(8) char bytes[256];
    if (!fetch(view, frame->code, bytes, version->code_size) || AT(uintptr_t, bytes, OBJECT_TYPE) != view->code_type)
        return false;
    *code = (struct code_header){AT(uintptr_t, bytes, version->code_file), AT(uintptr_t, bytes, version->code_name),
                                 AT(uintptr_t, bytes, version->code_lines), AT(int, bytes, version->code_first_line)};
    return frame->instruction >= -1 && (version->minor == 10 || frame->instruction <= AT(int64_t, bytes, OBJECT_LENGTH));
}

static bool read_str(const struct interpreter_view *view, uintptr_t str, char text[MAX_TEXT + 4]) {
    static uint32_t characters[MAX_TEXT];
    _Alignas(8) char header[STR_STATE + 8];
    if (!fetch(view, str, header, sizeof header)) return false;
    uint8_t state = AT(uint8_t, header, STR_STATE);
    unsigned width = state >> 2 & 7;
    if (AT(uintptr_t, header, OBJECT_TYPE) != view->str_type || !(state & STR_COMPACT)) return strcpy(text, "?");
    size_t count = min(AT(uint64_t, header, OBJECT_LENGTH), MAX_TEXT);
    uintptr_t start = str + (state & STR_ASCII ? view->version->ascii_text : view->version->wide_text);
    if ((width != 1 && width != 2 && width != 4) || !fetch(view, start, characters, count * width)) return false;
    to_utf8(text, characters, width, (int64_t)count);
    return true;
}

bool read_text(const struct interpreter_view *view, const struct code_header *code, int64_t instruction,
               struct frame_text *text) {
    static uint8_t table[MAX_LINE_TABLE];
    uint64_t length;
    if (!read_str(view, code->file, text->file) || !read_str(view, code->name, text->function) ||
        !fetch(view, code->lines + OBJECT_LENGTH, &length, sizeof length) ||
        !fetch(view, code->lines + BYTES_DATA, table, length = min(length, sizeof table)))
        return false;
    struct bookmark start = {.line = code->first_line};
    text->line = instruction < 0 ? (uint32_t)code->first_line
                                 : (view->version->minor == 10 ? line_at_310 : line_at)(table, length, &start, instruction);
    bool is_stub = view->version->minor >= 13 && code->file == code->name; /* the interpreter's, around __init__ */
    text->is_hidden = is_stub || is_import_machinery(text->file);
    return true;
}

char *put_frame(char *out, const struct frame_text *text) {
    memcpy(out, &text->line, sizeof text->line);
    return stpcpy(stpcpy(out + sizeof text->line, text->file) + 1, text->function) + 1;
}
