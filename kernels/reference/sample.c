// What sampling means, by sorting the whole vocabulary.
#include <math.h>
#include <stdlib.h>

#include "base/common.h"
#include "kernels/reference/reference.h"

static int by_token(const void *a, const void *b) {
    return ((const ReferenceCandidate *)a)->token - ((const ReferenceCandidate *)b)->token;
}

static int by_likelihood(const void *a, const void *b) {
    float first = ((const ReferenceCandidate *)a)->logit;
    float second = ((const ReferenceCandidate *)b)->logit;
    return first > second ? -1 : first < second ? 1 : by_token(a, b);
}

// Weighs the first `count` candidates, the likeliest at 1, and returns their total.
static double weigh(ReferenceCandidate *sorted, int count, double temperature) {
    double total = 0;
    for (int i = 0; i < count; i++) {
        sorted[i].weight = exp(((double)sorted[i].logit - sorted[0].logit) / temperature);
        total += sorted[i].weight;
    }
    return total;
}

static void steer(ReferenceCandidate *candidates, int count, Steer by) {
    qsort(candidates, (size_t)count, sizeof *candidates, by_token);
    for (int i = 0; i < by.adjustment_count; i++) {
        float *logit = &candidates[by.adjustments[i].token].logit;
        *logit = adjustment_apply(&by.adjustments[i], *logit);
    }
    for (int token = 0; by.allowed && token < count; token++) {
        if (!mask_allows(by.allowed, token)) candidates[token].logit = -INFINITY;
    }
    qsort(candidates, (size_t)count, sizeof *candidates, by_likelihood);
}

static int32_t draw(ReferenceCandidate *sorted, int count, const Row *row) {
    const Sampling *sampling = &row->run->sampling;
    steer(sorted, count, row_steer(row));
    while (count && sorted[count - 1].logit == -INFINITY) count--;
    if (!count) return SAMPLE_NONE_ALLOWED;
    if (sampling->temperature == 0) return sorted[0].token;
    if (sampling->top_k > 0) count = MIN(count, sampling->top_k);
    double wanted = sampling->top_p * weigh(sorted, count, sampling->temperature), total = 0;
    int kept = 0;
    do {
        total += sorted[kept++].weight;
    } while (kept < count && total < wanted && sorted[kept].weight >= sampling->min_p);

    qsort(sorted, (size_t)kept, sizeof *sorted, by_token);
    double left = row_random(row) * total;
    int picked = 0;
    while (picked < kept - 1 && (left -= sorted[picked].weight) >= 0) picked++;
    return sorted[picked].token;
}

void reference_sample(const float *logits, int count, const Row *row,
                      ReferenceCandidate *candidates, Sample *sample) {
    *sample = (Sample){.token = SAMPLE_FAILED};
    for (int token = 0; token < count; token++) {
        if (!isfinite(logits[token])) return;
        candidates[token] = (ReferenceCandidate){token, logits[token], 0};
    }
    qsort(candidates, (size_t)count, sizeof *candidates, by_likelihood);

    const Sampling *sampling = &row->run->sampling;
    double log_total = candidates[0].logit + log(weigh(candidates, count, 1));
    sample->top_count = sampling->logprobs ? MIN(sampling->top_count, count) : 0;
    for (int i = 0; i < sample->top_count; i++) {
        sample->top[i] =
            (TokenLogprob){candidates[i].token, (float)(candidates[i].logit - log_total)};
    }
    sample->token = row_next_token(row) >= 0 ? row_next_token(row) : draw(candidates, count, row);
    if (sampling->logprobs && sample->token >= 0)
        sample->logprob = (float)(logits[sample->token] - log_total);
}
