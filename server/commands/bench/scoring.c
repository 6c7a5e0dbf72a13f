#include "server/commands/bench/scoring.h"

#include <math.h>
#include <semaphore.h>

#include "base/common.h"

// All logits of a long text would take gigabytes. Tokens below this count as one, which can only
// make a divergence smaller.
#define LEAST_PROBABILITY 0x1p-15

typedef struct {
    int32_t token;
    float logprob;
} Likely;

typedef struct {
    size_t end;
    int32_t favourite;
    double rest; // the probability of all tokens that are not listed
} Place;

typedef struct {
    Predictions *baseline;
    bool records;
    int32_t vocabulary_size;
    const int32_t *window;
    int window_size, position;
    sem_t news;
    Score sums; // with the negated log probabilities as `perplexity`
} Scorer;

static void scorer_record(Scorer *scorer, const float *logits, double log_total,
                          int32_t favourite) {
    Predictions *baseline = scorer->baseline;
    Place place = {.favourite = favourite, .rest = 1};
    float least = (float)(log_total + log(LEAST_PROBABILITY));
    for (int32_t token = 0; token < scorer->vocabulary_size; token++) {
        if (!(logits[token] >= least)) continue;
        Likely likely = {token, (float)(logits[token] - log_total)};
        place.rest -= exp((double)likely.logprob);
        buffer_append(&baseline->likely, &likely, sizeof likely);
    }
    place.end = BUFFER_COUNT(&baseline->likely, Likely);
    buffer_append(&baseline->places, &place, sizeof place);
    scorer->sums.agreement++;
}

static void scorer_compare(Scorer *scorer, const float *logits, double log_total,
                           int32_t favourite) {
    const double least_rest = 1e-6; // below it, rounding decides
    const Place *place = BUFFER_ITEMS(&scorer->baseline->places, Place) + scorer->sums.token_count;
    double rest = 1, divergence = 0;
    for (size_t i = scorer->sums.token_count ? place[-1].end : 0; i < place->end; i++) {
        Likely likely = BUFFER_ITEMS(&scorer->baseline->likely, Likely)[i];
        double logprob = (float)(logits[likely.token] - log_total);
        divergence += exp((double)likely.logprob) * (likely.logprob - logprob);
        rest -= exp(logprob);
    }
    double own_rest = MAX(place->rest, least_rest);
    scorer->sums.divergence += divergence + own_rest * log(own_rest / MAX(rest, least_rest));
    scorer->sums.agreement += favourite == place->favourite;
}

static void scorer_on_logits(void *context, const float *logits) {
    Scorer *scorer = context;
    int position = scorer->position++;
    if (position < scorer->window_size / 2 || position + 1 >= scorer->window_size) return;
    int32_t favourite = 0;
    for (int32_t token = 1; token < scorer->vocabulary_size; token++)
        favourite = logits[token] > logits[favourite] ? token : favourite;
    double total = 0;
    for (int32_t token = 0; token < scorer->vocabulary_size; token++)
        total += expf(logits[token] - logits[favourite]);
    double log_total = logits[favourite] + log(total);
    (scorer->records ? scorer_record : scorer_compare)(scorer, logits, log_total, favourite);
    scorer->sums.perplexity += log_total - logits[scorer->window[position + 1]];
    scorer->sums.token_count++;
}

static void scorer_on_news(void *context) {
    sem_post(&((Scorer *)context)->news);
}

static bool scorer_run_window(Scorer *scorer, Engine *engine, Error *error) {
    // The last token is only predicted, and so the window may fill the context.
    Request request = {.prompt = scorer->window,
                       .prompt_size = (size_t)scorer->window_size - 1,
                       .max_tokens = 1,
                       .sampling = {.top_p = 1},
                       .score_prompt = true,
                       .notify = scorer_on_news,
                       .inspect_logits = scorer_on_logits,
                       .context = scorer};
    scorer->position = 0;
    Generation *generation = engine_submit(engine, &request, error);
    if (!generation) return false;
    Progress progress = {0};
    while (!progress.finish) {
        sem_wait(&scorer->news);
        generation_take(generation, &progress);
    }
    generation_release(generation);
    bool ok = progress.finish != FINISH_ERROR;
    if (!ok) *error = progress.error;
    progress_free(&progress);
    return ok;
}

bool score_windows(Engine *engine, const Windows *windows, Predictions *baseline, Score *score,
                   Error *error) {
    Scorer scorer = {baseline, !baseline->places.size, engine_info(engine)->vocabulary_size,
                     windows->tokens, windows->window_size};
    sem_init(&scorer.news, 0, 0);
    bool ok = true;
    for (int i = 0; ok && i < windows->window_count; i++, scorer.window += windows->window_size) {
        ok = scorer_run_window(&scorer, engine, error) &&
             ((!baseline->likely.failed && !baseline->places.failed) || error_memory(error));
    }
    sem_destroy(&scorer.news);
    int count = scorer.sums.token_count;
    *score = (Score){count, exp(scorer.sums.perplexity / count), scorer.sums.divergence / count,
                     scorer.sums.agreement / count};
    return ok;
}

void predictions_free(Predictions *predictions) {
    buffer_free(&predictions->likely);
    buffer_free(&predictions->places);
}
