/* What is known of CPython's structures. The stack reader is built from these files too. */
#pragma once
#include "common.h"

#pragma GCC visibility push(hidden)

/* cpython.c. Byte offsets, on which x86-64 and aarch64 agree. */
struct version {
    uint8_t minor;
    uint8_t thread_frame, cframe_frame;
    uint8_t frame_caller, frame_code, frame_instruction;
    uint8_t frame_owner, first_shim_owner; /* 3.10 has a state in place of an owner */
    uint8_t code_file, code_name, code_first_line, code_lines, code_size;
    uint8_t ascii_text, wide_text;
};
enum { OBJECT_TYPE = 8, OBJECT_LENGTH = 16, TYPE_SIZE = 32, BYTES_DATA = 32, STR_HASH = 24, STR_STATE = 32 };
enum { STR_COMPACT = 32, STR_ASCII = 64 };
#define AT(type, object, offset) (*(type const *)((const char *)(object) + (offset)))

const struct version *version_of(int minor, int64_t code_size); /* or NULL */
size_t to_utf8(char text[MAX_TEXT + 4], const void *characters, unsigned width, int64_t count);
bool is_import_machinery(const char *file);

/* lines.c: CPython's two formats of line table. */
struct bookmark {
    size_t offset;       /* of an entry in the table */
    int64_t instruction; /* the first that it covers */
    int64_t line;        /* before its change */
};
/* Each reads on from the bookmark, which must not be past the instruction, and leaves it at the entry found. */
uint32_t line_at_310(const uint8_t *table, size_t length, struct bookmark *mark, int64_t instruction);
uint32_t line_at(const uint8_t *table, size_t length, struct bookmark *mark, int64_t instruction);

/* frames.c: a stack that is read through /proc/PID/mem, where a bad pointer only fails. One thread at a time. */
struct interpreter_view {
    const struct version *version;
    uintptr_t code_type, str_type;
    int memory; /* the open file */
};
struct raw_frame {
    uintptr_t address, code;
    int64_t instruction;
};
struct code_header {
    uintptr_t file, name, lines;
    int64_t first_line;
};
struct frame_text {
    uint32_t line;
    bool is_hidden;
    char file[MAX_TEXT + 4], function[MAX_TEXT + 4];
};
/* Innermost first. Gives their number, or -1 if they make no sense. */
int read_frames(const struct interpreter_view *view, uintptr_t thread_state, struct raw_frame *frames, int limit);
bool read_code(const struct interpreter_view *view, const struct raw_frame *frame, struct code_header *code);
bool read_text(const struct interpreter_view *view, const struct code_header *code, int64_t instruction,
               struct frame_text *text);
/* The line in four bytes, then the file and the function, each ended by a zero. Gives the end. */
char *put_frame(char *out, const struct frame_text *text);
enum { MAX_FRAME_BYTES = sizeof(struct frame_text) };

#pragma GCC visibility pop
