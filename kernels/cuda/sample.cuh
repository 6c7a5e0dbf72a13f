// Sampling without sorting. A block has one row of logits.
//
// Each token has a key, which is lower for a likelier one, and an integer mass, so that sums are
// exact in any order. Top-k and top-p lower the highest key that may be drawn, by radix selection.
#pragma once

#include "kernels/cuda/warp.cuh"

#define MASS_OF_LIKELIEST 0x1p38f // leaves room for 2^25 tokens in 63 bits

enum { KEY_TOKEN_BITS = 28, KEY_BITS = 32 + KEY_TOKEN_BITS };

DEVICE uint64_t key_of(float logit, int token) {
    uint32_t bits = __float_as_uint(logit + 0.0f); // -0 ranks as 0
    return (uint64_t)(bits >> 31 ? bits : bits ^ 0x7fffffffu) << KEY_TOKEN_BITS | (uint32_t)token;
}

DEVICE int key_token(uint64_t key) {
    return (int)(key % (1u << KEY_TOKEN_BITS));
}

// The first lane up to which the shares reach `wanted`, or -1. Takes the earlier ones from
// `wanted`.
DEVICE int lanes_pick(uint64_t share, uint64_t &wanted) {
    uint64_t sum = share;
    UNROLLED for (int distance = 1; distance < LANES; distance *= 2) {
        uint64_t earlier = __shfl_sync(ALL_LANES, sum, MAX(lane_index() - distance, 0));
        if (lane_index() >= distance) sum += earlier;
    }
    int picked = __ffs((int)__ballot_sync(ALL_LANES, sum >= wanted)) - 1;
    wanted -= __shfl_sync(ALL_LANES, sum - share, MAX(picked, 0));
    return picked;
}

struct Candidates {
    const float *logits;
    int count;
    float largest = 0, factor = 1;
    uint64_t highest_key = UINT64_MAX, least_mass = 1;

    template <class Visit> METHOD void each_logit(Visit visit) const {
        _Pragma("unroll 2") for (int at = 4 * (int)threadIdx.x; at < count;
                                 at += 4 * (int)blockDim.x) {
            float values[4];
            floats_set(values, *(const float4 *)(logits + at));
            UNROLLED for (int i = 0; i < 4; i++) {
                if (at + i < count) visit(values[i], at + i);
            }
        }
    }

    // The lowest key above `after`; or 0, if it `checks`, for logits that are not all finite.
    METHOD uint64_t next_key(uint64_t after, bool checks) const {
        uint64_t best = UINT64_MAX;
        each_logit([&](float logit, int token) {
            uint64_t key = key_of(logit, token);
            if (key > after) best = MIN(best, key);
            if (checks && magnitude_bits(logit) > __float_as_uint(FLT_MAX)) best = 0;
        });
        return block_reduce(best, Least(), (uint64_t)UINT64_MAX);
    }

    // 0 for a token that is out.
    METHOD uint64_t mass_of(float logit, int token) const {
        if (key_of(logit, token) > highest_key) return 0;
        uint64_t mass = (uint64_t)(expf((logit - largest) * factor) * MASS_OF_LIKELIEST);
        return mass >= least_mass ? mass : 0;
    }

    METHOD uint64_t total_mass() const {
        uint64_t total = 0;
        each_logit([&](float logit, int token) { total += mass_of(logit, token); });
        return block_reduce(total, Sum(), (uint64_t)0);
    }

    // Sorts the candidates whose keys start with `prefix` into bins by their next digit.
    METHOD void fill_bins(uint64_t prefix, int shift, bool by_mass) const {
        SampleShared &bins = *shared_memory<SampleShared>();
        for (int i = (int)threadIdx.x; i < SAMPLE_BINS; i += (int)blockDim.x)
            bins.counts[i] = bins.low[i] = bins.high[i] = 0;
        __syncthreads();
        each_logit([&](float logit, int token) {
            uint64_t digit = (key_of(logit, token) - prefix) >> shift;
            uint64_t mass = digit >> SAMPLE_DIGIT_BITS ? 0 : mass_of(logit, token);
            if (mass) atomicAdd(&bins.counts[digit], 1u);
            if (!mass || !by_mass) return;
            // Shared memory adds only 32 bits at a time.
            uint64_t carried = (atomicAdd(&bins.low[digit], (uint32_t)mass) + mass) >> 32;
            if (carried) atomicAdd(&bins.high[digit], (uint32_t)carried);
        });
        __syncthreads();
    }

