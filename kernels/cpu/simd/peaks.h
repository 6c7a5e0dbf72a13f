// Loops that do nothing but read memory or multiply, to find the machine's limits.
#pragma once

#include "kernels/cpu/simd/vector.h"

enum { PEAK_CHAINS = 12 };

// Makes the compiler compute `value`, and forget what it is.
#if defined(__x86_64__) && (LANES < 16 || defined(__AVX512F__))
#define KEEP(value) __asm__ volatile("" : "+v"(value))
#else
#define KEEP(value) __asm__ volatile("" : "+m"(value))
#endif

static void read_memory(const void *memory, size_t size_bytes) {
    size_t stream_bytes = size_bytes / FETCH_STREAMS;
    Words sum = {0};
    for (const char *at = memory; at < (const char *)memory + stream_bytes; at += sizeof(Lanes)) {
        UNROLL for (int stream = 0; stream < FETCH_STREAMS; stream++) {

            FOR_PARTS (part) sum ^= words_load(at + stream * stream_bytes + part * sizeof sum);
        }
    }
    KEEP(sum);
}

static uint64_t loop_int8(int iteration_count) {
    Words chains[PEAK_CHAINS] = {0}, codes = {0};
    for (int i = 0; i < iteration_count; i++) {
        UNROLL for (int chain = 0; chain < PEAK_CHAINS; chain++) {
            KEEP(codes);
            chains[chain] = dot_add(chains[chain], codes, codes);
            KEEP(chains[chain]);
        }
    }
    return (uint64_t)iteration_count * PEAK_CHAINS * LANES * 4;
}

static uint64_t loop_floats(int iteration_count) {
    Floats chains[PEAK_CHAINS] = {0}, factor = {0};
    for (int i = 0; i < iteration_count; i++) {
        UNROLL for (int chain = 0; chain < PEAK_CHAINS; chain++) {
            KEEP(factor);
            chains[chain] = floats_multiply_add(factor, factor, chains[chain]);
            KEEP(chains[chain]);
        }
    }
    return (uint64_t)iteration_count * PEAK_CHAINS * LANES;
}
