#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "base/common.h"
#include "server/api/openai.h"

// JSON has no infinity; this is OpenAI's number for a token that cannot happen.
static const double LOWEST_LOGPROB = -9999;

static cJSON *create_logprob(float logprob) {
    return cJSON_CreateNumber(fmax(logprob, LOWEST_LOGPROB));
}

// A token's text. One that is only part of a character is spelled out, as in "bytes:\xe6\xbc", so
// that different tokens have different names. The result lives in `scratch`.
static Text token_name(const Tokenizer *tokenizer, int32_t token, Buffer *scratch) {
    Text piece = tokenizer_piece(tokenizer, token);
    buffer_truncate(scratch, 0);
    buffer_append_utf8(scratch, piece);
    if (!text_equal(buffer_text(scratch), piece)) {
        buffer_truncate(scratch, 0);
        buffer_append_text(scratch, TEXT("bytes:"));
        for (size_t i = 0; i < piece.size; i++)
            buffer_printf(scratch, "\\x%02x", (uint8_t)piece.data[i]);
    }
    return buffer_text(scratch);
}

// The same JSON as one string, which takes a tenth of the memory. Deletes `tree`.
static cJSON *flatten(cJSON *tree, Buffer *scratch) {
    buffer_truncate(scratch, 0);
    json_print(tree, scratch);
    return scratch->failed ? NULL : cJSON_CreateRaw(scratch->data);
}

// ---- Of an answer ----

static void add_bytes(cJSON *entry, Text piece) {
    cJSON *bytes = cJSON_AddArrayToObject(entry, "bytes");
    for (size_t i = 0; i < piece.size; i++)
        api_append(bytes, cJSON_CreateNumber((uint8_t)piece.data[i]));
}

cJSON *openai_create_heard_token(const Tokenizer *tokenizer, TokenLogprob scored, Buffer *scratch) {
    cJSON *entry = cJSON_CreateObject();
    json_add_text(entry, "token", token_name(tokenizer, scored.token, scratch));
    json_add(entry, TEXT("logprob"), create_logprob(scored.logprob));
    add_bytes(entry, tokenizer_piece(tokenizer, scored.token));
    return flatten(entry, scratch);
}

static cJSON *create_chat_token(const Reply *reply, TokenLogprob scored, Buffer *scratch) {
    cJSON *entry = cJSON_CreateObject();
    if (reply->query->has_n_probs) cJSON_AddNumberToObject(entry, "id", scored.token);
    json_add_text(entry, "token", token_name(reply->tokenizer, scored.token, scratch));
    if (reply->query->request.reports_final_probabilities) {
        cJSON_AddNumberToObject(entry, "prob", exp((double)scored.logprob));
    } else {
        json_add(entry, TEXT("logprob"), create_logprob(scored.logprob));
    }
    add_bytes(entry, tokenizer_piece(reply->tokenizer, scored.token));
    return entry;
}

cJSON *openai_create_scored_tokens(const Reply *reply, const Event *event) {
    cJSON *entries = cJSON_CreateArray();
    Buffer scratch = {0};
    for (size_t i = 0; i < event->token_count; i++) {
        if (!event->tokens[i].has_logprob) continue;
        const Sample *sample = &event->tokens[i].sample;
        cJSON *entry =
            create_chat_token(reply, (TokenLogprob){sample->token, sample->logprob}, &scratch);
        cJSON *top = cJSON_AddArrayToObject(entry, reply->query->request.reports_final_probabilities
                                                       ? "top_probs"
                                                       : "top_logprobs");
        for (int rank = 0; rank < sample->top_count; rank++)
            api_append(top, create_chat_token(reply, sample->top[rank], &scratch));
        api_append(entries, flatten(entry, &scratch));
    }
    buffer_free(&scratch);
    return entries;
}

// The likeliest tokens and the chosen one, by name. Of two with one name, the likelier stays.
static cJSON *create_completion_top(const Reply *reply, const Sample *sample, Buffer *scratch) {
    cJSON *top = cJSON_CreateObject();
    for (int rank = 0; rank <= sample->top_count; rank++) {
        TokenLogprob scored = rank < sample->top_count
                                  ? sample->top[rank]
                                  : (TokenLogprob){sample->token, sample->logprob};
        Text piece = tokenizer_piece(reply->tokenizer, scored.token);
        bool is_new = true;
        for (int earlier = 0; earlier < rank; earlier++)
            is_new &=
                !text_equal(piece, tokenizer_piece(reply->tokenizer, sample->top[earlier].token));
        if (is_new)
            json_add(top, token_name(reply->tokenizer, scored.token, scratch),
                     create_logprob(scored.logprob));
    }
    return flatten(top, scratch);
}

