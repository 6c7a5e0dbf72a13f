// Loops that do nothing but read memory or multiply, to find the machine's limits.
#pragma once

#include "kernels/cpu/simd/fetch.h"

enum { PEAK_CHAINS = 12 };

// Makes the compiler compute `value`, and forget what it is.
#if defined(__x86_64__) && (LANES < 16 || defined(__AVX512F__))
#define KEEP(value) __asm__ volatile("" : "+v"(value))
#elif defined(__aarch64__)
#define KEEP(value) __asm__ volatile("" : "+w"(value))
#else
#define KEEP(value) __asm__ volatile("" : "+m"(value))
#endif

// Fetches ahead as the matmuls do.
INLINE void read_streams(const char *memory, size_t size_bytes, int count) {
    size_t stream_bytes = size_bytes / count;
    Words sum = {0};
    for (const char *at = memory; at < memory + stream_bytes; at += sizeof(Lanes)) {
        UNROLL for (int stream = 0; stream < count; stream++) {
            if (count == 1) {
                __builtin_prefetch(at + STREAM_AHEAD_BYTES);
            } else {
                fetch_line(at + stream * stream_bytes + FETCH_AHEAD_BYTES / count);
            }
            FOR_PARTS (part) sum ^= words_load(at + stream * stream_bytes + part * sizeof sum);
        }
    }
    KEEP(sum);
}

static void read_memory(const void *memory, size_t size_bytes, bool is_one_stream) {
    is_one_stream ? read_streams(memory, size_bytes, 1) : read_streams(memory, size_bytes, 4);
}

// The variant's fastest way, and how many multiply-adds that is for a lane.
#ifdef DOT_SQUARES
#define PEAK_DOT(dots, codes) square_add(dots, codes, "12345678", "12345678")
enum { PEAK_DOT_COUNT = 8 };
#else
#define PEAK_DOT(dots, codes) dot_add(dots, codes, codes)
enum { PEAK_DOT_COUNT = 4 };
#endif

static uint64_t loop_int8(int iteration_count) {
    Words chains[PEAK_CHAINS] = {0}, codes = {0};
    for (int i = 0; i < iteration_count; i++) {
        UNROLL for (int chain = 0; chain < PEAK_CHAINS; chain++) {
            KEEP(codes);
            chains[chain] = PEAK_DOT(chains[chain], codes);
            KEEP(chains[chain]);
        }
    }
    return (uint64_t)iteration_count * PEAK_CHAINS * LANES * PEAK_DOT_COUNT;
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
