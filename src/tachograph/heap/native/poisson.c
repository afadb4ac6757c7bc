/* Poisson sampling over bytes. All in integers, which leave the job's floating-point flags alone. */
#include "sampler.h"

/* A block this many intervals long is always sampled, and weighs exactly its size. */
enum { CERTAIN = 4, ONE = 1 << 16 };

THREAD_LOCAL struct poisson poisson;
static uint64_t state;

void poisson_seed(uint64_t seed) { state = mix(seed, 1); }

/* Threads that race may draw the same number, which biases nothing and saves a locked instruction. */
uint64_t poisson_random(void) {
    uint64_t drawn = LOAD(state) + 0x632be59bd9b4e019;
    STORE(state, drawn);
    return mix(mix(drawn, 0), 1);
}

/* -ln(uniform) * mean, by a cubic for log2 that is good to 0.001. */
static uint64_t exponential(uint64_t mean) {
    uint64_t uniform = poisson_random() | 1;
    int zeros = __builtin_clzll(uniform);
    uint64_t fraction = uniform << zeros >> 47 & (ONE - 1);
    uint64_t log2 = fraction * (93290 - fraction * (38519 - fraction * 10765 / ONE) / ONE) / ONE;
    uint64_t minus_ln = ((uint64_t)(zeros + 1) * ONE - log2) * 45426 / ONE;
    return mean * minus_ln / ONE;
}

/* size / (1 - exp(-size / interval)), by a Padé approximant that is good to 0.6% below CERTAIN. */
static uint64_t weight_of(uint64_t size, uint64_t interval) {
    if (size >= CERTAIN * interval) return size;
    uint64_t ratio = size * ONE / interval, square = ratio * ratio / ONE;
    return size / 2 + interval * (60 * ONE + 6 * square) / (60 * ONE + square);
}

/* The countdown is capped so that no certain block can slip under it. */
static void set_countdown(struct poisson *own, uint64_t distance) {
    uint64_t cap = CERTAIN * own->interval - 1;
    own->countdown = distance < cap ? distance : cap;
    own->reserve = distance - own->countdown;
}

/* Called when `size` took the countdown below zero. Gives the block's weight, or 0 if it is not sampled. */
uint64_t poisson_draw(struct poisson *own, size_t size, uint64_t interval) {
    uint64_t overshoot = -own->countdown;
    if (own->interval == interval && size >= CERTAIN * interval) {
        own->countdown += size; /* a certain block takes no part in the draw */
        return size;
    }
    if (!own->interval) {
        own->interval = interval;
        own->reserve = exponential(interval);
    }
    bool sampled = overshoot > own->reserve || size >= CERTAIN * own->interval;
    uint64_t weight = sampled ? weight_of(size, own->interval) : 0;
    uint64_t distance = sampled || interval != own->interval ? exponential(interval) : own->reserve - overshoot;
    own->interval = interval;
    set_countdown(own, distance);
    return weight;
}
