// No sampler sorts, so each takes time linear in the tokens that are left.
#include "engine/sampling/chain.h"

#include <math.h>
#include <stdlib.h>

#include "base/common.h"
#include "engine/requests/sampling_fields.h"

#define DEVICE_LETTERS "edtkpm"
// A token that is so far below the likeliest has no mass.
#define LEAST_LOG_WEIGHT (-27.0f)
// Dividing a logit by less could overflow.
#define LEAST_TEMPERATURE 1e-20f
// Makes XTC's random numbers differ from the draw's.
#define XTC_SEED 0x7874632073656564u

enum { MOST_GROUPS = 1024 };

bool chain_scratch_create(ChainScratch *scratch, int32_t vocabulary_size, int context_size,
                          Error *error) {
    size_t count = (size_t)vocabulary_size;
    *scratch = (ChainScratch){vocabulary_size,
                              calloc(count, sizeof(float)),
                              calloc(count, sizeof(float)),
                              calloc(count, sizeof(Candidate)),
                              calloc(count, sizeof(Candidate)),
                              calloc(count, sizeof(Adjustment))};
    return (repeat_scratch_create(&scratch->repeats, vocabulary_size, context_size) &&
            scratch->logits && scratch->changed_logits && scratch->candidates && scratch->spare &&
            scratch->adjustments) ||
           error_memory(error);
}

void chain_scratch_free(ChainScratch *scratch) {
    free(scratch->logits);
    free(scratch->changed_logits);
    free(scratch->candidates);
    free(scratch->spare);
    free(scratch->adjustments);
    repeat_scratch_free(&scratch->repeats);
}

// ---- Planning ----

static bool sampler_is_on(Sampler sampler, const Request *request) {
    const Sampling *sampling = &request->sampling;
    const Cuts *cuts = &request->cuts;
    switch (sampler) {
    case SAMPLER_PENALTIES: return penalties_are_on(&request->penalties);
    case SAMPLER_DRY: return dry_is_on(&request->dry);
    case SAMPLER_TEMPERATURE: return sampling->temperature != 1;
    case SAMPLER_TOP_N_SIGMA: return cuts->top_n_sigma > 0;
    case SAMPLER_TOP_K: return sampling->top_k > 0;
    case SAMPLER_TYPICAL: return cuts->typical_p > 0 && cuts->typical_p < 1;
    case SAMPLER_TOP_P: return sampling->top_p < 1;
    case SAMPLER_MIN_P: return sampling->min_p > 0;
    case SAMPLER_XTC: return cuts->xtc_probability > 0 && cuts->xtc_threshold <= 0.5f;
    }
    return false;
}

// At a temperature of 0 nothing after it matters, nor do the cuts just before it that keep the
// likeliest token.
static void shorten_for_greedy(char *letters) {
    char *end = strchrnul(letters, SAMPLER_TEMPERATURE);
    while (end > letters && strchr("skpm", end[-1])) end--;
    end[0] = SAMPLER_TEMPERATURE, end[1] = 0;
}

static bool suits_device(const char *letters, int min_keep) {
    const char *rest = DEVICE_LETTERS;
    for (const char *letter = letters; rest && *letter; letter++) rest = strchr(rest, *letter);
    return rest && (min_keep <= 1 || !strpbrk(letters, "pm"));
}

Chain chain_plan(Request *request) {
    Chain chain = {.order.is_given = true,
                   .cuts = request->cuts,
                   .reports_final_probabilities =
                       request->reports_final_probabilities && request->sampling.logprobs};
    for (const char *letter = sampler_order_letters(&request->samplers); *letter; letter++) {
        if (sampler_is_on((Sampler)*letter, request))
            sampler_order_add(&chain.order, (Sampler)*letter);
    }
    // Even if the order leaves the temperature out.
    if (request->sampling.temperature == 0) shorten_for_greedy(chain.order.letters);
    for (const SamplingField *field = SAMPLING_FIELDS;
         field < SAMPLING_FIELDS + SAMPLING_FIELD_COUNT; field++) {
        if (field->sampler && !sampler_order_has(&chain.order, field->sampler))
            sampling_field_set(field, request, field->neutral);
    }
    chain.is_on_host =
        request->max_tokens && (chain.reports_final_probabilities ||
                                !suits_device(chain.order.letters, request->cuts.min_keep));
    return chain;
}

