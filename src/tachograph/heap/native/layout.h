/* The heap file: one per process, mapped shared, so whatever was stored survives SIGKILL.
 *
 * layout.py mirrors this. A reader may look at any instant, so an entry is written before anything refers to it,
 * and each counter changes in one store. Index 0 of every table means "none".
 *
 * The file starts as one page. Names and the tables' segments are appended as they are needed, and never move.
 */
#pragma once
#include <stdint.h>

#define FILE_MAGIC 0x3250414548484354 /* "TCHHEAP2" */

enum {
    MAX_SITES = 8192,
    MAX_SAMPLES = 32768,
    MAX_FRAMES = 32768,
    MAX_GPU_SITES = 4096,
    MAX_GPUS = 64,
    MAX_DEPTH = 64,
    TEXT_BYTES = 384 << 10,
    THREAD_HEAPS = 1002,
    PARKING_PLACES = 4,
    MAX_FILE_BYTES = 3584 << 10, /* and the length of its mapping */
    FIRST_ENTRIES = 8,           /* in a table's first segment; each further one doubles the table */
    MAX_SEGMENTS = 13,
    OVERFLOW_SITE = 1,       /* takes the samples whose stack found no room */
    CALLERS_OMITTED = 0x8000 /* set in a stack's entry when frames after it were left out */
};

/* SAMPLE_SITES has each sample's site, apart from the samples so that a reader can search it fast. */
enum table { SITES, STACKS, SAMPLE_SITES, SAMPLES, FRAMES, GPU_SITES, TABLES };

enum note {
    NOTE_UNKNOWN_INTERPRETER = 1,
    NOTE_TABLES_FULL = 2,
    NOTE_THINNED = 4,
    NOTE_OTHER_MALLOC = 8,
    NOTE_BYPASSED = 16,
    NOTE_OVER_BUDGET = 32,
    NOTE_CANNOT_GROW = 64,
    NOTE_THINNED_FOR_TIME = 128,
    NOTE_INTERRUPTED = 256
};

enum kind {
    KIND_BLOCK,
    KIND_LIBRARY_MAPPING,
    KIND_REUSED /* the interpreter may since have handed it to another line */
};

/* The counters include a parked sample even while its block is freed, so a reader must then subtract it. */
struct parked {
    uint16_t sample;
    uint16_t freed;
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
    struct parked parked[PARKING_PLACES];
    uint32_t thread_heaps_at; /* glibc's heaps for threads that samples were seen in, each as address / 64 MiB */
    uint32_t segments[TABLES][MAX_SEGMENTS]; /* these offsets are 0 until they are needed */
    uint32_t calls_at;
    uint32_t gpus_at;
};

struct site {
    uint64_t live_bytes;
    uint64_t live_count; /* in 256ths */
    uint64_t total_bytes; /* freed or not */
    uint64_t total_count;
    uint64_t newest_time; /* of the latest large block, while it lives */
    uint32_t serial;      /* tells a slot's successive sites apart */
    uint16_t newest_sample;
    uint16_t next; /* with the same hash, here and below */
};

/* What makes two samples belong to one site. */
struct site_key {
    uint32_t library; /* the offset of its name: UTF-8, ended by a zero */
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
    uint32_t file, function; /* offsets of names */
    uint32_t line;
    uint32_t next;
};

struct sample {
    uint64_t address; /* odd while the allocator has yet to return */
    uint64_t size;
    uint64_t weight; /* the bytes that it stands for */
    uint16_t next;
    uint8_t mapping;
    uint8_t pooled;
    uint8_t guessed; /* only the inner frames of its stack were read */
    uint8_t place;   /* where it is parked, counting from 1 */
    uint8_t unused[2];
};

/* The file "budget", which all of a run's processes map. `taken - released` bytes are in use, or fewer. */
struct budget {
    uint64_t limit; /* written by the recorder; the rest starts as 0 */
    uint64_t taken;
    uint64_t released;
    uint64_t next_count; /* the value of `taken` at which the folder is counted again */
    uint64_t quiet_until; /* before this time, a refusal does not have it counted again */
    uint64_t notes_left_behind;
    uint64_t ranks; /* how many processes have had a `struct calls` */
    uint64_t gpu_users; /* and a `struct gpus` */
};

/* A rank's collectives. */
enum { OPERATIONS = 32, CALL_SITES = 256, LATEST_CALLS = 128 };
struct calls {
    int32_t rank, world_size;
    uint32_t has_subgroups, sites_used;
    uint64_t made, begun; /* with sends and receives, and without */
    uint64_t counts[CALL_SITES];
    uint32_t sites[CALL_SITES]; /* offsets of a `struct site_key`, whose kind is the operation */
    struct call {
        uint64_t time, number_and_site; /* the site is in the low 16 bits */
    } latest[LATEST_CALLS];
};

/* What PyTorch's caching allocator holds, by CUDA's number for the device. */
struct gpus {
    uint32_t sites_used;
    uint32_t is_thinned;
    uint32_t pools[MAX_GPUS]; /* offsets of a `struct gpu_pool` */
};

struct gpu_pool {
    uint64_t tick; /* the reader changes it, to have `low` and `high` start afresh */
    uint64_t seen_tick;
    uint64_t allocated, reserved, low, high;
    uint64_t peak, reserved_at_peak, peak_number;
    uint64_t failures; /* stored after the rest of the latest one */
    uint64_t failed_at, asked, allocated_at_failure, reserved_at_failure, failed_site;
    uint8_t uuid[16]; /* zeros if the driver did not tell */
};

/* A pass is one call of a model or an optimizer, or else a run of allocations from one stack. Compared from pass to
 * pass, a site tells a leak from a large batch however few samples the recorder took. */
struct gpu_use {
    uint64_t bytes;
    uint64_t earlier_most; /* in any pass but its latest */
    uint64_t gain;         /* over the passes counted in `rises` */
    uint32_t passes;
    uint32_t rises; /* passes that began with more than the one before, since the last that began with less */
};

struct gpu_site {
    struct gpu_use now, at_failure;
    uint64_t at_peak, peak_number; /* unless the number is its pool's, it has not changed since the peak */
    uint64_t print;                /* 0 while the slot is being given to another stack */
    uint32_t key_at;               /* the offset of a `struct site_key` */
    uint16_t next;
    uint8_t device;
    uint8_t unused;
    uint64_t most, at_pass_start;
    uint32_t pass_number, callers;
};

/* The start of each entry in the file "crashes". */
struct crash_note {
    uint32_t size, pid, signal;
};

_Static_assert(sizeof(struct header) == 432 && sizeof(struct site) == 48 && sizeof(struct stack) == 144 &&
                   sizeof(struct sample) == 32 && sizeof(struct frame) == 16 && sizeof(struct gpu_site) == 120,
               "change layout.py and FILE_MAGIC too");
