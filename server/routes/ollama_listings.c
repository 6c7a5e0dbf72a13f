#include "server/routes/ollama_listings.h"

#include <math.h>
#include <nettle/base16.h>
#include <nettle/sha2.h>
#include <stdio.h>

#include "base/common.h"
#include "base/version.h"
#include "config/quant_label.h"
#include "server/api/ollama.h"
#include "server/routes/reply.h"

// Clients choose features by this number, so it is that of the API, and not pagoda's own.
#define OLLAMA_API_VERSION "0.24.0"

static const double FOREVER_SECONDS = 100 * 365.25 * 24 * 3600;

void ollama_reply_version(Slots *slots, Exchange *exchange) {
    (void)slots;
    cJSON *reply = cJSON_CreateObject();
    cJSON_AddStringToObject(reply, "version", OLLAMA_API_VERSION);
    cJSON_AddStringToObject(reply, "pagoda", PAGODA_VERSION);
    reply_json(exchange, reply);
}

// ---- What all listings have ----

// Ollama's store says these in a model's config. Of others they are known once they were opened.
static void add_detail(cJSON *details, const char *key, const Json *stated, Text found) {
    json_add_text(details, key, json_text(stated).size ? json_text(stated) : found);
}

// `info` is all zero for a model that was never opened.
static void add_details(cJSON *model, const CatalogEntry *entry, const EngineInfo *info) {
    const Json *config = entry->config, *family = json_get(config, "model_family");
    Text path = text_of(entry->path ?: ""), architecture = text_of(info->architecture ?: "");
    bool is_gguf = entry->digest || text_ends_with(path, TEXT(".gguf"));
    Text quant = is_gguf ? quant_label(text_of(entry->name)) : TEXT("");
    double count = (double)info->parameter_count;
    char size[32] = "";
    if (count)
        snprintf(size, sizeof size, count >= 1e9 ? "%.1fB" : "%.2fM",
                 count / (count >= 1e9 ? 1e9 : 1e6));
    cJSON *details = cJSON_AddObjectToObject(model, "details");
    json_add_text(details, "parent_model", text_of(entry->parent ?: ""));
    const char *other = text_ends_with(path, TEXT(".bin")) ? "ggml" : "safetensors";
    cJSON_AddStringToObject(details, "format", is_gguf ? "gguf" : path.size ? other : "");
    add_detail(details, "family", family, architecture);
    cJSON *families = cJSON_AddArrayToObject(details, "families");
    if (json_text(family).size) architecture = json_text(family);
    if (architecture.size) api_append(families, json_create_text(architecture));
    add_detail(details, "parameter_size", json_get(config, "model_type"), text_of(size));
    add_detail(details, "quantization_level", json_get(config, "file_type"),
               quant.size ? quant : text_of(info->format ?: ""));
}

// A model without a manifest gets one that changes when its files do.
static void add_digest(cJSON *model, const CatalogEntry *entry) {
    const char *source = entry->path ?: entry->name;
    struct sha256_ctx hash;
    uint8_t bytes[SHA256_DIGEST_SIZE];
    char digest[BASE16_ENCODE_LENGTH(SHA256_DIGEST_SIZE) + 1] = "";
    sha256_init(&hash);
    sha256_update(&hash, strlen(source), (const uint8_t *)source);
    sha256_update(&hash, sizeof entry->size_bytes, (const uint8_t *)&entry->size_bytes);
    sha256_update(&hash, sizeof entry->modified, (const uint8_t *)&entry->modified);
    sha256_digest(&hash, sizeof bytes, bytes);
    base16_encode_update(digest, sizeof bytes, bytes);
    cJSON_AddStringToObject(model, "digest", entry->digest ?: digest);
}

