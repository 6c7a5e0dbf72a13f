#include "server/api/inputs.h"

#include <limits.h>

#include "base/common.h"
#include "server/api/options.h"

// Past its limit, an input is still counted for so long: for the message, and to tell which text of
// a pair is longer.
enum { EXTRA_COUNTED_TOKENS = 1 << 12 };

bool inputs_start(Inputs *inputs, const Fields *body, const char *key, size_t count) {
    const char *limit_key = "truncate_prompt_tokens";
    int context_size = inputs->info->context_size,
        limit = fields_limit(body, limit_key, -1, INT_MIN);
    if (!limit)
        fields_refuse(body, limit_key, "invalid_value",
                      "must be positive, or -1 for the model's length");
    inputs->truncates = fields_bool(body, "truncate", inputs->truncates) || limit != INT_MIN;
    inputs->most_tokens = (size_t)(limit > 0 ? MIN(limit, context_size) : context_size);
    inputs->cache_salt = json_text(fields_get(body, "cache_salt", JSON_STRING));
    inputs->priority = options_read_priority(body);
    fields_refuse_unsupported(body,
                              (Unsupported[]){{"add_special_tokens", .neutral_bool = true},
                                              {"truncation_side", .neutral_words = {"right"}}},
                              2);
    if (count > INPUTS_MAX_COUNT)
        fields_refuse(body, key, "invalid_value", "has %zu items, and the limit is %d", count,
                      INPUTS_MAX_COUNT);
    return fields_ok(body);
}

static size_t inputs_counted_tokens(const Inputs *inputs) {
    return inputs->most_tokens + EXTRA_COUNTED_TOKENS;
}

Text inputs_named_prompt(const Inputs *inputs, const Fields *body) {
    const Json *name = fields_get(body, "prompt_name", JSON_STRING),
               *named = inputs->prompts->named;
    if (!name) return (Text){0};
    Buffer known = {0};
    const Json *found = NULL;
    for (size_t i = 0; named && i < named->count; i++) {
        if (text_equal(named->items[i].key, name->text)) found = &named->items[i];
        buffer_printf(&known, "%s'%.*s'", i ? ", " : "", TEXT_ARGS(named->items[i].key));
    }
    if (!found)
        fields_refuse(body, "prompt_name", "invalid_value", "is not among the model's prompts: %s",
                      known.size ? buffer_text(&known).data : "its files name none");
    buffer_free(&known);
    return json_text(found);
}

// Appends to the scratch buffer.
static bool inputs_encode_more(Inputs *inputs, const Fields *field, TokenizerInput input) {
    input.token_limit = inputs_counted_tokens(inputs);
    input.stops_quietly = true;
    Error cause;
    if (tokenizer_encode(inputs->tokenizer, &input, &inputs->scratch, &cause)) return true;
    if (cause.kind == ERROR_MEMORY) return api_error_memory(field->error);
    return fields_refuse(field, NULL, "invalid_value", "cannot be read: %s", cause.message);
}

bool inputs_encode(Inputs *inputs, const Fields *field, TokenizerInput input, TokenList *tokens) {
    buffer_truncate(&inputs->scratch, 0);
    if (!inputs_encode_more(inputs, field, input)) return false;
    *tokens = (TokenList){BUFFER_ITEMS(&inputs->scratch, int32_t),
                          BUFFER_COUNT(&inputs->scratch, int32_t)};
    return true;
}

bool inputs_encode_prompted(Inputs *inputs, const Fields *field, Text prompt, TokenizerInput input,
                            TokenList *tokens) {
    if (!prompt.size) return inputs_encode(inputs, field, input, tokens);
    Buffer joined = {0};
    buffer_append_text(&joined, prompt);
    buffer_append_text(&joined, input.text);
    input.text = buffer_text(&joined);
    bool ok = joined.failed ? api_error_memory(field->error)
                            : inputs_encode(inputs, field, input, tokens);
    buffer_free(&joined);
    return ok;
}

bool inputs_close_one(Inputs *inputs, const Fields *field, InputPlace place, size_t whole_count) {
    place.count = inputs_token_count(inputs) - place.start;
    if (place.count) place.pooling_start = MIN(place.pooling_start, place.count - 1);
    buffer_append(&inputs->places, &place, sizeof place);
    if (inputs->tokens.failed || inputs->places.failed) return api_error_memory(field->error);
    if (!place.count) return fields_refuse(field, NULL, "invalid_value", "is empty");
    if (whole_count > inputs->most_tokens && !inputs->truncates) {
        return fields_refuse(
            field, NULL, "context_length_exceeded",
            "is too large: it makes %s%zu tokens, and the model takes %zu; shorten it, set "
            "'truncate' to true, or start the server with --auto-truncate",
            whole_count > inputs_counted_tokens(inputs) ? "at least " : "", whole_count,
            inputs->most_tokens);
    }
    inputs->count++;
    return true;
}