    // Keeps the fewest likeliest whose masses, or whose number, add up to `wanted`.
    METHOD void keep_likeliest(bool by_mass, uint64_t wanted) {
        const SampleShared &bins = *shared_memory<SampleShared>();
        auto share_of = [&](int bin) {
            return by_mass ? (uint64_t)bins.high[bin] << 32 | bins.low[bin] : bins.counts[bin];
        };
        uint64_t prefix = 0;
        for (int shift = KEY_BITS - SAMPLE_DIGIT_BITS;; shift -= SAMPLE_DIGIT_BITS) {
            fill_bins(prefix, shift, by_mass);
            uint64_t share = 0;
            for (int i = 0; i < LANES; i++) // each lane in a bank of its own
                share += share_of(lane_index() * LANES + (i + lane_index()) % LANES);
            int coarse = lanes_pick(share, wanted), bin = MAX(coarse, 0) * LANES;
            int fine = lanes_pick(share_of(bin + lane_index()), wanted);
            bin += MAX(fine, 0);
            bool is_kept_whole = bins.counts[bin] == 1 || share_of(bin) == wanted;
            __syncthreads();
            if (coarse < 0) return; // there are not that many
            prefix += (uint64_t)bin << shift;
            if (!is_kept_whole) continue;
            highest_key = MIN(highest_key, prefix + ((uint64_t)1 << shift) - 1);
            return;
        }
    }

    // In the order of the tokens: each warp weighs a part, and the block goes on with the one that
    // the random number falls into.
    METHOD int draw(double random) const {
        int first = 0;
        uint64_t wanted = 0;
        for (int size = count; size > 1;) {
            int end = MIN(first + size, count);
            size = DIVIDE_UP(size, warp_count());
            int start = first + warp_index() * size;
            uint64_t mass = 0;
            _Pragma("unroll 8") for (int token = start + lane_index();
                                     token < MIN(start + size, end); token += LANES) {
                mass += mass_of(logits[token], token);
            }
            mass = warps_reduce(mass, Sum(), (uint64_t)0);
            if (!wanted) {
                uint64_t total = lanes_reduce<LANES>(mass, Sum());
                wanted = MIN((uint64_t)(random * (double)total) + 1, total);
            }
            first += lanes_pick(mass, wanted) * size;
        }
        return first;
    }

    // Goes on with a steered copy of the logits.
    METHOD void steer(const Step &step, const GpuOutput &output, float *steered) {
        for (int token = (int)threadIdx.x; token < count; token += (int)blockDim.x) {
            bool is_out = output.allowed && !mask_allows(step.at<uint32_t>(output.allowed), token);
            steered[token] = is_out ? -INFINITY : logits[token];
        }
        __syncthreads();
        for (int i = (int)threadIdx.x; i < output.adjustment_count; i += (int)blockDim.x) {
            const Adjustment *adjustment = step.at<Adjustment>(output.adjustments) + i;
            float &logit = steered[adjustment->token];
            logit = adjustment_apply(adjustment, logit);
        }
        __syncthreads();
        logits = steered;
    }

    METHOD int pick(const GpuOutput &output, int likeliest) {
        largest = logits[likeliest];
        if (largest == -INFINITY) return SAMPLE_NONE_ALLOWED;
        if (output.temperature == 0) return likeliest;
        factor = fminf(1 / output.temperature, FLT_MAX);
        if (output.top_k > 0 && output.top_k < count) keep_likeliest(false, output.top_k);
        if (output.top_p < 1) {
            uint64_t wanted = (uint64_t)ceil((double)total_mass() * output.top_p);
            keep_likeliest(true, MAX(wanted, 1));
        }
        least_mass = MAX((uint64_t)(output.min_p * MASS_OF_LIKELIEST), 1);
        return draw((double)output.random * 0x1p-64);
    }
};

DEVICE void sample_rows(const GpuArguments &arguments) {
    const GpuSampleArguments &sample = arguments.sample;
    Step step(arguments);
    int index = (int)blockIdx.x, count = sample.vocabulary_size;
    await_earlier_kernels();
    if (index >= step.count) return;
    const GpuOutput &output = step.output(index);
    Candidates all = {float_row(sample.logits, count, index), count};
    uint64_t key = all.next_key(0, true);
    int token = key ? output.next_token : SAMPLE_FAILED;
    if (key && token < 0) {
        Candidates steered = all;
        bool is_steered = output.adjustment_count || output.allowed;
        if (is_steered) steered.steer(step, output, float_row(sample.steered, count, index));
        token = steered.pick(output, key_token(is_steered ? steered.next_key(0, false) : key));
    }

    Sample &result = global<Sample>(sample.samples)[index];
    int top_count = key ? MIN(MAX(output.top_count, 0), count) : 0;
    float logprob = 0;
    if (key && output.top_count >= 0) {
        all.largest = all.logits[key_token(key)];
        float log_total = all.largest + logf((float)all.total_mass() / MASS_OF_LIKELIEST);
        if (token >= 0) logprob = all.logits[token] - log_total;
        for (int i = 0; i < top_count; i++) {
            if (i > 0) key = all.next_key(key, false);
            if (threadIdx.x == 0)
                result.top[i] = {key_token(key), all.logits[key_token(key)] - log_total};
        }
    }
    if (threadIdx.x > 0) return;
    result.token = token, result.logprob = logprob, result.top_count = top_count;
    for (int i = top_count; i < SAMPLE_MAX_TOP; i++) result.top[i] = {0, 0};
}

ENTRY(SAMPLE, SAMPLE_MOST_THREADS, 1, sample_rows(arguments))
