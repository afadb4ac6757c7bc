/* The heap file: one per process, mapped shared, so whatever was stored survives SIGKILL.
 *
 * layout.py mirrors this. A reader may look at any instant, so an entry is written before anything refers to it,
 * and each counter changes in one store. Index 0 of every table means "none".
 */
#pragma once
#include <stdint.h>

#define FILE_MAGIC 0x3150414548484354 /* "TCHHEAP1" */

enum {
    MAX_SITES = 8192,
    MAX_SAMPLES = 32768,
    MAX_FRAMES = 32768,
    MAX_DEPTH = 64,
    TEXT_BYTES = 384 << 10,
    OVERFLOW_SITE = 1,       /* takes the samples whose stack found no room */
    CALLERS_OMITTED = 0x8000 /* set in a stack's entry when frames after it were left out */
};

enum note {
    NOTE_UNKNOWN_INTERPRETER = 1,
    NOTE_TABLES_FULL = 2,
    NOTE_THINNED = 4,
    NOTE_OTHER_MALLOC = 8,
    NOTE_BYPASSED = 16
};

enum kind {
    KIND_BLOCK,
    KIND_LIBRARY_MAPPING,
    KIND_REUSED /* the interpreter may since have handed it to another line */
};

struct header {
    uint64_t magic; /* stored last */
    uint64_t created;
    uint64_t changes;
    uint64_t live_bytes;
    uint64_t pooled_bytes; /* the part of live_bytes inside glibc's heaps */
    uint32_t notes;
    uint32_t sites_used;
    uint32_t samples_used;
    uint32_t forked;
    uint64_t stop; /* this and the window are written by other processes */
    uint64_t window_until;
    uint32_t window_interval;
    uint32_t window_id;
    uint64_t mapped_at; /* the address of this header in its process */
    uint32_t thread_heaps[1002]; /* glibc's heaps for threads that samples were seen in, as address / 64 MiB */
};

struct site {
    uint64_t live_bytes;
    uint64_t live_count; /* in 256ths */
    uint64_t total_bytes; /* freed or not */
    uint64_t total_count;
    uint64_t newest_time; /* of the latest large block, while it lives */
    uint32_t serial;      /* tells a slot's successive sites apart */
    uint16_t newest_sample;
    uint16_t unused;
};

/* What makes two samples belong to one site. */
struct site_key {
    uint32_t library; /* offset in text */
    uint32_t window_id;
    uint8_t kind;
    uint8_t size_class; /* alike sizes let the reader judge residency from a few blocks */
    uint16_t depth;
    uint16_t frames[MAX_DEPTH]; /* innermost first */
};

struct stack {
    struct site_key key;
    uint32_t serial; /* 0 while the key is being written */
};

struct frame {
    uint32_t file, function; /* offsets in text */
    uint32_t line;
};

struct sample {
    uint64_t address; /* odd while the allocator has yet to return */
    uint64_t size;
    uint64_t weight; /* the bytes that it stands for */
    uint16_t next;
    uint8_t mapping;
    uint8_t pooled;
    uint32_t unused;
};

struct heap_file {
    struct header header;
    struct site sites[MAX_SITES];
    struct stack stacks[MAX_SITES];
    uint16_t sample_sites[MAX_SAMPLES]; /* apart from the samples, so that a reader can search it fast */
    struct sample samples[MAX_SAMPLES];
    struct frame frames[MAX_FRAMES];
    char text[TEXT_BYTES]; /* UTF-8 strings, each ended by a zero */
};

_Static_assert(sizeof(struct heap_file) == 3477504, "change layout.py and FILE_MAGIC too");