bool inputs_add_text(Inputs *inputs, const Fields *field, Text prompt, Text text) {
    InputPlace place = {inputs_token_count(inputs)};
    TokenList tokens = {0};
    if (prompt.size && inputs->prompts->are_not_pooled) {
        if (!inputs_encode(inputs, field, (TokenizerInput){prompt, true}, &tokens)) return false;
        place.pooling_start = tokenizer_start_count(inputs->tokenizer) + tokens.count;
    }
    if (!inputs_encode_prompted(inputs, field, prompt, (TokenizerInput){text, true}, &tokens))
        return false;
    size_t count = tokenizer_frame(inputs->tokenizer, tokens, inputs->most_tokens, &inputs->tokens);
    return inputs_close_one(inputs, field, place, count);
}

bool inputs_add_pair(Inputs *inputs, const Fields *field, TokenList first, Text second) {
    InputPlace place = {inputs_token_count(inputs)};
    TokenList tokens = {0};
    if (!inputs_encode(inputs, field, (TokenizerInput){second}, &tokens)) return false;
    size_t count = tokenizer_frame_pair(inputs->tokenizer, first, tokens, inputs->most_tokens,
                                        &inputs->tokens, &place.second_part);
    return inputs_close_one(inputs, field, place, count);
}

#define FOREIGN_IDS_ADVICE                                                                         \
    "send text, as LangChain's OpenAIEmbeddings does with check_embedding_ctx_length=False"

// As in a prompt for /completion, only a text at the start gets the tokens that come before a text.
static bool inputs_read_part(Inputs *inputs, const Fields *field, Text text, bool is_first) {
    TokenizerInput input = {text, .parse_control = true, .add_special = is_first,
                            .is_unfinished = true};
    return BUFFER_COUNT(&inputs->scratch, int32_t) > inputs_counted_tokens(inputs) ||
           inputs_encode_more(inputs, field, input);
}

// Reads them, and any texts among them, into the scratch buffer.
static bool inputs_read_ids(Inputs *inputs, const Fields *field, const Json *ids) {
    buffer_truncate(&inputs->scratch, 0);
    bool may_have_texts = fields_holds_id(ids);
    for (size_t i = 0; i < ids->count; i++) {
        if (may_have_texts && ids->items[i].kind == JSON_STRING) {
            if (!inputs_read_part(inputs, field, ids->items[i].text, i == 0)) return false;
            continue;
        }
        int64_t id;
        if (!json_integer(&ids->items[i], &id) || id < 0 || id >= inputs->info->vocabulary_size)
            return fields_refuse(field, NULL, "invalid_value",
                                 "has no token id at index %zu: the vocabulary has %d tokens. If "
                                 "the ids are another tokenizer's, " FOREIGN_IDS_ADVICE,
                                 i, inputs->info->vocabulary_size);
        buffer_append(&inputs->scratch, &(int32_t){(int32_t)id}, sizeof(int32_t));
    }
    return !inputs->scratch.failed || api_error_memory(field->error);
}

bool inputs_add_ids(Inputs *inputs, const Fields *field, const Json *ids) {
    if (!ids->count) return fields_refuse(field, NULL, "invalid_value", "is empty");
    if (!inputs_read_ids(inputs, field, ids)) return false;
    size_t start = inputs_token_count(inputs);
    TokenList tokens = {BUFFER_ITEMS(&inputs->scratch, int32_t),
                        BUFFER_COUNT(&inputs->scratch, int32_t)};
    // This adds only as much of the frame as they lack.
    size_t count = tokenizer_frame(inputs->tokenizer, tokens, inputs->most_tokens, &inputs->tokens);
    if (count > tokens.count)
        return fields_refuse(field, NULL, "invalid_value",
                             "lacks the special tokens that this model has around a text, so its "
                             "ids seem to be another tokenizer's; " FOREIGN_IDS_ADVICE);
    return inputs_close_one(inputs, field, (InputPlace){start}, count);
}

Request inputs_request(const Inputs *inputs, size_t index) {
    const InputPlace *place = &BUFFER_ITEMS(&inputs->places, InputPlace)[index];
    return (Request){BUFFER_ITEMS(&inputs->tokens, int32_t) + place->start,
                     place->count,
                     .wants_readout = true,
                     .second_part = place->second_part,
                     .pooling_start = place->pooling_start,
                     .cache_salt = inputs->cache_salt,
                     .priority = inputs->priority};
}

void inputs_write_end(const Inputs *inputs, Buffer *out) {
    buffer_printf(out, "],\"object\":\"list\",\"model\":");
    json_print(json_create_text(text_of(inputs->model)), out);
    buffer_printf(out, ",\"usage\":{\"prompt_tokens\":%zu,\"total_tokens\":%zu}}",
                  inputs_token_count(inputs), inputs_token_count(inputs));
}

void inputs_free(Inputs *inputs) {
    buffer_free(&inputs->tokens);
    buffer_free(&inputs->places);
    buffer_free(&inputs->scratch);
}