// ---- The tokens that are left ----

// A draw that is under way. Each sampler works out the ranks and masses that it needs.
typedef struct {
    const Steering *steering;
    const Row *row;
    ChainScratch *scratch;
    float *logits; // by token, as the samplers so far have left them
    Candidates left;
    int min_keep;
} Draw;

#define FOR_LEFT(item, draw)                                                                       \
    for (Candidate * (item) = (draw)->left.items, *end_ = (item) + (draw)->left.count;             \
         (item) < end_; (item)++)

static float draw_highest(const Draw *draw) {
    float highest = -INFINITY;
    FOR_LEFT (item, draw) {
        if (__builtin_expect_with_probability(draw->logits[item->token] > highest, true, 0))
            highest = draw->logits[item->token];
    }
    return highest;
}

static void draw_drop_below(Draw *draw, float least) {
    int count = 0;
    FOR_LEFT (item, draw) {
        if (draw->logits[item->token] >= least) draw->left.items[count++] = *item;
    }
    draw->left.count = count;
}

// Ranks them by their logits, and gives them masses. Returns the highest logit.
static float draw_weigh(Draw *draw) {
    float highest = draw_highest(draw);
    int64_t total = 0;
    FOR_LEFT (item, draw) {
        float logit = draw->logits[item->token];
        item->rank = rank_of(logit);
        item->mass = logit - highest < LEAST_LOG_WEIGHT ? 0 : mass_of(expf(logit - highest));
        total += item->mass;
    }
    draw->left.mass = total;
    return highest;
}

// Keeps the first by rank that have this mass together, and at least `min_keep` of them.
static void draw_keep_mass(Draw *draw, int64_t mass) {
    Candidates all = draw->left;
    size_t size_bytes = (size_t)all.count * sizeof *all.items;
    if (draw->min_keep > 1) memcpy(draw->scratch->spare, all.items, size_bytes);
    candidates_keep(&draw->left, true, mass);
    if (draw->left.count >= draw->min_keep) return;
    memcpy(all.items, draw->scratch->spare, size_bytes);
    draw->left = all;
    candidates_keep(&draw->left, false, MIN(draw->min_keep, all.count));
}

// ---- The samplers ----

static Steer draw_steer(const Draw *draw, SteeringParts parts) {
    return steering_adjust(draw->steering, parts, draw->row->run->tokens, draw->row->position + 1,
                           draw->scratch->adjustments, &draw->scratch->repeats);
}

// Lists the tokens that neither a bias nor the mask rules out.
static void draw_list(Draw *draw, const uint32_t *allowed) {
    Steer steer = draw_steer(draw, STEERING_BIASES);
    for (int i = 0; i < steer.adjustment_count; i++) {
        float *logit = &draw->logits[steer.adjustments[i].token];
        *logit = adjustment_apply(&steer.adjustments[i], *logit);
    }
    Candidate *items = draw->scratch->candidates;
    int count = 0;
    for (int32_t token = 0; token < draw->scratch->vocabulary_size; token++) {
        items[count].token = token;
        count += draw->logits[token] > -INFINITY && (!allowed || mask_allows(allowed, token));
    }
    draw->left = (Candidates){items, count};
}

static float keep_finite(float logit) {
    return MIN(MAX(logit, -FLT_MAX), FLT_MAX);
}

static void draw_penalize(Draw *draw, SteeringParts parts) {
    Steer steer = draw_steer(draw, parts);
    for (int i = 0; i < steer.adjustment_count; i++) {
        float *logit = &draw->logits[steer.adjustments[i].token];
        *logit = keep_finite(adjustment_apply(&steer.adjustments[i], *logit));
    }
}

