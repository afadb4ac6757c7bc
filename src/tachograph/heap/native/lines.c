/* Finds an instruction's line, or 0 where it has none. CPython's own function reads tracing state that another
 * thread may be changing; these read only the table, which is immutable. */
#include "cpython.h"

/* Pairs of bytes: a span of bytecode, then a signed change of line, where -128 means no line. */
uint32_t line_at_310(const uint8_t *table, size_t length, struct bookmark *mark, int64_t instruction) {
    for (struct bookmark here = *mark; here.offset + 1 < length; here.offset += 2) {
        int span = table[here.offset] / 2, change = (int8_t)table[here.offset + 1];
        if (instruction < here.instruction + span) {
            *mark = here;
            return change == -128 ? 0 : (uint32_t)(here.line + change);
        }
        here.instruction += span;
        if (change != -128) here.line += change;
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
uint32_t line_at(const uint8_t *table, size_t length, struct bookmark *mark, int64_t instruction) {
    enum { SAME_LINE = 10, NO_COLUMNS = 13, LONG = 14, NO_LINE = 15 };
    for (struct bookmark here = *mark; here.offset < length; here.offset++) {
        const uint8_t *entry = table + here.offset;
        if (!(*entry & 128)) continue;
        int form = *entry >> 3 & 15, span = (*entry & 7) + 1;
        int64_t change = form == NO_COLUMNS || form == LONG      ? signed_varint(entry + 1, table + length)
                         : form > SAME_LINE && form < NO_COLUMNS ? form - SAME_LINE
                                                                 : 0;
        if (instruction < here.instruction + span) {
            *mark = here;
            return form == NO_LINE ? 0 : (uint32_t)(here.line + change);
        }
        here.instruction += span;
        here.line += change;
    }
    return 0;
}
