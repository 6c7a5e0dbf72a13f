#include <inttypes.h>
#include <stdio.h>

#include "base/common.h"
#include "server/api/llama.h"
#include "server/api/openai.h"

// ---- Errors ----

static const char *error_type(const ApiError *error) {
    switch (error->status) {
    case STATUS_UNAUTHORIZED: return "authentication_error";
    case STATUS_FORBIDDEN: return "permission_error";
    case STATUS_NOT_FOUND: return "not_found_error";
    case STATUS_SERVER_ERROR: return "server_error";
    case STATUS_NOT_IMPLEMENTED: return "not_supported_error";
    case STATUS_BUSY:
    case STATUS_UNAVAILABLE: return "unavailable_error";
    default: return "invalid_request_error";
    }
}

// Clients know a prompt that is too long by its type, or by these words.
static cJSON *create_error(const ApiError *error) {
    bool is_too_long = !strcmp(error->code, "context_length_exceeded");
    Error cause = error->cause;
    if (is_too_long) error_prefix(&cause, "the request exceeds the available context size");
    cJSON *tree = cJSON_CreateObject(), *body = cJSON_AddObjectToObject(tree, "error");
    cJSON_AddNumberToObject(body, "code", error->status);
    json_add_text(body, "message", text_of(cause.message));
    cJSON_AddStringToObject(body, "type",
                            is_too_long ? "exceed_context_size_error" : error_type(error));
    if (*error->param) json_add_text(body, "param", text_of(error->param));
    openai_add_error_counts(body, error);
    return tree;
}

static void write_error(const ApiError *error, Buffer *out) {
    json_print(create_error(error), out);
}

// ---- Settings ----

void llama_add_settings(cJSON *object, const Request *request) {
    // Clients fill their forms from these, so samplers that pagoda lacks are shown as off.
    static const struct {
        const char *name;
        float value;
    } OFF[] = {
        {"mirostat", 0}, {"dynatemp_range", 0}, {"adaptive_target", -1}, {"adaptive_decay", 0.9f}};
    for (int i = 0; i < SAMPLING_FIELD_COUNT; i++) {
        const SamplingField *field = &SAMPLING_FIELDS[i];
        double value = sampling_field_get(field, request);
        if (field->type == SAMPLING_REAL) {
            api_add_float(object, field->name, (float)value);
        } else {
            cJSON_AddNumberToObject(object, field->name, value);
        }
    }
    for (size_t i = 0; i < COUNT_OF(OFF); i++) api_add_float(object, OFF[i].name, OFF[i].value);
    cJSON *samplers = cJSON_AddArrayToObject(object, "samplers");
    for (const char *letter = sampler_order_letters(&request->samplers); *letter; letter++)
        api_append(samplers, cJSON_CreateString(sampler_name((Sampler)*letter)));
    cJSON_AddNumberToObject(object, "n_predict", request->max_tokens);
    cJSON_AddNumberToObject(object, "max_tokens", request->max_tokens);
    cJSON_AddBoolToObject(object, "ignore_eos", request->ignore_eos);
    cJSON_AddNumberToObject(object, "n_probs", request->sampling.top_count);
}

static cJSON *create_settings(const Query *query) {
    const Request *request = &query->request;
    cJSON *settings = cJSON_CreateObject();
    char seed[24]; // a double would round it
    snprintf(seed, sizeof seed, "%" PRIu64, request->seed);
    cJSON_AddRawToObject(settings, "seed", seed);
    cJSON_AddNumberToObject(settings, "n_ctx", query->context_size);
    cJSON_AddBoolToObject(settings, "stream", query->stream);
    llama_add_settings(settings, request);
    cJSON *stops = cJSON_AddArrayToObject(settings, "stop");
    for (size_t i = 0; i < request->stop_count; i++)
        api_append(stops, json_create_text(request->stops[i]));
    cJSON *biases = cJSON_AddArrayToObject(settings, "logit_bias");
    for (size_t i = 0; i < request->bias_count; i++) {
        cJSON *entry = cJSON_CreateObject();
        cJSON_AddNumberToObject(entry, "token", request->biases[i].token);
        cJSON_AddNumberToObject(entry, "bias", request->biases[i].bias); // a ban prints as null
        api_append(biases, entry);
    }
    return settings;
}

// ---- Results ----

