#include "server/routes/replay.h"

#include <inttypes.h>
#include <stdio.h>
#include <xxhash.h>

#include "engine/requests/sampling_fields.h"

// Of what the tokens spell, so that another tokenizer is noticed. 0 if one is not the model's.
static int64_t hash_prompt(const Answer *answer, const Buffer *prompt) {
    const Reply *reply = &answer->reply;
    uint64_t hash = 0;
    for (size_t i = 0; i < BUFFER_COUNT(prompt, int32_t); i++) {
        int32_t token = BUFFER_ITEMS(prompt, int32_t)[i];
        if (token < 0 || token >= reply->query->vocabulary_size) return 0;
        Text piece = tokenizer_piece(reply->tokenizer, token);
        hash = XXH3_64bits_withSeed(piece.data, piece.size, hash);
    }
    return (int64_t)(hash | 1);
}

static void describe_breakers(const Dry *dry, Buffer *choices) {
    if (!dry->has_breakers) return;
    cJSON *breakers = cJSON_CreateArray();
    for (size_t i = 0; i < dry->breaker_count; i++)
        api_append(breakers, json_create_text(dry->breakers[i]));
    buffer_append_text(choices, TEXT(",\"dry_sequence_breakers\":"));
    json_print(breakers, choices);
}

bool replay_describe(Call *call, const Answer *answer, const Buffer *prompt) {
    const Request *request = &answer->reply.query->request;
    Buffer choices = {0};
    buffer_printf(&choices,
                  "{\"created_at\":%" PRId64 ",\"call_id_seed\":%" PRId64 ",\"seed\":%" PRId64
                  ",\"prompt_hash\":%" PRId64 ",\"max_tokens\":%d,\"ignore_eos\":%d",
                  answer->reply.created, (int64_t)answer->id_state, (int64_t)request->seed,
                  hash_prompt(answer, prompt), request->max_tokens, request->ignore_eos);
    for (const SamplingField *field = SAMPLING_FIELDS;
         field < SAMPLING_FIELDS + SAMPLING_FIELD_COUNT; field++)
        buffer_printf(&choices, ",\"%s\":%.17g", field->name, sampling_field_get(field, request));
    describe_breakers(&request->dry, &choices);
    buffer_printf(&choices, ",\"samplers\":\"%s\"}", sampler_order_letters(&request->samplers));

    Arena *arena = &call->recording.arena;
    ArchiveReplay *replay = &call->recording.replay;
    *replay =
        (ArchiveReplay){buffer_text(&call->body), buffer_text(&choices), buffer_text(prompt), -1};
    bool ok = !choices.failed && arena_keep(arena, &replay->body) &&
              arena_keep(arena, &replay->choices) && arena_keep(arena, &replay->prompt);
    buffer_free(&choices);
    return ok || api_error_memory(&call->error);
}

static int64_t get_integer(const Json *choices, const char *key) {
    int64_t value = 0;
    json_integer(json_get(choices, key), &value);
    return value;
}

static void restore_choices(const Json *choices, Answer *answer, Request *request) {
    answer->reply.created = get_integer(choices, "created_at");
    answer->id_state = (uint64_t)get_integer(choices, "call_id_seed");
    request->seed = (uint64_t)get_integer(choices, "seed");
    request->max_tokens = (int)get_integer(choices, "max_tokens");
    request->ignore_eos = get_integer(choices, "ignore_eos");
    for (const SamplingField *field = SAMPLING_FIELDS;
         field < SAMPLING_FIELDS + SAMPLING_FIELD_COUNT; field++) {
        const Json *value = json_get(choices, field->name);
        sampling_field_set(field, request, value ? value->number : field->neutral);
    }
    // A response that was stored without an order had the default one.
    const Json *letters = json_get(choices, "samplers");
    request->samplers = (SamplerOrder){0};
    if (letters) sampler_order_parse(&request->samplers, json_text(letters));
}

static bool restore_breakers(Call *call, const Json *noted, Dry *dry) {
    dry->has_breakers = noted;
    dry->breaker_count = noted ? noted->count : 0;
    Text *breakers = ARENA_NEW(&call->arena, Text, dry->breaker_count);
    if (!breakers) return api_error_memory(&call->error);
    for (size_t i = 0; i < dry->breaker_count; i++) breakers[i] = json_text(&noted->items[i]);
    dry->breakers = breakers;
    return true;
}

static bool refuse_replay(Call *call, const char *reason) {
    return api_error_set(&call->error, STATUS_SERVER_ERROR, "replay_differs",
                         "the response cannot go on after a restart: %s", reason);
}

// The places of pictures are those in the prompt that was just made, so that has to be the old one.
static bool restore_prompt(Call *call, Answer *answer, Buffer *prompt, int64_t hash) {
    Text old = call->recording.replay.prompt;
    if (answer->reply.query->request.picture_count && !text_equal(old, buffer_text(prompt)))
        return refuse_replay(call, "its prompt has pictures, and came out differently");
    buffer_truncate(prompt, 0);
    buffer_append_text(prompt, old);
    if (prompt->failed) return api_error_memory(&call->error);
    answer->strands->prompt = BUFFER_ITEMS(prompt, int32_t);
    answer->strands->prompt_size = answer->reply.usage.prompt_count = BUFFER_COUNT(prompt, int32_t);
    return hash_prompt(answer, prompt) == hash ||
           refuse_replay(call, "the model's tokenizer has changed");
}

bool replay_restore(Call *call, Answer *answer, Query *query, Buffer *prompt) {
    Recording *recording = &call->recording;
    Error cause;
    const Json *choices = json_parse(&call->arena, recording->replay.choices, &cause);
    if (!choices) return refuse_replay(call, cause.message);
    snprintf(answer->reply.id, sizeof answer->reply.id, "%s", recording->resumed_id);
    restore_choices(choices, answer, &query->request);
    return restore_breakers(call, json_get(choices, "dry_sequence_breakers"),
                            &query->request.dry) &&
           restore_prompt(call, answer, prompt, get_integer(choices, "prompt_hash"));
}
