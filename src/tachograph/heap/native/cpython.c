/* The layouts of the interpreters that we know, and their text. */
#include "cpython.h"

#include <string.h>

/* As tests/heap/offsets.c prints them. */
static const struct version versions[] = {
    {10, 24, 0, 24, 32, 96, 108, 0, 104, 112, 40, 120, 176, 48, 72},
    {11, 56, 8, 48, 32, 56, 69, 0, 112, 120, 72, 136, 184, 48, 72},
    {12, 56, 0, 8, 0, 56, 70, 3, 112, 120, 68, 136, 192, 40, 56},
    {13, 72, 0, 8, 0, 56, 70, 3, 112, 120, 68, 136, 200, 40, 56},
    {14, 72, 0, 8, 0, 56, 74, 3, 112, 120, 68, 136, 208, 40, 56},
    {15, 72, 0, 8, 0, 56, 74, 3, 112, 120, 68, 136, 208, 40, 56},
};

const struct version *version_of(int minor, int64_t code_size) {
    for (size_t row = 0; row < LENGTH(versions); row++)
        if (versions[row].minor == minor && versions[row].code_size == code_size) return &versions[row];
    return NULL;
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

size_t to_utf8(char text[MAX_TEXT + 4], const void *characters, unsigned width, int64_t count) {
    size_t length = 0;
    for (int64_t at = 0; at < count && length < MAX_TEXT; at++)
        length += put_utf8(text + length, width == 1   ? AT(uint8_t, characters, at)
                                          : width == 2 ? AT(uint16_t, characters, at * 2)
                                                       : AT(uint32_t, characters, at * 4));
    text[length] = 0;
    return length;
}

/* Tracebacks leave these frames out too. */
bool is_import_machinery(const char *file) { return !strncmp(file, "<frozen importlib._bootstrap", 28); }
