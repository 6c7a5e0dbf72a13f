#include "server/routes/llama_adapters.h"

#include <math.h>

#include "config/adapter_list.h"
#include "server/api/fields.h"
#include "server/api/llama.h"
#include "server/routes/controls.h"
#include "server/routes/listings.h"
#include "server/routes/reply.h"

enum { MAX_BODY_BYTES = 64 << 10 }; // it is parsed on the loop

// Here an adapter is counted from 1, as the engine does, and 0 is none. Clients count from 0.

// The scale that an adapter's weights were multiplied by as they were loaded; NAN if there is none
// with this id.
static double loaded_scale(const CatalogEntry *entry, int id) {
    for (Text rest = text_of(entry->settings.adapters ?: ""); rest.size; id--) {
        double scale = adapter_list_take(&rest).scale;
        if (!id) return scale != 0 ? scale : 1;
    }
    return NAN;
}

// An adapter's own name always means that adapter.
static int usual_adapter(const Slot *slot, const CatalogEntry *entry) {
    return slot->has_chosen_adapter && !entry->parent ? slot->chosen_adapter : entry->adapter;
}

// The one adapter that the list under "lora" turns on. Those that it leaves out are off.
static int read_scales(const Fields *body, const CatalogEntry *entry) {
    const Json *list = fields_get(body, "lora", JSON_ARRAY);
    int adapter = 0;
    if (list && list->count > MAX_ADAPTERS)
        fields_refuse(body, "lora", "invalid_value", "may hold at most %d items", MAX_ADAPTERS);
    for (size_t i = 0; list && i < list->count && fields_ok(body); i++) {
        Fields item = fields_item(body, list, i);
        fields_require(&item, "id", JSON_NUMBER);
        int id = fields_limit(&item, "id", 0, 0);
        double scale = fields_number(&item, "scale", -INFINITY, INFINITY, 0);
        double loaded = loaded_scale(entry, id);
        if (isnan(loaded)) {
            fields_refuse(&item, "id", "invalid_value", "is not among those of /lora-adapters");
        } else if (scale != 0 && (float)scale != (float)loaded) {
            fields_refuse(&item, "scale", "unsupported_value",
                          "must be 0, or %g, with which the adapter was loaded; see --lora-scaled",
                          loaded);
        } else if (scale != 0 && adapter && adapter != id + 1) {
            fields_refuse(&item, "scale", "unsupported_value",
                          "turns on a second adapter, and a request can have only one");
        } else if (scale != 0) {
            adapter = id + 1;
        }
    }
    return adapter;
}

bool llama_adapters_choose(Call *call, const Json *body) {
    const Fields fields = {body, &call->error};
    const Json *given = json_get(body, "lora");
    // Clients send an empty one by habit.
    bool is_given = given && (given->count || given->text.size || given->boolean);
    call->adapter =
        is_given ? read_scales(&fields, call->entry) : usual_adapter(call->slot, call->entry);
    return fields_ok(&fields);
}

void llama_adapters_list(Slots *slots, Exchange *exchange) {
    const CatalogEntry *entry =
        listings_find(slots, exchange, &LLAMA_COMPLETION, exchange_query(exchange, "model"));
    if (!entry) return;
    int usual = usual_adapter(slots_slot_of(slots, entry), entry), id = 0;
    cJSON *list = cJSON_CreateArray();
    for (Text rest = text_of(entry->settings.adapters ?: ""); rest.size; id++) {
        cJSON *item = cJSON_CreateObject();
        cJSON_AddNumberToObject(item, "id", id);
        json_add_text(item, "path", adapter_list_take(&rest).path);
        cJSON_AddNumberToObject(item, "scale", usual == id + 1 ? loaded_scale(entry, id) : 0);
        api_append(list, item);
    }
    reply_json(exchange, list);
}

// The body is what a request has in `lora`.
static int read_body(Exchange *exchange, const CatalogEntry *entry, ApiError *error) {
    if (!controls_check_body_size(exchange, MAX_BODY_BYTES, error)) return 0;
    Arena arena = {0};
    Error cause;
    Json object = {JSON_OBJECT};
    const Json *list = json_parse(&arena, buffer_text(&exchange_request(exchange)->body), &cause);
    if (!list) api_error_from(error, &cause, "");
    int adapter = list && api_set_member(&arena, &object, "lora", *list, error)
                      ? read_scales(&(Fields){&object, error}, entry)
                      : 0;
    arena_free(&arena);
    return adapter;
}

void llama_adapters_set(Slots *slots, Exchange *exchange) {
    const CatalogEntry *entry =
        listings_find(slots, exchange, &LLAMA_COMPLETION, exchange_query(exchange, "model"));
    if (!entry) return;
    ApiError error = {0};
    int adapter = read_body(exchange, entry, &error);
    if (error.status) {
        reply_error(exchange, &LLAMA_COMPLETION, &error);
        return;
    }
    Slot *slot = slots_slot_of(slots, entry);
    slot->chosen_adapter = adapter;
    slot->has_chosen_adapter = true;
    reply_success(exchange);
}