// Clients add the default tag to a name that has none, and then look for it in the list.
static cJSON *describe_entry(const Slots *slots, const CatalogEntry *entry) {
    char name[CATALOG_MAX_NAME_BYTES + sizeof ":latest"];
    snprintf(name, sizeof name, "%s%s", entry->name, strchr(entry->name, ':') ? "" : ":latest");
    cJSON *model = cJSON_CreateObject();
    json_add_text(model, "name", text_of(name));
    json_add_text(model, "model", text_of(name));
    add_digest(model, entry);
    add_details(model, entry, &slots_slot_of(slots, entry)->info);
    return model;
}

// ---- /api/tags ----

void ollama_reply_tags(Slots *slots, Exchange *exchange) {
    cJSON *reply = cJSON_CreateObject(), *models = cJSON_AddArrayToObject(reply, "models");
    for (size_t i = 0; i < slots->catalog->entry_count; i++) {
        const CatalogEntry *entry = &slots->catalog->entries[i];
        cJSON *model = describe_entry(slots, entry);
        ollama_add_time(model, "modified_at", entry->modified ?: slots->created);
        cJSON_AddNumberToObject(model, "size", (double)entry->size_bytes);
        api_append(models, model);
    }
    reply_json(exchange, reply);
}

// ---- /api/ps ----

// One that is in use has all of its idle time ahead.
static double seconds_until_sleep(const Slot *slot) {
    SlotState idle = slot->state;
    if (idle.user_count || idle.phase != SLOT_AWAKE) idle.used_seconds = clock_seconds();
    idle.phase = SLOT_AWAKE, idle.user_count = 0, idle.wanted_seconds = 0;
    return fmin(slot_idle_deadline_seconds(&idle, &slot->policy) - clock_seconds(),
                FOREVER_SECONDS);
}

void ollama_reply_running(Slots *slots, Exchange *exchange) {
    cJSON *reply = cJSON_CreateObject(), *models = cJSON_AddArrayToObject(reply, "models");
    for (size_t i = 0; i < slots->catalog->model_count; i++) {
        const CatalogEntry *entry = &slots->catalog->entries[i];
        const Slot *slot = slots_slot_of(slots, entry);
        if (slot->state.phase != SLOT_AWAKE && slot->state.phase != SLOT_WAKING) continue;
        uint64_t bytes = engine_awake_bytes(&slot->info, -1);
        cJSON *model = describe_entry(slots, entry);
        cJSON_AddNumberToObject(model, "size", (double)bytes);
        cJSON_AddNumberToObject(model, "size_vram",
                                (double)(bytes - engine_awake_bytes(&slot->info, PLACE_HOST)));
        ollama_add_time(model, "expires_at", time(NULL) + (time_t)ceil(seconds_until_sleep(slot)));
        cJSON_AddNumberToObject(model, "context_length", slot->info.context_size);
        api_append(models, model);
    }
    reply_json(exchange, reply);
}

// ---- /api/show ----

// Any model can be asked for calls in the generic format, but only one whose template shows tools
// has learned them.
static void add_capabilities(cJSON *reply, const OpenModel *model) {
    const EngineInfo *info = engine_info(model->engine);
    const ChatTraits *traits = model->chat ? chat_template_traits(model->chat) : &(ChatTraits){0};
    const struct {
        const char *name;
        bool is_had;
    } capabilities[] = {
        {"completion", info->generates},
        {"transcription", engine_speech(model->engine)},
        {"tools", info->generates && traits->shows_tools},
        {"insert", info->generates && tokenizer_infill(model->tokenizer)},
        {"vision", engine_tower(model->engine)},
        {"embedding", !info->generates && info->readout.kind == READOUT_EMBEDDING},
        {"thinking", info->generates && traits->format.thinking.open.size &&
                         (traits->expects_thinking || traits->thinking_switch)},
    };
    cJSON *list = cJSON_AddArrayToObject(reply, "capabilities");
    for (size_t i = 0; i < COUNT_OF(capabilities); i++) {
        if (capabilities[i].is_had) api_append(list, cJSON_CreateString(capabilities[i].name));
    }
}

