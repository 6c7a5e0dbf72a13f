// Loops that do nothing but load, or nothing but multiply: the card's limits.
#pragma once

#include "kernels/cuda/warp.cuh"

DEVICE uint32_t probe_read(const GpuProbeArguments &probe) {
    size_t load_count = (size_t)probe.round_count * PROBE_CHAINS;
    size_t next = blockIdx.x * load_count * PROBE_THREADS + threadIdx.x;
    uint32_t result = 0;
    for (int round = 0; round < probe.round_count; round++) {
        uint4 values[PROBE_CHAINS];
        UNROLLED for (int i = 0; i < PROBE_CHAINS; i++, next += PROBE_THREADS) {
            values[i] = load_streaming(global<const uint4>(probe.memory) + next);
        }
        UNROLLED for (int i = 0; i < PROBE_CHAINS; i++) {
            result ^= values[i].x ^ values[i].y ^ values[i].z ^ values[i].w;
        }
    }
    return result;
}

template <class Number, class Multiply>
DEVICE uint32_t probe_multiply(int round_count, Multiply multiply) {
    uint32_t word = threadIdx.x * 0x01030507u & 0x03030303u, words[4] = {word, word, word, word};
    Number sums[PROBE_CHAINS][4] = {};
    // Different starts, or the compiler would make one chain of them.
    UNROLLED for (int i = 0; i < PROBE_CHAINS; i++) sums[i][0] = (Number)i;
    for (int round = 0; round < round_count; round++) {
        UNROLLED for (int i = 0; i < PROBE_CHAINS; i++) multiply(sums[i], words, words);
    }
    uint32_t result = 0;
    UNROLLED for (int i = 0; i < PROBE_CHAINS; i++) result ^= (uint32_t)sums[i][0];
    return result;
}

DEVICE void probe_limit(const GpuProbeArguments &probe) {
    await_earlier_kernels();
    uint32_t result;
    if (probe.probe == PROBE_READ) {
        result = probe_read(probe);
    } else if (probe.probe == PROBE_INT8) {
        result = probe_multiply<int>(probe.round_count, multiply_32_bytes<true>);
    } else {
        result = probe_multiply<float>(probe.round_count, multiply_16_halves);
    }
    if (result == 0x12345679) *global<uint32_t>(probe.memory) = result; // so that it is needed
}

ENTRY(PROBE, PROBE_THREADS, 2, probe_limit(arguments.probe))
