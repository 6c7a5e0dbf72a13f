// One pass counts the tokens' weights into buckets, which shows about where the cut falls. A second
// lists the few tokens near it, and selection by their logits finds it.
#include "kernels/cpu/draw.h"

#include "base/common.h"
#include "kernels/ops/candidates.h"

enum {
    BLOCK_TOKENS = 256,
    // A weight's bits rise with it. Their top ones are its bucket, 64 for each power of two.
    BUCKET_SHIFT = 17,
    LIGHTEST_BUCKET = (127 - 38) << (23 - BUCKET_SHIFT), // with any mass
    BUCKET_END = (127 << (23 - BUCKET_SHIFT)) + 1,
};

typedef struct {
    int64_t buckets[BUCKET_END];
    int64_t blocks[]; // the mass that is kept of each; the candidates follow
} Scratch;

size_t draw_scratch_bytes(int count) {
    return sizeof(Scratch) + DIVIDE_UP((size_t)count, BLOCK_TOKENS) * sizeof(int64_t) +
           count * sizeof(Candidate);
}

// In the bits of weights: those from `sure` on are kept, and those from `listed` up to it may be.
typedef struct {
    uint32_t listed, sure;
    int64_t wanted_mass; // of the listed ones, for top-p without top-k
} Cut;

// A last bit may put a likelier token in the bucket below, so the cut's neighbours are listed too.
static Cut find_cut(const float *weights, int count, const Sampling *sampling, int64_t *buckets) {
    bool by_number = sampling->top_k > 0;
    memset(buckets + LIGHTEST_BUCKET, 0, (BUCKET_END - LIGHTEST_BUCKET) * sizeof *buckets);
    memset(buckets, 0, BLOCK_TOKENS * sizeof *buckets);
    for (int token = 0; token < count; token++) {
        // Those without mass are spread out, since additions to one place wait for each other.
        uint32_t bucket = bits_of(weights[token]) >> BUCKET_SHIFT;
        bucket = bucket < LIGHTEST_BUCKET ? (uint32_t)token % BLOCK_TOKENS : bucket;
        buckets[bucket] += by_number ? 1 : mass_of(weights[token]);
    }
    int64_t total = 0;
    for (int bucket = LIGHTEST_BUCKET; bucket < BUCKET_END; bucket++) total += buckets[bucket];
    int64_t wanted = by_number ? MIN(sampling->top_k, total) : mass_share(total, sampling->top_p);
    uint32_t bucket = BUCKET_END - 1;
    while (buckets[bucket] < wanted) wanted -= buckets[bucket--];
    if (bucket + 1 < BUCKET_END) wanted += buckets[bucket + 1];
    return (Cut){MAX(bucket - 1, LIGHTEST_BUCKET) << BUCKET_SHIFT,
                 (by_number ? BUCKET_END : bucket + 2) << BUCKET_SHIFT, wanted};
}

// Lists the doubtful tokens, and adds up each block's masses from the bits `kept` on.
static void sort_tokens(const float *logits, const float *weights, int count, Cut cut,
                        uint32_t kept, int64_t *blocks, Candidates *listed) {
    Candidate *item = listed->items;
    for (int start = 0; start < count; start += BLOCK_TOKENS) {
        int64_t sum = 0;
        for (int token = start, end = MIN(start + BLOCK_TOKENS, count); token < end; token++) {
            uint32_t bits = bits_of(weights[token]);
            int64_t mass = mass_of(weights[token]);
            sum += mass & -(int64_t)(bits >= kept);
            if (__builtin_expect(bits - cut.listed < cut.sure - cut.listed, false))
                *item++ = (Candidate){rank_of(logits[token]), token, mass};
        }
        *blocks++ = sum;
    }
    listed->count = (int)(item - listed->items);
}

int32_t draw_token(const float *logits, const float *weights, int count, const Sampling *sampling,
                   double random, void *memory) {
    Scratch *scratch = memory;
    int block_count = DIVIDE_UP(count, BLOCK_TOKENS);
    bool has_cut = sampling->top_k > 0 || sampling->top_p < 1;
    Cut cut = has_cut ? find_cut(weights, count, sampling, scratch->buckets) : (Cut){0};
    int64_t least_mass = mass_of(sampling->min_p), total = 0;
    uint32_t kept = MAX(cut.sure, bits_of((float)least_mass / MASS_OF_LIKELIEST));
    Candidates listed = {(Candidate *)(scratch->blocks + block_count)};
    sort_tokens(logits, weights, count, cut, kept, scratch->blocks, &listed);
    if (sampling->top_k > 0) {
        candidates_keep(&listed, false, MIN(sampling->top_k, listed.count));
        cut.wanted_mass = mass_share(listed.mass, sampling->top_p);
    }
    if (sampling->top_p < 1) candidates_keep(&listed, true, cut.wanted_mass);

    Candidate *item = listed.items, *end = item + listed.count;
    for (; item < end; item++) {
        if (item->mass < least_mass) item->mass = 0;
        scratch->blocks[item->token / BLOCK_TOKENS] += item->mass;
    }
    for (int block = 0; block < block_count; block++) total += scratch->blocks[block];
    int64_t left = MIN((int64_t)(random * (double)total), total - 1);
    int32_t token = 0;
    for (const int64_t *block = scratch->blocks; *block <= left; token += BLOCK_TOKENS)
        left -= *block++;
    for (item = listed.items; item < end && item->token < token;) item++;
    for (;; token++) {
        if (bits_of(weights[token]) >= kept) left -= mass_of(weights[token]);
        if (item < end && item->token == token) left -= item++->mass;
        if (left < 0) return token;
    }
}
