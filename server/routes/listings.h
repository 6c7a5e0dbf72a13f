// The routes that describe the models. None of them wakes a model, or keeps it awake. For the
// loop's thread.
#pragma once

#include "server/api/api.h"
#include "server/http/http.h"
#include "server/slots/slots.h"

// The model of that name, which may be NULL for an only one. Without one it refuses, and gives
// NULL.
const CatalogEntry *listings_find(const Slots *slots, Exchange *exchange, const Dialect *dialect,
                                  const char *name);

void listings_reply_models(Slots *slots, Exchange *exchange);
// Of the model that the path names, after "/v1/models/".
void listings_reply_model(Slots *slots, Exchange *exchange);
// These two take a `model` in the query.
void listings_reply_properties(Slots *slots, Exchange *exchange);
void listings_reply_is_sleeping(Slots *slots, Exchange *exchange);
