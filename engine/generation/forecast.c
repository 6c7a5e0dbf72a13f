#include "engine/generation/forecast.h"

#include <stdlib.h>

#include "base/common.h"

static void forecast_free(Forecast *forecast) {
    sequence_destroy(&forecast->sequence);
    free(forecast->sequence.pictures);
    free(forecast->picture_names);
    free(forecast->superseded);
    free(forecast);
}

// A sequence may have other tokens in a picture's rows than its prompt had.
static int find_fork(const Sequence *answered, TokenList tokens) {
    int most = MIN(answered->token_count, (int)tokens.count), at = 0;
    while (at < most) {
        const PictureRange *range = sequence_next_picture(answered, at);
        int end = range ? MIN(range->position, most) : most;
        while (at < end && answered->tokens[at] == tokens.items[at]) at++;
        if (at < end || !range || range->position + range->row_count > most) break;
        at += range->row_count;
    }
    return at;
}

// A recurrent model resumes only where the forecast ends. So that is before the next message's
// header, which is a guess, unless the template puts more there, such as the tools.
static int find_end(TokenList tokens, const Tokenizer *tokenizer) {
    int end = (int)tokens.count;
    for (int at = end; at > MAX(0, end - PAGE_TOKENS); at--) {
        if (tokenizer_is_end(tokenizer, tokens.items[at - 1])) return at;
    }
    return end;
}

static void *copy_items(const void *items, size_t count, size_t size) {
    void *copy = calloc(count + 1, size);
    return copy && count ? memcpy(copy, items, count * size) : copy;
}

// It gets the pictures before both the fork and its own end, without their features.
static bool forecast_share_pictures(Forecast *forecast, const Sequence *answered, int fork) {
    Sequence *sequence = &forecast->sequence;
    int end = MIN(fork, sequence->token_count), count = 0;
    while (count < answered->picture_count && answered->pictures[count].position < end) count++;
    if (!count) return true;
    sequence->pictures = copy_items(answered->pictures, count, sizeof(PictureRange));
    sequence->picture_names = forecast->picture_names =
        copy_items(answered->picture_names, count, sizeof(PageName));
    if (!sequence->pictures || !forecast->picture_names) return false;
    for (int i = 0; i < count; i++) sequence->pictures[i].features = NULL;
    sequence->picture_count = count;
    memcpy(sequence->tokens, answered->tokens, end * sizeof(int32_t));
    sequence_rename(sequence);
    return true;
}

Forecast *forecast_create(const Generation *answered, TokenList tokens, bool supersedes) {
    const ServedModel *served = answered->served;
    const Sequence *old = &answered->sequence;
    if (served->no_prefix_cache || old->is_private ||
        tokens.count >= (size_t)served->info->context_size)
        return NULL;
    for (size_t i = 0; i < tokens.count; i++) {
        if (tokens.items[i] >= served->info->vocabulary_size) return NULL;
    }
    int count = find_end(tokens, served->vocabulary.tokenizer) / PAGE_TOKENS * PAGE_TOKENS;
    Forecast *forecast = count ? calloc(1, sizeof *forecast) : NULL;
    if (!forecast) return NULL;
    int fork = find_fork(old, tokens), kept_pages = fork / PAGE_TOKENS;
    forecast->shared_count = MIN(MIN(fork, count), (int)answered->request.prompt_size);
    forecast->superseded_count = supersedes ? old->token_count / PAGE_TOKENS - kept_pages : 0;
    forecast->superseded =
        copy_items(old->names + 1 + kept_pages, forecast->superseded_count, sizeof(PageName));
    Sequence *sequence = &forecast->sequence;
    if (!forecast->superseded ||
        !sequence_create(sequence, tokens.items, count, count, served->cache, &answered->root,
                         &(Error){0}) ||
        !forecast_share_pictures(forecast, old, fork)) {
        forecast_free(forecast);
        return NULL;
    }
    sequence->adapter = old->adapter;
    sequence->wanted_position = count;
    return forecast;
}

bool forecast_is_overtaken(const Forecast *forecast, const Sequence *later) {
    const Sequence *own = &forecast->sequence;
    return later->token_count >= forecast->shared_count &&
           !name_compare(&later->names[0], &own->names[0]) &&
           !memcmp(later->tokens, own->tokens, forecast->shared_count * sizeof(int32_t));
}

// ---- Lists ----

void forecasts_init(ForecastList *list) {
    *list = (ForecastList){TAILQ_HEAD_INITIALIZER(list->items)};
}

void forecasts_add(ForecastList *list, Forecast *forecast) {
    if (list->count == MOST_FORECASTS) forecasts_drop(list, TAILQ_FIRST(&list->items));
    TAILQ_INSERT_TAIL(&list->items, forecast, link);
    list->count++;
}

Forecast *forecasts_take(ForecastList *list, Forecast *forecast) {
    TAILQ_REMOVE(&list->items, forecast, link);
    list->count--;
    return forecast;
}

void forecasts_drop(ForecastList *list, Forecast *forecast) {
    forecast_free(forecasts_take(list, forecast));
}

void forecasts_clear(ForecastList *list) {
    for (Forecast *forecast = TAILQ_FIRST(&list->items), *next; forecast; forecast = next) {
        next = TAILQ_NEXT(forecast, link);
        forecasts_drop(list, forecast);
    }
}