static void draw_top_k(Draw *draw, int count) {
    if (count >= draw->left.count) return;
    // To save time: deal them into `count` groups. Each group's best reaches the lowest of those.
    if (count <= MOST_GROUPS) {
        float bests[MOST_GROUPS] = {0}, least = INFINITY;
        for (int i = 0; i < count; i++) bests[i] = -INFINITY;
        int group = 0;
        FOR_LEFT (item, draw) {
            bests[group] = MAX(bests[group], draw->logits[item->token]);
            group = group + 1 < count ? group + 1 : 0;
        }
        for (int i = 0; i < count; i++) least = MIN(least, bests[i]);
        draw_drop_below(draw, least);
    }
    FOR_LEFT (item, draw) item->rank = rank_of(draw->logits[item->token]);
    candidates_keep(&draw->left, false, count);
}

static void draw_temperature(Draw *draw, float temperature) {
    if (temperature == 0) {
        draw_top_k(draw, 1);
        return;
    }
    float factor = 1 / MAX(temperature, LEAST_TEMPERATURE);
    FOR_LEFT (item, draw)
        draw->logits[item->token] = keep_finite(draw->logits[item->token] * factor);
}

static void draw_top_p(Draw *draw, float share) {
    draw_weigh(draw);
    draw_keep_mass(draw, mass_share(draw->left.mass, share));
}

static void draw_min_p(Draw *draw, float share) {
    float least = draw_highest(draw) + logf(share);
    if (draw->min_keep > 1) {
        int count = 0;
        FOR_LEFT (item, draw) count += draw->logits[item->token] >= least;
        if (count < draw->min_keep) {
            draw_top_k(draw, draw->min_keep);
            return;
        }
    }
    draw_drop_below(draw, least);
}

static void draw_top_n_sigma(Draw *draw, float sigma_count) {
    float highest = draw_highest(draw);
    double sum = 0, squares = 0;
    FOR_LEFT (item, draw) {
        double gap = (double)draw->logits[item->token] - highest;
        sum += gap, squares += gap * gap;
    }
    double mean = sum / draw->left.count;
    double sigma = sqrt(fmax(0, squares / draw->left.count - mean * mean));
    draw_drop_below(draw, (float)fmax(highest - sigma_count * sigma, -FLT_MAX));
}

// A token's surprise is as far from the entropy as its logit is from the expected logit.
static void draw_typical(Draw *draw, float share) {
    double highest = draw_weigh(draw), sum = 0;
    FOR_LEFT (item, draw) sum += (double)item->mass * (draw->logits[item->token] - highest);
    int64_t total = draw->left.mass;
    float expected = (float)(highest + sum / (double)total);
    FOR_LEFT (item, draw) item->rank = rank_of(-fabsf(draw->logits[item->token] - expected));
    // More than the share, where top-p is content with reaching it.
    draw_keep_mass(draw, MIN((int64_t)((double)total * share) + 1, total));
}

static void draw_xtc(Draw *draw, const Cuts *cuts) {
    Run reseeded = *draw->row->run;
    reseeded.seed ^= XTC_SEED;
    if (row_random(&(Row){&reseeded, draw->row->position}) >= cuts->xtc_probability) return;
    draw_weigh(draw);
    // A token without mass could not be drawn, so it cannot be the one that is spared.
    int64_t least_mass = mass_share(draw->left.mass, cuts->xtc_threshold);
    Candidate spared = {0};
    int top_count = 0, count = 0;
    FOR_LEFT (item, draw) {
        if (item->mass < least_mass) continue;
        top_count++;
        if (item->rank >= spared.rank) spared = *item;
    }
    if (top_count < 2 || draw->left.count - (top_count - 1) < draw->min_keep) return;
    FOR_LEFT (item, draw) {
        if (item->mass < least_mass || item->token == spared.token)
            draw->left.items[count++] = *item;
    }
    draw->left.count = count;
}