// The same reply, with the counts that one of its choices is to show.
static Reply narrow_reply(const Reply *reply, size_t index) {
    Reply own = *reply;
    if (reply->query->sums_counts) return own;
    own.usage = reply->choices[index].usage;
    own.choice_count = 1;
    return own;
}

// Of an event's text and tokens.
static cJSON *create_piece(const Reply *own, const Event *event, bool is_last) {
    cJSON *tree = cJSON_CreateObject();
    cJSON_AddNumberToObject(tree, "index", (double)event->choice);
    json_add_text(tree, "content", event->text);
    json_add(tree, TEXT("tokens"), openai_create_token_ids(event->token_ids));
    cJSON_AddBoolToObject(tree, "stop", is_last);
    cJSON_AddNumberToObject(tree, "id_slot", own->query->slot_id);
    cJSON_AddNumberToObject(tree, "tokens_evaluated", (double)own->usage.prompt_count);
    if (event->token_count)
        json_add(tree, TEXT("completion_probabilities"), openai_create_scored_tokens(own, event));
    return tree;
}

static void add_timings(cJSON *tree, const Reply *own) {
    const Usage *usage = &own->usage;
    openai_add_timings(tree, own);
    cJSON *timings = cJSON_GetObjectItemCaseSensitive(tree, "timings");
    // Each answer's first token comes out of the prompt's time.
    double read_count = (double)(usage->prompt_count - usage->cached_count),
           later_count = (double)usage->generated_count - (double)own->choice_count;
    cJSON_AddNumberToObject(timings, "prompt_per_token_ms",
                            usage->prompt_seconds * 1e3 / MAX(read_count, 1));
    cJSON_AddNumberToObject(timings, "predicted_per_token_ms",
                            usage->generation_seconds * 1e3 / MAX(later_count, 1));
}

// The member that a path such as "timings/prompt_n" leads to, or NULL.
static const cJSON *find_member(const cJSON *tree, Text path) {
    do {
        if (!cJSON_IsObject(tree)) return NULL; // an array's items have no names
        Text key = text_take_until(&path, '/');
        for (tree = tree->child; tree && !text_is(key, tree->string);) tree = tree->next;
    } while (tree && path.size);
    return tree;
}

// Each member that `paths` names, under its whole path. Deletes `tree`.
static cJSON *select_members(cJSON *tree, const Json *paths) {
    cJSON *selected = cJSON_CreateObject();
    for (size_t i = 0; tree && i < paths->count; i++) {
        Text path = paths->items[i].text;
        const cJSON *member = find_member(tree, path);
        if (member && !text_ends_with(path, TEXT("/")) &&
            !cJSON_GetObjectItemCaseSensitive(selected, path.data))
            json_add(selected, path, cJSON_Duplicate(member, true));
    }
    cJSON_Delete(tree);
    return selected;
}

static void add_ending(cJSON *tree, const Query *query, const Choice *choice) {
    static const char *const stop_types[] = {[ENDING_STOP] = "eos",
                                             [ENDING_STOP_TEXT] = "word",
                                             [ENDING_TOOL_CALLS] = "eos",
                                             [ENDING_LENGTH] = "limit"};
    Text content = buffer_text(&choice->content);
    bool fills_context =
        choice->ending == ENDING_LENGTH &&
        choice->prompt.count + choice->usage.generated_count >= (size_t)query->context_size;
    cJSON_AddStringToObject(tree, "stop_type", stop_types[choice->ending]);
    json_add_text(tree, "stopping_word", choice->stop.size ? choice->stop : TEXT(""));
    cJSON_AddBoolToObject(tree, "has_new_line", memchr(content.data, '\n', content.size) != NULL);
    cJSON_AddBoolToObject(tree, "truncated", query->was_truncated || fills_context);
}

// A stream's content and tokens are out by now.
static cJSON *create_result(const Reply *reply, size_t index) {
    const Query *query = reply->query;
    const Choice *choice = &reply->choices[index];
    const Reply own = narrow_reply(reply, index);
    Event all = api_choice_event(reply, index);
    if (query->stream) {
        all.text = TEXT("");
        all.token_ids = (TokenList){0};
    }
    cJSON *tree = create_piece(&own, &all, true);
    json_add_text(tree, "model", text_of(reply->model));
    add_ending(tree, query, choice);
    cJSON_AddNumberToObject(tree, "tokens_predicted", (double)own.usage.generated_count);
    // Editors show this as the context's fill: what is in the cache now, not what came from it.
    size_t held = own.usage.prompt_count + own.usage.generated_count / own.choice_count;
    cJSON_AddNumberToObject(tree, "tokens_cached", (double)held);
    json_add(tree, TEXT("generation_settings"), create_settings(query));
    openai_add_prompt_text(tree, reply, choice);
    add_timings(tree, &own);
    return query->repeated && query->repeated->count ? select_members(tree, query->repeated) : tree;
}