static void add_completion_logprobs(const Reply *reply, const Event *event, cJSON *logprobs) {
    Buffer scratch = {0};
    cJSON *names = cJSON_AddArrayToObject(logprobs, "tokens");
    cJSON *values = cJSON_AddArrayToObject(logprobs, "token_logprobs");
    cJSON *tops = cJSON_AddArrayToObject(logprobs, "top_logprobs");
    cJSON *offsets = cJSON_AddArrayToObject(logprobs, "text_offset");
    for (size_t i = 0; i < event->token_count; i++) {
        const ScoredToken *token = &event->tokens[i];
        const Sample *sample = &token->sample;
        api_append(names, json_create_text(token_name(reply->tokenizer, sample->token, &scratch)));
        api_append(values,
                   token->has_logprob ? create_logprob(sample->logprob) : cJSON_CreateNull());
        api_append(tops, token->has_logprob ? create_completion_top(reply, sample, &scratch)
                                            : cJSON_CreateNull());
        api_append(offsets, cJSON_CreateNumber((double)token->offset));
    }
    buffer_free(&scratch);
}

cJSON *openai_create_logprobs(const Reply *reply, const Event *event) {
    const Query *query = reply->query;
    if (!query->request.sampling.logprobs || event->kind != EVENT_TEXT) return cJSON_CreateNull();
    cJSON *logprobs = cJSON_CreateObject();
    if (query->messages || query->has_n_probs)
        json_add(logprobs, TEXT("content"), openai_create_scored_tokens(reply, event));
    if (query->messages) {
        cJSON_AddNullToObject(logprobs, "refusal");
    } else {
        add_completion_logprobs(reply, event, logprobs);
    }
    return logprobs;
}

// ---- Of a prompt ----

// Counted from 1. It is 0 if the token is not among the sample's likeliest.
static int rank_of(const Sample *sample) {
    for (int i = 0; i < sample->top_count; i++) {
        if (sample->top[i].token == sample->token) return i + 1;
    }
    return 0;
}

static void add_ranked_token(const Reply *reply, cJSON *position, TokenLogprob scored, int rank,
                             Buffer *scratch) {
    char id[16];
    snprintf(id, sizeof id, "%" PRId32, scored.token);
    cJSON *entry = cJSON_AddObjectToObject(position, id);
    json_add(entry, TEXT("logprob"), create_logprob(scored.logprob));
    json_add(entry, TEXT("rank"), rank ? cJSON_CreateNumber(rank) : cJSON_CreateNull());
    json_add_text(entry, "decoded_token", token_name(reply->tokenizer, scored.token, scratch));
}

// The prompt's own token comes first, since clients take it from there.
static cJSON *create_prompt_position(const Reply *reply, const Sample *sample, Buffer *scratch) {
    cJSON *position = cJSON_CreateObject();
    add_ranked_token(reply, position, (TokenLogprob){sample->token, sample->logprob},
                     rank_of(sample), scratch);
    for (int i = 0; i < MIN(sample->top_count, reply->query->prompt_top_count); i++) {
        if (sample->top[i].token != sample->token)
            add_ranked_token(reply, position, sample->top[i], i + 1, scratch);
    }
    return flatten(position, scratch);
}

cJSON *openai_create_prompt_logprobs(const Reply *reply, const Choice *choice) {
    cJSON *positions = cJSON_CreateArray();
    Buffer scratch = {0};
    const Sample *samples = BUFFER_ITEMS(&choice->prompt_samples, Sample);
    api_append(positions, cJSON_CreateNull()); // nothing comes before the first token
    for (size_t i = 0; i < BUFFER_COUNT(&choice->prompt_samples, Sample); i++)
        api_append(positions, create_prompt_position(reply, &samples[i], &scratch));
    buffer_free(&scratch);
    return positions;
}