// The context is the one that is served, since clients fit their prompts to it.
static void add_model_info(cJSON *reply, const EngineInfo *info) {
    // A ranker's readout is a score, and that of a model for speech is its attention to the sound.
    bool reads_vectors = info->readout.kind ? info->readout.kind != READOUT_SCORE : info->generates;
    const struct {
        const char *key;
        int value;
    } sizes[] = {{"context_length", info->context_size},
                 {"block_count", info->layer_count},
                 {"vocab_size", info->vocabulary_size},
                 {"embedding_length", reads_vectors ? info->readout.width : 0}};
    cJSON *members = cJSON_AddObjectToObject(reply, "model_info");
    cJSON_AddStringToObject(members, "general.architecture", info->architecture);
    cJSON_AddNumberToObject(members, "general.parameter_count", (double)info->parameter_count);
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        char key[96];
        snprintf(key, sizeof key, "%s.%s", info->architecture, sizes[i].key);
        if (sizes[i].value) cJSON_AddNumberToObject(members, key, sizes[i].value);
    }
}

static void add_buffer(cJSON *reply, const char *key, Buffer *text, Buffer *out) {
    if (text->size) json_add_text(reply, key, buffer_text(text));
    out->failed |= text->failed;
    buffer_free(text);
}

// Continue offers to fill in code only if the template mentions Go's field for it.
static void write_template(const CatalogEntry *entry, const OpenModel *model, Buffer *text) {
    Text source = entry->go_template.size ? entry->go_template
                  : model->chat           ? chat_template_source(model->chat)
                                          : TEXT("");
    buffer_append_text(text, source);
    if (!entry->go_template.size && tokenizer_infill(model->tokenizer))
        buffer_printf(text, "{# This model takes a .Suffix #}");
}

// A line for each, and for each item of a list.
static void write_parameters(const Json *parameters, const char *prefix, Buffer *text) {
    for (size_t i = 0; parameters && i < parameters->count; i++) {
        const Json *member = &parameters->items[i];
        bool is_list = member->kind == JSON_ARRAY;
        for (size_t k = 0; k < (is_list ? member->count : 1); k++) {
            buffer_printf(text, "%s%s%-*s ", text->size ? "\n" : "", prefix, *prefix ? 0 : 30,
                          member->key.data);
            turn_append_json(text, is_list ? &member->items[k] : member);
        }
    }
}

static void add_messages(cJSON *reply, const Json *messages) {
    cJSON *list = cJSON_AddArrayToObject(reply, "messages");
    for (size_t i = 0; i < messages->count; i++) {
        cJSON *message = cJSON_CreateObject();
        json_add_text(message, "role", json_text(json_get(&messages->items[i], "role")));
        json_add_text(message, "content", json_text(json_get(&messages->items[i], "content")));
        api_append(list, message);
    }
}

static void show_prepare(Call *call, const Json *body, Arena *scratch) {
    (void)body, (void)scratch;
    const CatalogEntry *entry = call->entry;
    const EngineInfo *info = engine_info(call->model->engine);
    cJSON *reply = cJSON_CreateObject();
    Buffer text = {0};
    buffer_printf(&text, "FROM %s", entry->name);
    write_parameters(entry->parameters, "PARAMETER ", &text);
    add_buffer(reply, "modelfile", &text, &call->output);
    write_parameters(entry->parameters, "", &text);
    add_buffer(reply, "parameters", &text, &call->output);
    write_template(entry, call->model, &text);
    add_buffer(reply, "template", &text, &call->output);
    if (entry->system.size) json_add_text(reply, "system", entry->system);
    if (entry->messages) add_messages(reply, entry->messages);
    if (entry->license.size) json_add_text(reply, "license", entry->license);
    if (entry->modified) ollama_add_time(reply, "modified_at", entry->modified);
    add_details(reply, entry, info);
    add_model_info(reply, info);
    add_capabilities(reply, call->model);
    json_print(reply, &call->output);
}

const CallKind OLLAMA_SHOW_CALL = {show_prepare, .model_alias = "name"};