static void draw_apply(Draw *draw, Sampler sampler, const Cuts *cuts) {
    const Sampling *sampling = &draw->row->run->sampling;
    switch (sampler) {
    case SAMPLER_PENALTIES: draw_penalize(draw, STEERING_PENALTIES); break;
    case SAMPLER_DRY: draw_penalize(draw, STEERING_DRY); break;
    case SAMPLER_TEMPERATURE: draw_temperature(draw, sampling->temperature); break;
    case SAMPLER_TOP_N_SIGMA: draw_top_n_sigma(draw, cuts->top_n_sigma); break;
    case SAMPLER_TOP_K: draw_top_k(draw, sampling->top_k); break;
    case SAMPLER_TYPICAL: draw_typical(draw, cuts->typical_p); break;
    case SAMPLER_TOP_P: draw_top_p(draw, sampling->top_p); break;
    case SAMPLER_MIN_P: draw_min_p(draw, sampling->min_p); break;
    case SAMPLER_XTC: draw_xtc(draw, cuts); break;
    }
}

// ---- The token ----

// As a device does, so that a drafter's draw with the same random number tends to agree.
static Candidate draw_pick(Draw *draw) {
    draw_weigh(draw);
    int64_t total = draw->left.mass;
    int64_t rest = MIN((int64_t)(row_random(draw->row) * (double)total), total - 1);
    const Candidate *item = draw->left.items;
    while ((rest -= item->mass) >= 0) item++;
    return *item;
}

static TokenLogprob candidate_logprob(Candidate candidate, int64_t total) {
    return (TokenLogprob){candidate.token, (float)log((double)candidate.mass / (double)total)};
}

static int by_rank(const void *a, const void *b) {
    const Candidate *first = a, *second = b;
    if (first->rank == second->rank) return first->token - second->token;
    return first->rank < second->rank ? -1 : 1;
}

static void draw_report_final(Draw *draw, Candidate picked, Sample *sample) {
    int64_t total = draw->left.mass;
    *sample = (Sample){picked.token, candidate_logprob(picked, total).logprob};
    int wanted = draw->row->run->sampling.top_count;
    if (!wanted) return;
    draw_top_k(draw, wanted);
    qsort(draw->left.items, (size_t)draw->left.count, sizeof(Candidate), by_rank);
    FOR_LEFT (item, draw) {
        if (item->mass) sample->top[sample->top_count++] = candidate_logprob(*item, total);
    }
}

// The model's own log probability of `token`, where the sample has that of another.
static float sample_logprob_of(const Sample *sample, int32_t token, const float *logits) {
    for (int i = 0; i < sample->top_count; i++) {
        if (sample->top[i].token == token) return sample->top[i].logprob;
    }
    return MIN(0, sample->logprob + (logits[token] - logits[sample->token]));
}

void chain_draw(const Chain *chain, const Steering *steering, const Row *row,
                const uint32_t *allowed, ChainScratch *scratch, Sample *sample) {
    Draw draw = {steering, row, scratch, scratch->changed_logits, .min_keep = chain->cuts.min_keep};
    memcpy(draw.logits, scratch->logits, (size_t)scratch->vocabulary_size * sizeof(float));
    draw_list(&draw, allowed);
    if (!draw.left.count) {
        sample->token = SAMPLE_NONE_ALLOWED;
        return;
    }
    // A bias that stands for a ban would swamp the standard deviation.
    if (sampler_order_has(&chain->order, SAMPLER_TOP_N_SIGMA))
        draw_drop_below(&draw, draw_highest(&draw) - TOKEN_RULE_STRONG_BIAS / 2);
    for (const char *letter = chain->order.letters; *letter; letter++)
        draw_apply(&draw, (Sampler)*letter, &chain->cuts);
    Candidate picked = draw_pick(&draw);
    if (chain->reports_final_probabilities) {
        draw_report_final(&draw, picked, sample);
        return;
    }
    if (row->run->sampling.logprobs)
        sample->logprob = sample_logprob_of(sample, picked.token, scratch->logits);
    sample->token = picked.token;
}
