/* Finds an instruction's line, or 0 where it has none. CPython's own function reads tracing state that another
 * thread may be changing; these read only the table, which is immutable. */
#include "sampler.h"

/* Pairs of bytes: a span of bytecode, then a signed change of line, where -128 means no line. */
uint32_t line_at_310(const uint8_t *table, size_t length, int first_line, int64_t instruction) {
    int64_t line = first_line, offset = instruction * 2;
    for (size_t at = 0; at + 1 < length; at += 2) {
        int8_t change = (int8_t)table[at + 1];
        if (change != -128) line += change;
        if ((offset -= table[at]) < 0) return change == -128 ? 0 : (uint32_t)line;
    }
    return 0;
}

/* Six bits a byte, low ones first; bit 6 asks for more, and the lowest bit of all is the sign. */
static int64_t signed_varint(const uint8_t *at, const uint8_t *end) {
    uint64_t value = 0;
    for (int shift = 0; at < end && shift < 36; shift += 6) {
        value |= (uint64_t)(*at & 63) << shift;
        if (!(*at++ & 64)) break;
    }
    return value & 1 ? -(int64_t)(value >> 1) : (int64_t)(value >> 1);
}

/* From 3.11. Only an entry's first byte has its top bit set; it holds the entry's form and span. */
uint32_t line_at(const uint8_t *table, size_t length, int first_line, int64_t instruction) {
    enum { SAME_LINE = 10, NO_COLUMNS = 13, LONG = 14, NO_LINE = 15 };
    int64_t line = first_line;
    for (const uint8_t *at = table, *end = table + length; at < end; at++) {
        if (!(*at & 128)) continue;
        int form = *at >> 3 & 15;
        if (form == NO_COLUMNS || form == LONG) line += signed_varint(at + 1, end);
        else if (form > SAME_LINE && form < NO_COLUMNS) line += form - SAME_LINE;
        if ((instruction -= (*at & 7) + 1) < 0) return form == NO_LINE ? 0 : (uint32_t)line;
    }
    return 0;
}