// Several answers make an array.
static void write_whole(const Reply *reply, Buffer *out) {
    if (reply->choice_count > 1) buffer_append_text(out, TEXT("["));
    for (size_t i = 0; i < reply->choice_count; i++) {
        if (i) buffer_append_text(out, TEXT(","));
        json_print(create_result(reply, i), out);
    }
    if (reply->choice_count > 1) buffer_append_text(out, TEXT("]"));
}

// ---- Streams ----

// Takes a token's text off the start of `*rest`. Text that was held back, as part of a character or
// of a stop string, does not match, and so goes out with a later token.
static Text take_token_text(const Tokenizer *tokenizer, int32_t token, Text *rest) {
    Text piece = tokenizer_piece(tokenizer, token);
    bool is_next = text_starts_with(*rest, piece) &&
                   (piece.size == rest->size || !byte_continues_character(rest->data[piece.size]));
    if (!is_next) return TEXT("");
    *rest = text_slice(*rest, piece.size, rest->size);
    return piece;
}

// `later_count` of the choice's tokens are yet to be written.
static void write_piece(const Reply *reply, const Event *event, size_t later_count, Buffer *out) {
    const Reply own = narrow_reply(reply, event->choice);
    size_t generated_count = reply->choices[event->choice].usage.generated_count;
    cJSON *piece = create_piece(&own, event, false);
    cJSON_AddNumberToObject(piece, "tokens_predicted", (double)(generated_count - later_count));
    if (event->kind == EVENT_PROGRESS) openai_add_progress(piece, &event->progress);
    if (reply->query->timings_per_token) add_timings(piece, &own);
    api_write_sse(NULL, piece, out);
}

// Clients expect an event for each token, even where several have come at once.
static void write_text(const Reply *reply, const Event *event, Buffer *out) {
    Event rest = *event;
    while (rest.token_ids.count > 1) {
        Event first = {EVENT_TEXT,
                       event->choice,
                       take_token_text(reply->tokenizer, *rest.token_ids.items, &rest.text),
                       rest.tokens,
                       MIN(rest.token_count, 1),
                       .token_ids = {rest.token_ids.items, 1}};
        rest.token_ids = (TokenList){rest.token_ids.items + 1, rest.token_ids.count - 1};
        if (rest.token_count) rest.tokens++, rest.token_count--;
        write_piece(reply, &first, rest.token_ids.count, out);
    }
    write_piece(reply, &rest, 0, out);
}

static void write_event(const Reply *reply, const Event *event, Buffer *out) {
    if (event->kind == EVENT_ERROR) {
        api_write_sse(NULL, create_error(event->error), out);
    } else if (event->kind == EVENT_FINISH) {
        api_write_sse(NULL, create_result(reply, event->choice), out);
    } else if (event->kind == EVENT_TEXT) {
        write_text(reply, event, out);
    } else if (event->kind == EVENT_PROGRESS) {
        write_piece(reply, event, reply->choices[event->choice].usage.generated_count, out);
    }
}

const Dialect LLAMA_COMPLETION = {
    .id_prefix = "cmpl-",
    .read = llama_read_completion,
    .write_event = write_event,
    .write_whole = write_whole,
    .write_error = write_error,
};

// ---- /infill, whose errors have OpenAI's shape ----

static void write_infill_event(const Reply *reply, const Event *event, Buffer *out) {
    (event->kind == EVENT_ERROR ? OPENAI_COMPLETIONS.write_event : write_event)(reply, event, out);
}

static void write_infill_error(const ApiError *error, Buffer *out) {
    OPENAI_COMPLETIONS.write_error(error, out);
}

const Dialect LLAMA_INFILL = {
    .id_prefix = "infill-",
    .read = llama_read_infill,
    .write_event = write_infill_event,
    .write_whole = write_whole,
    .write_error = write_infill_error,
};
