#include "server/routes/listings.h"

#include "engine/text/chat_format.h"
#include "server/api/llama.h"
#include "server/api/openai.h"
#include "server/routes/reply.h"
#include "server/slots/plan.h"

const CatalogEntry *listings_find(const Slots *slots, Exchange *exchange, const Dialect *dialect,
                                  const char *name) {
    Error cause;
    const CatalogEntry *entry = catalog_find(slots->catalog, text_of(name ? name : ""), &cause);
    if (entry) return entry;
    ApiError error;
    api_error_from(&error, &cause, "model");
    reply_error(exchange, dialect, &error);
    return NULL;
}

// ---- /models ----

static bool takes_pictures(const Slot *slot) {
    return slot->model && engine_tower(slot->model->engine);
}

// All names that one --alias has given the model.
static void describe_aliases(const Catalog *catalog, const CatalogEntry *entry, cJSON *aliases) {
    const char *first_name = entry->first_name ?: entry->name;
    api_append(aliases, json_create_text(text_of(first_name)));
    for (size_t i = catalog->model_count; i < catalog->entry_count; i++) {
        const CatalogEntry *other = &catalog->entries[i];
        if (other->first_name && !strcmp(other->first_name, first_name))
            api_append(aliases, json_create_text(text_of(other->name)));
    }
}

static cJSON *describe_model(const Slots *slots, const CatalogEntry *entry) {
    const Slot *slot = slots_slot_of(slots, entry);
    cJSON *model =
        openai_model(entry->name, slots->created, slot->info.context_size ? &slot->info : NULL);
    if (entry->parent) json_add_text(model, "parent", text_of(entry->parent));
    describe_aliases(slots->catalog, entry, cJSON_AddArrayToObject(model, "aliases"));
    cJSON *status = cJSON_AddObjectToObject(model, "status");
    cJSON_AddStringToObject(status, "value", slot_status(slot));
    if (slot->state.phase == SLOT_ASLEEP)
        cJSON_AddNumberToObject(status, "level", slot->state.level);
    if (slot->state.error.kind) {
        cJSON_AddTrueToObject(status, "failed");
        json_add_text(status, "error", text_of(slot->state.error.message));
    }
    return model;
}

// llama-server's clients look here for whether they may send pictures.
static cJSON *describe_capabilities(const Slots *slots, const CatalogEntry *entry) {
    const Slot *slot = slots_slot_of(slots, entry);
    cJSON *model = cJSON_CreateObject();
    json_add_text(model, "name", text_of(entry->name));
    json_add_text(model, "model", text_of(entry->name));
    cJSON *capabilities = cJSON_AddArrayToObject(model, "capabilities");
    if (slot->info.generates) api_append(capabilities, cJSON_CreateString("completion"));
    if (slot_hears(slot)) api_append(capabilities, cJSON_CreateString("transcription"));
    if (takes_pictures(slot)) api_append(capabilities, cJSON_CreateString("multimodal"));
    return model;
}

void listings_reply_models(Slots *slots, Exchange *exchange) {
    cJSON *list = cJSON_CreateObject();
    cJSON_AddStringToObject(list, "object", "list");
    cJSON *data = cJSON_AddArrayToObject(list, "data");
    cJSON *models = cJSON_AddArrayToObject(list, "models");
    for (size_t i = 0; i < slots->catalog->entry_count; i++) {
        api_append(data, describe_model(slots, &slots->catalog->entries[i]));
        api_append(models, describe_capabilities(slots, &slots->catalog->entries[i]));
    }
    reply_json(exchange, list);
}

void listings_reply_model(Slots *slots, Exchange *exchange) {
    const char *name = exchange_request(exchange)->path + strlen("/v1/models/");
    if (!*name) {
        listings_reply_models(slots, exchange);
        return;
    }
    const CatalogEntry *entry = listings_find(slots, exchange, &OPENAI_CHAT, name);
    if (entry) reply_json(exchange, describe_model(slots, entry));
}

// ---- /is_sleeping ----

static bool all_are_sleeping(const Slots *slots) {
    bool is_sleeping = true;
    const Slot *slot;
    TAILQ_FOREACH (slot, &slots->list, link) is_sleeping &= slot_is_sleeping(slot);
    return is_sleeping;
}

void listings_reply_is_sleeping(Slots *slots, Exchange *exchange) {
    const char *name = exchange_query(exchange, "model");
    const CatalogEntry *entry = name ? listings_find(slots, exchange, &OPENAI_CHAT, name) : NULL;
    if (name && !entry) return;
    bool is_sleeping =
        entry ? slot_is_sleeping(slots_slot_of(slots, entry)) : all_are_sleeping(slots);
    cJSON *reply = cJSON_CreateObject();
    cJSON_AddBoolToObject(reply, "is_sleeping", is_sleeping);
    reply_json(exchange, reply);
}

// ---- /props ----

