#include "server/api/next_turn.h"

#include "base/common.h"
#include "server/api/transcript.h"

// What a conversation may hold beside its prompt: thoughts that the template drops, for example.
enum { KEPT_BYTES_PER_TOKEN = 256, KEPT_EXTRA_BYTES = 64 << 10 };

// ---- Keeping ----

// A picture's tokens follow from its size alone.
static bool keep_pictures(Arena *arena, PictureList *list) {
    ListedPicture *items = ARENA_NEW(arena, ListedPicture, list->count);
    for (size_t i = 0; items && i < list->count; i++) {
        items[i].is_low_detail = list->items[i].is_low_detail;
        items[i].picture.size = list->items[i].picture.size;
    }
    list->items = items;
    list->arena = NULL;
    return items != NULL;
}

void next_turn_keep(NextTurn *next, const Query *query, size_t token_count, Text nonce) {
    if (!query->messages || !query->add_generation_prompt || query->has_prefill ||
        query->choice_count != 1 || query->count_only || query->request.skips_cache)
        return;
    Query *kept = &next->query;
    *kept = (Query){.vocabulary_size = query->vocabulary_size,
                    .messages = query->messages,
                    .pictures = query->pictures,
                    .template_variables = query->template_variables,
                    .add_generation_prompt = true,
                    .rules = {query->rules.tools, query->rules.tool_choice},
                    .reasoning_effort = query->reasoning_effort,
                    .thinking = query->thinking,
                    .thinking_budget = query->thinking_budget};
    Arena *arena = &next->arena;
    // With a letter first, no template takes it for a number.
    next->stand_in = arena_printf(arena, "q%.*s", TEXT_ARGS(nonce));
    if (!next->stand_in || !api_keep_json(arena, &kept->messages) ||
        !api_keep_json(arena, &kept->template_variables) ||
        !api_keep_json(arena, &kept->rules.tools) || !arena_keep(arena, &kept->reasoning_effort) ||
        !keep_pictures(arena, &kept->pictures) ||
        arena->used_bytes > token_count * KEPT_BYTES_PER_TOKEN + KEPT_EXTRA_BYTES)
        next_turn_free(next);
}

bool next_turn_add_answer(NextTurn *next, const Choice *choice) {
    ApiError error = {0};
    Transcript transcript = {&next->arena, &next->query.pictures, &error};
    transcript_add_reasoning(&transcript, buffer_text(&choice->reasoning));
    transcript_add_text(&transcript, buffer_text(&choice->content));
    for (size_t i = 0; i < BUFFER_COUNT(&choice->calls, ToolCall); i++) {
        const ToolCall *call = &BUFFER_ITEMS(&choice->calls, ToolCall)[i];
        Json spelled = {JSON_STRING, .text = buffer_text(&call->arguments)};
        transcript_add_call(&transcript, text_of(call->id), buffer_text(&call->name),
                            api_parse_arguments(&spelled, &next->arena, &error));
    }
    Query own = {0};
    transcript_finish(&transcript, &own);
    if (error.status) return false;
    next->answer = own.messages->items[0];
    return json_keep(&next->arena, &next->answer);
}

void next_turn_free(NextTurn *next) {
    arena_free(&next->arena);
    *next = (NextTurn){0};
}

// ---- Forecasting ----

static bool has_thought(const Json *message) {
    return json_text(json_get(message, "reasoning_content")).size > 0;
}

ThoughtFate next_turn_thought_fate(const NextTurn *next) {
    if (!has_thought(&next->answer)) return THOUGHT_IS_DROPPED;
    const Json *messages = next->query.messages;
    ThoughtFate fate = THOUGHT_MAY_RETURN;
    for (size_t i = 0; i < messages->count && fate != THOUGHT_RETURNS; i++) {
        const Json *message = &messages->items[i];
        if (api_has_role(message, "assistant") &&
            !json_get(message, "tool_calls") == !json_get(&next->answer, "tool_calls"))
            fate = has_thought(message) ? THOUGHT_RETURNS : THOUGHT_IS_DROPPED;
    }
    return fate;
}

// The kept messages, the answer, and then a result for each call, or else words of the user.
static const Json *extend_messages(const NextTurn *next, bool with_thought, Arena *arena) {
    ApiError error = {0};
    Transcript transcript = {arena, &(PictureList){0}, &error};
    const Json *calls = json_get(&next->answer, "tool_calls");
    for (size_t i = 0; i < (calls ? calls->count : 1); i++) {
        if (calls) transcript_answer(&transcript, json_text(json_get(&calls->items[i], "id")));
        if (!calls) transcript_speak(&transcript, TEXT("user"));
        transcript_add_text(&transcript, text_of(next->stand_in));
    }
    Query following = {0};
    transcript_finish(&transcript, &following);
    if (error.status) return NULL;

    const Json *earlier = next->query.messages, *later = following.messages;
    Json *items;
    const Json *all =
        api_create_list(arena, JSON_ARRAY, earlier->count + 1 + later->count, &items, &error);
    if (!all) return NULL;
    Json *answer = mempcpy(items, earlier->items, earlier->count * sizeof *items);
    *answer = next->answer;
    memcpy(answer + 1, later->items, later->count * sizeof *items);
    return with_thought ||
                   api_set_member(arena, answer, "reasoning_content", (Json){JSON_NULL}, &error)
               ? all
               : NULL;
}

// How many tokens are certain to come before the stand-in. The last one that is text is not, as it
// may merge with the next message's words.
static size_t count_known_tokens(const Tokenizer *tokenizer, TokenList tokens,
                                 const char *stand_in) {
    Buffer text = {0};
    for (size_t i = 0; i < tokens.count; i++)
        buffer_append_text(&text, tokenizer_piece(tokenizer, tokens.items[i]));
    Text all = buffer_text(&text);
    const char *words = memmem(all.data, all.size, stand_in, strlen(stand_in));
    size_t known_bytes = words ? (size_t)(words - all.data) : 0, count = 0;
    buffer_free(&text);
    for (size_t bytes = 0; count < tokens.count; count++) {
        bytes += tokenizer_piece(tokenizer, tokens.items[count]).size;
        if (bytes > known_bytes) break;
    }
    return count - (count && !tokenizer_is_control(tokenizer, tokens.items[count - 1]));
}

static size_t find_moved_picture(const Request *request, TokenList prompt, TokenList tokens) {
    size_t shared_count = tokens_shared_count(prompt, tokens);
    for (size_t i = 0; i < request->picture_count; i++) {
        size_t start = (size_t)request->pictures[i].starts[0];
        if (start >= shared_count) return start;
    }
    return tokens.count;
}

bool next_turn_tokenize(const NextTurn *next, const Prompter *prompter, TokenList prompt,
                        bool with_thought, Buffer *tokens) {
    Arena scratch = {0};
    Query query = next->query;
    query.messages = extend_messages(next, with_thought, &scratch);
    bool ok = query.messages && prompt_tokenize(prompter, &query, &scratch, tokens, &(ApiError){0});
    if (ok) {
        TokenList all = token_list_of(tokens);
        size_t count = MIN(count_known_tokens(prompter->tokenizer, all, next->stand_in),
                           find_moved_picture(&query.request, prompt, all));
        buffer_truncate(tokens, count * sizeof(int32_t));
    }
    arena_free(&scratch);
    return ok;
}
