/* Holds the time that a thread spends on reading stacks to a share of its CPU time.
 *
 * There are two budgets. Past the small one, attribution.c guesses the outer frames of blocks that come and go,
 * which leaves every amount as it was. Past the large one, it thins the samples that need a long walk.
 */
#include "sampler.h"

enum {
    MICROSECOND = 1000,
    MILLISECOND = 1000 * MICROSECOND,
    GUESS_DIVISOR = 400, /* 0.25% */
    GUESS_BURST = MILLISECOND / 2,
    THIN_DIVISOR = 20, /* 5% */
    THIN_BURST = 50 * MILLISECOND,
    THIN_STEP = 2 * MILLISECOND, /* each further debt of this much halves the rate */
    MAX_HALVINGS = 6,
    MAX_CHARGE = 100 * MICROSECOND, /* a walk that took longer was preempted, or waited for the disk */
    /* Reading the CPU clock is a system call, so accounts are settled only after this much, or this many samples. */
    SETTLE_AFTER = 50 * MICROSECOND,
    SETTLE_TICKS = 1024,
};
_Static_assert(DEFAULT_INTERVAL << MAX_HALVINGS == HUGE_BLOCK, "a huge block is never thinned");

static THREAD_LOCAL struct pace {
    uint64_t settled_at; /* the thread's CPU time */
    uint32_t spent, ticks;
    uint32_t guess_debt, thin_debt;
} pace;

void pace_reset(void) { pace = (struct pace){0}; }

static uint32_t debt_after(uint32_t debt, uint64_t earned, uint32_t limit) {
    debt += pace.spent;
    return earned >= debt ? 0 : (uint32_t)min(debt - earned, limit);
}

static void settle(void) {
    uint64_t now = thread_cpu_time(), passed = now - pace.settled_at;
    pace.guess_debt = debt_after(pace.guess_debt, passed / GUESS_DIVISOR, 2 * GUESS_BURST);
    pace.thin_debt = debt_after(pace.thin_debt, passed / THIN_DIVISOR, THIN_BURST + (MAX_HALVINGS + 1) * THIN_STEP);
    pace.settled_at = now;
    pace.spent = pace.ticks = 0;
}

void pace_charge(uint64_t nanoseconds) {
    pace.spent += (uint32_t)min(nanoseconds, MAX_CHARGE);
    if (pace.spent >= SETTLE_AFTER) settle();
}

/* Counts a sample that was spared the walk, so that a thread which is behind learns when it has caught up. */
void pace_tick(void) {
    if (++pace.ticks >= SETTLE_TICKS) settle();
}

bool pace_is_behind(void) { return pace.guess_debt > GUESS_BURST; }

/* What a sample must stand for to be worth a walk. */
uint64_t pace_min_weight(void) {
    if (pace.thin_debt <= THIN_BURST) return 0;
    /* Thinning costs accuracy, so it must not outlast its cause. */
    if (!(++pace.ticks % 16)) settle();
    uint32_t halvings = pace.thin_debt > THIN_BURST ? (pace.thin_debt - THIN_BURST) / THIN_STEP : 0;
    return halvings ? (uint64_t)DEFAULT_INTERVAL << min(halvings, MAX_HALVINGS) : 0;
}