static void describe_defaults(const Defaults *defaults, cJSON *params) {
    const Request *request = &defaults->request;
    llama_add_settings(params, request);
    cJSON_AddNumberToObject(params, "seed", defaults->has_seed ? (double)request->seed : -1);
}

// pagoda itself makes up for what a template lacks. These tell what the template knows.
static void describe_template(const ChatTraits *traits, cJSON *object) {
    cJSON_AddBoolToObject(object, "supports_system_role", traits->shows_system);
    cJSON_AddBoolToObject(object, "supports_tools", traits->shows_tools);
    cJSON_AddBoolToObject(object, "supports_tool_calls", traits->shows_calls);
    cJSON_AddBoolToObject(object, "supports_parallel_tool_calls", traits->shows_parallel_calls);
    cJSON_AddBoolToObject(object, "supports_object_arguments",
                          traits->shows_calls && !traits->wants_argument_text);
    cJSON_AddBoolToObject(object, "supports_preserve_reasoning",
                          traits->reasoning_key || traits->wants_thinking_part);
}

static void describe_open_model(const CatalogEntry *entry, const OpenModel *model, cJSON *reply) {
    const EngineInfo *info = engine_info(model->engine);
    const Tokenizer *tokenizer = model->tokenizer;
    Defaults defaults = defaults_choose(entry, &model->model_defaults);
    cJSON *generation = cJSON_AddObjectToObject(reply, "default_generation_settings");
    cJSON_AddNumberToObject(generation, "n_ctx", info->context_size);
    describe_defaults(&defaults, cJSON_AddObjectToObject(generation, "params"));
    cJSON_AddNumberToObject(reply, "total_slots", info->parallel);
    json_add_text(reply, "chat_template",
                  model->chat ? chat_template_source(model->chat) : TEXT(""));
    if (model->chat) {
        json_add(reply, TEXT("chat_format"), chat_format_describe(model->chat));
        describe_template(chat_template_traits(model->chat),
                          cJSON_AddObjectToObject(reply, "chat_template_caps"));
    }
    cJSON_AddStringToObject(reply, "model_ftype", info->format);
    json_add_text(reply, "bos_token", tokenizer_piece(tokenizer, tokenizer_bos(tokenizer)));
    json_add_text(reply, "eos_token", tokenizer_piece(tokenizer, tokenizer_eos(tokenizer)));
    cJSON_AddStringToObject(reply, "media_marker", LLAMA_MEDIA_MARKER);
    cJSON *modalities = cJSON_AddObjectToObject(reply, "modalities");
    cJSON_AddBoolToObject(modalities, "vision", engine_tower(model->engine) != NULL);
    cJSON_AddFalseToObject(modalities, "audio");
    cJSON_AddFalseToObject(modalities, "video");
    plan_describe(info, cJSON_AddObjectToObject(reply, "plan"));
}

// What all replies have.
static cJSON *create_properties(const Settings *server) {
    cJSON *reply = cJSON_CreateObject();
    cJSON_AddStringToObject(reply, "build_info", OPENAI_BUILD_NAME);
    cJSON_AddBoolToObject(reply, "endpoint_slots", !server->no_slots);
    cJSON_AddTrueToObject(reply, "endpoint_metrics");
    cJSON_AddFalseToObject(reply, "endpoint_props"); // which would take a POST
    cJSON_AddBoolToObject(reply, "ui", !server->no_ui);
    return reply;
}

// With several models and none named, it describes the server.
static cJSON *describe_server(const Slots *slots) {
    cJSON *reply = create_properties(&slots->catalog->settings);
    cJSON_AddStringToObject(reply, "role", "router");
    cJSON_AddNumberToObject(reply, "max_instances", slots->catalog->settings.models_max);
    cJSON_AddBoolToObject(reply, "models_autoload", !slots->catalog->settings.no_autoload);
    cJSON_AddBoolToObject(reply, "is_sleeping", all_are_sleeping(slots));
    return reply;
}

void listings_reply_properties(Slots *slots, Exchange *exchange) {
    const char *name = exchange_query(exchange, "model");
    if (!name && !slots->catalog->has_default) {
        reply_json(exchange, describe_server(slots));
        return;
    }
    const CatalogEntry *entry = listings_find(slots, exchange, &OPENAI_CHAT, name);
    if (!entry) return;
    const Slot *slot = slots_slot_of(slots, entry);
    const Settings *settings = &entry->settings;
    cJSON *reply = create_properties(&slots->catalog->settings);
    json_add_text(reply, "model_alias", text_of(entry->name));
    json_add_text(reply, "model_path",
                  text_of(settings->model ? settings->model : settings->hf_repo));
    if (slot->model) describe_open_model(entry, slot->model, reply);
    cJSON_AddBoolToObject(reply, "is_sleeping", slot_is_sleeping(slot));
    reply_json(exchange, reply);
}
