// A forecast: the tokens that a conversation's next prompt is expected to start with. Nobody waits
// for it, and all that it leaves is pages in the cache.
//
//   answered:  system user | thought answer       <- the pages past the fork are superseded
//   forecast:  system user | answer
//
// It is created on any thread, and belongs to the engine from when it is submitted.
#pragma once

#include "engine/generation/generation.h"

// An engine keeps so many, and drops the oldest for a newer one.
enum { MOST_FORECASTS = 16 };

typedef struct Forecast {
    Sequence sequence; // whole pages, of which no logits are wanted
    int shared_count;  // the tokens that it has in common with the answered prompt
    PageName *picture_names;
    PageName *superseded; // the answered sequence's pages from the fork on
    int superseded_count;
    TAILQ_ENTRY(Forecast) link;
} Forecast;

typedef struct {
    TAILQ_HEAD(, Forecast) items; // the oldest first
    size_t count;
} ForecastList;

// As engine_precompute says. NULL if it would have no page, or if memory runs out.
Forecast *forecast_create(const Generation *answered, TokenList tokens, bool supersedes);
// Whether `later` goes on with the same conversation, or repeats it, so that the forecast is moot.
bool forecast_is_overtaken(const Forecast *forecast, const Sequence *later);

// The list must not move afterwards.
void forecasts_init(ForecastList *list);
void forecasts_add(ForecastList *list, Forecast *forecast);
// Takes it out of the list, and returns it.
Forecast *forecasts_take(ForecastList *list, Forecast *forecast);
void forecasts_drop(ForecastList *list, Forecast *forecast);
void forecasts_clear(ForecastList *list);
