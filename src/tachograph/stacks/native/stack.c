/* Reads a stack without stopping its thread, and names its frames. Each name is given to the recorder once. */
#include "reader.h"

#include <string.h>

enum { MAX_WALKS = 12, MAX_TRUST_MS = 10000, HIDDEN = 1 };

/* An instruction of a code object in one address space. Code that is freed gives its address to other code,
 * so an entry is believed only for as long again as it has already held. */
static struct place {
    uint64_t key, code_print, frame;
    uint32_t first_ms, checked_ms;
} places[8192];
static uint64_t defined[8192];
/* A whole reading that another has confirmed. A loop comes back to the same few, and then one reading is enough. */
static struct reading {
    uint64_t key, stack;
    uint32_t first_ms, checked_ms;
} confirmed[2048];

EXPORT void reader_forget(void) {
    memset(places, 0, sizeof places);
    memset(defined, 0, sizeof defined);
    memset(confirmed, 0, sizeof confirmed);
}

static bool define(struct output *output, uint64_t hash, uint32_t pid, const void *content, size_t size) {
    uint64_t *slot = &defined[hash % LENGTH(defined)];
    if (*slot == hash) return true;
    struct definition head = {hash, (uint32_t)size, pid};
    if (output->definitions_size + sizeof head + size > output->max_definitions_size) return false;
    char *out = output->definitions + output->definitions_size;
    memcpy(out, &head, sizeof head);
    memcpy(out + sizeof head, content, size);
    output->definitions_size += sizeof head + size;
    *slot = hash;
    return true;
}

/* A hash of the frame's text, so that processes share their names; or HIDDEN; or 0. */
static uint64_t name_frame(const struct thread *thread, const struct code_header *code, int64_t instruction,
                           struct output *output) {
    static struct frame_text text;
    static char bytes[MAX_FRAME_BYTES];
    if (!read_text(&thread->view, code, instruction, &text)) return 0;
    if (text.is_hidden) return HIDDEN;
    size_t size = (size_t)(put_frame(bytes, &text) - bytes);
    uint64_t hash = size;
    for (size_t at = 0; at < size; at++) hash = mix(hash, (uint8_t)bytes[at]);
    return define(output, hash, (uint32_t)thread->target.pid, bytes, size) ? hash : 0;
}

static uint64_t frame_of(const struct thread *thread, const struct raw_frame *raw, uint32_t now, struct output *output) {
    uint64_t key = mix(mix(mix(0, thread->target.image), raw->code), (uint64_t)raw->instruction);
    struct place *place = &places[key % LENGTH(places)];
    if (place->key == key && now - place->checked_ms < min(place->checked_ms - place->first_ms, MAX_TRUST_MS))
        return place->frame;
    struct code_header code;
    if (!read_code(&thread->view, raw, &code)) return 0;
    uint64_t print = mix(mix(mix(mix(0, code.file), code.name), code.lines), (uint64_t)code.first_line);
    if (place->key != key || place->code_print != print) {
        uint64_t frame = name_frame(thread, &code, raw->instruction, output);
        if (!frame) return 0;
        *place = (struct place){key, print, frame, now, now};
    }
    place->checked_ms = now;
    return place->frame;
}

/* How many outer frames two readings share. The innermost of those may have moved on to another instruction. */
static int agreed(const struct raw_frame *one, int one_count, const struct raw_frame *other, int other_count) {
    int count = 0;
    while (count < one_count && count < other_count) {
        const struct raw_frame *left = &one[one_count - 1 - count], *right = &other[other_count - 1 - count];
        if (left->address != right->address || left->code != right->code) break;
        count++;
        if (left->instruction != right->instruction) break;
    }
    return count;
}

static bool name_stack(const struct thread *thread, const struct raw_frame *raw, int count, bool is_cut,
                       uint64_t now_ms, struct output *output, uint64_t *stack) {
    static uint64_t frames[MAX_STACK + 1];
    size_t depth = 0;
    for (int at = 0; at < count; at++) {
        uint64_t frame = frame_of(thread, &raw[at], (uint32_t)now_ms, output);
        if (!frame) return false;
        if (frame != HIDDEN) frames[depth++] = frame;
    }
    if (is_cut) frames[depth++] = 0;
    *stack = depth;
    for (size_t at = 0; at < depth; at++) *stack = mix(*stack, frames[at]);
    return !depth || define(output, *stack, 0, frames, depth * sizeof *frames);
}

/* A frame counts only if two readings agree on it and on all its callers. So a call that lasts only for
 * microseconds is put down to the line that made it, and a torn stack is never kept. */
bool read_stack(const struct thread *thread, uint64_t now_ms, struct output *output, uint64_t *stack) {
    static struct raw_frame readings[2][MAX_STACK];
    int earlier_count = -1, turn = 0;
    for (int walk = 0; walk < MAX_WALKS; walk++) {
        const struct raw_frame *earlier = readings[!turn];
        int count = read_frames(&thread->view, thread->target.thread_state, readings[turn], MAX_STACK);
        if (count < 0) continue;
        uint64_t key = mix(0, thread->target.image);
        for (int at = 0; at < count; at++) key = mix(mix(key, readings[turn][at].code), (uint64_t)readings[turn][at].instruction);
        struct reading *known = &confirmed[key % LENGTH(confirmed)];
        uint32_t now = (uint32_t)now_ms;
        if (known->key == key && now - known->checked_ms < min(known->checked_ms - known->first_ms, MAX_TRUST_MS))
            return *stack = known->stack, true;
        int kept = agreed(earlier, earlier_count, readings[turn], count);
        if ((kept || (!count && !earlier_count)) &&
            name_stack(thread, earlier + earlier_count - kept, kept, count == MAX_STACK, now_ms, output, stack)) {
            bool is_whole = kept && kept == count && kept == earlier_count && earlier->instruction == readings[turn]->instruction;
            bool has_held = known->key == key && known->stack == *stack;
            if (is_whole) *known = (struct reading){key, *stack, has_held ? known->first_ms : now, now};
            return true;
        }
        earlier_count = count;
        turn = !turn;
    }
    return false;
}
