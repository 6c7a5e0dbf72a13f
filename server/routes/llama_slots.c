#include "server/routes/llama_slots.h"

#include <stdlib.h>

#include "server/api/llama.h"
#include "server/routes/listings.h"
#include "server/routes/reply.h"

static void describe_request(const RequestSummary *request, cJSON *place) {
    cJSON_AddNumberToObject(place, "id_task", (double)request->number);
    cJSON_AddNumberToObject(place, "n_prompt_tokens", (double)request->prompt_count);
    cJSON_AddNumberToObject(place, "n_prompt_tokens_cache", (double)request->cached_count);
    cJSON_AddNumberToObject(place, "n_prompt_tokens_processed",
                            (double)(request->computed_count - request->cached_count));
    cJSON *next = cJSON_CreateObject();
    cJSON_AddTrueToObject(next, "has_next_token");
    cJSON_AddNumberToObject(next, "n_decoded", (double)request->generated_count);
    api_append(cJSON_AddArrayToObject(place, "next_token"), next);
}

// Of another caller's request it shows only that there is one.
static cJSON *describe_places(const Slot *slot, const RequestSummary *requests,
                              const Caller *caller) {
    cJSON *list = cJSON_CreateArray();
    for (int id = 0; id < slot->info.parallel; id++) {
        const RequestSummary *request = &requests[id];
        cJSON *place = cJSON_CreateObject();
        cJSON_AddNumberToObject(place, "id", id);
        cJSON_AddNumberToObject(place, "n_ctx", slot->info.context_size);
        cJSON_AddBoolToObject(place, "speculative", settings_speculate(&slot->entry->settings));
        cJSON_AddBoolToObject(place, "is_processing", request->is_running);
        if (request->is_running && caller_sees(caller, request->caller))
            describe_request(request, place);
        api_append(list, place);
    }
    return list;
}

static void reply_places(const Slot *slot, Exchange *exchange, const Caller *caller) {
    size_t count = (size_t)slot->info.parallel; // 0 until the model has been opened
    RequestSummary *requests = calloc(count + 1, sizeof *requests);
    if (!requests) {
        reply_out_of_memory(exchange, &LLAMA_COMPLETION);
        return;
    }
    if (slot->model) engine_list_requests(slot->model->engine, requests, count);
    const char *fails = exchange_query(exchange, "fail_on_no_slot");
    if (fails && *fails && count && requests[count - 1].is_running) {
        ApiError error;
        api_error_set(&error, STATUS_UNAVAILABLE, "no_slot", "all %zu slots are busy", count);
        reply_error(exchange, &LLAMA_COMPLETION, &error);
    } else {
        exchange_skip_log(exchange);
        reply_json(exchange, describe_places(slot, requests, caller));
    }
    free(requests);
}

void llama_slots_list(Calls *calls, Exchange *exchange, const Caller *caller) {
    const Slots *slots = calls->slots;
    if (slots->catalog->settings.no_slots) {
        ApiError error;
        api_error_set(&error, STATUS_NOT_IMPLEMENTED, "route_is_off",
                      "the server was started with --no-slots");
        reply_error(exchange, &LLAMA_COMPLETION, &error);
        return;
    }
    const CatalogEntry *entry =
        listings_find(slots, exchange, &LLAMA_COMPLETION, exchange_query(exchange, "model"));
    if (entry) reply_places(slots_slot_of(slots, entry), exchange, caller);
}
