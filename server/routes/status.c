#include "server/routes/status.h"

#include <math.h>
#include <stdlib.h>

#include "base/common.h"
#include "server/hub/remove.h"
#include "server/routes/reply.h"
#include "server/slots/plan.h"

enum { MOST_REQUESTS = 64 }; // for each slot

static void add_count(cJSON *object, const char *name, uint64_t count) {
    cJSON_AddNumberToObject(object, name, (double)count);
}

static cJSON *describe_request(const RequestSummary *request) {
    cJSON *item = cJSON_CreateObject();
    add_count(item, "number", request->number + 1);
    cJSON_AddBoolToObject(item, "running", request->is_running);
    cJSON_AddNumberToObject(item, "seconds", clock_seconds() - request->submit_seconds);
    add_count(item, "prompt_tokens", request->prompt_count);
    add_count(item, "cached_tokens", request->cached_count);
    add_count(item, "read_tokens", request->computed_count);
    add_count(item, "generated_tokens", request->generated_count);
    return item;
}

static void describe_requests(const Slot *slot, const Caller *caller, cJSON *list) {
    if (!slot->model) return;
    // Room for all, since the caller's may come last, and for some that arrive meanwhile.
    EngineStats stats = slot_stats(slot);
    size_t capacity = stats.running_count + stats.waiting_count + MOST_REQUESTS;
    RequestSummary *requests = malloc(capacity * sizeof *requests);
    size_t count = requests ? engine_list_requests(slot->model->engine, requests, capacity) : 0;
    for (size_t i = 0, listed_count = 0; i < count && listed_count < MOST_REQUESTS; i++) {
        if (!caller_sees(caller, requests[i].caller)) continue;
        api_append(list, describe_request(&requests[i]));
        listed_count++;
    }
    free(requests);
}

static void describe_pages(const Slot *slot, cJSON *pages) {
    EngineStats stats = slot_stats(slot);
    size_t taken = stats.used_page_count + stats.cached_page_count;
    add_count(pages, "used", stats.used_page_count - stats.shared_page_count);
    add_count(pages, "shared", stats.shared_page_count);
    add_count(pages, "cached", stats.cached_page_count);
    add_count(pages, "free", slot->info.page_count - taken);
}

static void describe_state(const Slot *slot, cJSON *object) {
    cJSON_AddStringToObject(object, "status", slot_status(slot));
    cJSON_AddBoolToObject(object, "pinned", slot->policy.is_pinned);
    if (slot->state.phase == SLOT_ASLEEP)
        cJSON_AddNumberToObject(object, "level", slot->state.level);
    if (slot->state.error.kind) json_add_text(object, "error", text_of(slot->state.error.message));
    double left_seconds = slot_idle_deadline_seconds(&slot->state, &slot->policy) - clock_seconds();
    if (isfinite(left_seconds))
        cJSON_AddNumberToObject(object, "sleeps_in_seconds", MAX(0, left_seconds));
    uint64_t total_bytes = slot->job.meter.total_bytes, done_bytes = slot->job.meter.done_bytes;
    if (total_bytes && (slot->job.is_downloading || slot->state.phase == SLOT_WAKING)) {
        cJSON *progress = cJSON_AddObjectToObject(object, "progress");
        add_count(progress, "done_bytes", MIN(done_bytes, total_bytes));
        add_count(progress, "total_bytes", total_bytes);
    }
}

// A decoder whose own files name a pooling was trained to embed, even if it can still write.
static bool slot_is_for_chat(const Slot *slot) {
    bool is_embedder =
        slot->info.readout.kind && !strcasecmp(slot->entry->settings.pooling, "auto");
    bool lacks_template = slot->model && !slot->model->chat;
    return slot->info.generates && !is_embedder && !lacks_template;
}

static cJSON *describe_slot(const Slots *slots, const Slot *slot, const Caller *caller) {
    cJSON *object = cJSON_CreateObject(), *names = cJSON_AddArrayToObject(object, "names");
    const CatalogEntry *first = NULL;
    for (size_t i = 0; i < slots->catalog->entry_count; i++) {
        if (slots->entry_slots[i] != slot) continue;
        first = first ?: &slots->catalog->entries[i];
        api_append(names, json_create_text(text_of(slots->catalog->entries[i].name)));
    }
    if (first && hub_can_remove(first)) cJSON_AddTrueToObject(object, "removable");
    describe_state(slot, object);
    cJSON_AddBoolToObject(object, "hears", slot_hears(slot));
    if (slot->info.context_size || slot_hears(slot))
        cJSON_AddBoolToObject(object, "chats", slot_is_for_chat(slot));
    if (slot->info.context_size)
        plan_describe(&slot->info, cJSON_AddObjectToObject(object, "plan"));
    if (!slot_is_sleeping(slot)) describe_pages(slot, cJSON_AddObjectToObject(object, "pages"));
    describe_requests(slot, caller, cJSON_AddArrayToObject(object, "requests"));
    return object;
}

static void describe_totals(const Slots *slots, cJSON *totals) {
    EngineStats stats = slots_stats(slots);
    add_count(totals, "running", stats.running_count);
    add_count(totals, "waiting", stats.waiting_count);
    add_count(totals, "prompt_tokens", stats.prompt_token_count);
    add_count(totals, "cached_tokens", stats.cached_token_count);
    add_count(totals, "generated_tokens", stats.generated_token_count);
    add_count(totals, "first_tokens", histogram_count(&stats.first_token));
    cJSON_AddNumberToObject(totals, "first_token_seconds", stats.first_token.sum_seconds);
}

static void describe_tier(cJSON *tiers, const char *name, uint64_t bytes, uint64_t limit_bytes,
                          uint64_t hit_count) {
    cJSON *tier = cJSON_AddObjectToObject(tiers, name);
    add_count(tier, "bytes", bytes);
    add_count(tier, "limit_bytes", limit_bytes);
    add_count(tier, "hit_pages", hit_count);
}

void status_reply(Slots *slots, Exchange *exchange, const Caller *caller) {
    cJSON *status = cJSON_CreateObject();
    cJSON_AddNumberToObject(status, "created", (double)slots->created);
    cJSON_AddNumberToObject(status, "clock_seconds", clock_seconds());
    add_count(status, "page_tokens", PAGE_TOKENS);
    describe_totals(slots, cJSON_AddObjectToObject(status, "totals"));
    StoreStats store = store_stats(slots->home.store);
    cJSON *tiers = cJSON_AddObjectToObject(status, "tiers");
    describe_tier(tiers, "host", store.host_bytes, store.host_limit_bytes, store.host_hit_count);
    describe_tier(tiers, "disk", store.disk_bytes, store.disk_limit_bytes, store.disk_hit_count);
    cJSON *list = cJSON_AddArrayToObject(status, "slots");
    const Slot *slot;
    TAILQ_FOREACH (slot, &slots->list, link) {
        if (!slot->policy.is_retired) api_append(list, describe_slot(slots, slot, caller));
    }
    const char *name = exchange_query(exchange, "model");
    const CatalogEntry *entry = name ? catalog_match(slots->catalog, text_of(name)) : NULL;
    if (entry) json_add_text(status, "model", text_of(entry->name));
    exchange_skip_log(exchange);
    reply_json(exchange, status);
}
