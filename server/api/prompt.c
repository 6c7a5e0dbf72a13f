#include "server/api/prompt.h"

#include "base/common.h"
#include "server/api/conversation.h"
#include "server/api/infill_prompt.h"
#include "server/api/picture_prompt.h"
#include "server/api/truncation.h"

// A prompt is counted to its end if it has at most twice the context, and this many tokens more.
enum { EXTRA_COUNTED_TOKENS = 1 << 14 };
// For a template that came with the request. It allows 64 MiB of memory.
enum { MAX_OWN_TEMPLATE_STEPS = 1 << 22 };

// The caller starts from zeroes, and frees `marked`.
typedef struct {
    MarkedPrompt marked;
    TurnFormat format;
    TurnStart start;
    ChatInput input;
} Rendering;

static PictureWriter picture_writer(const Prompter *prompter, const Query *query, Arena *arena) {
    return (PictureWriter){prompter->tower, &query->pictures, arena};
}

static void rendering_append(Rendering *rendering, Text text, Origin origin) {
    if (!text.size) return;
    buffer_append_text(&rendering->marked.prompt.text, text);
    void *origins = buffer_extend(&rendering->marked.prompt.from_user, text.size);
    if (origins) memset(origins, (int)origin, text.size);
}

// Some templates put markers around content. None comes before a thought that a prefill spells.
static void rendering_open_content(Rendering *rendering, Text content) {
    Text thought = rendering->format.thinking.open;
    if (content.size && !(thought.size && text_starts_with(content, thought)))
        rendering_append(rendering, rendering->format.content_open, ORIGIN_TEMPLATE);
}

// Writes the start of the answer for the model: its prefill, and the end of a thought that is over
// or not wanted. So thinking can be turned off even where the template has no switch for it. If the
// model may not know thinking at all, that is left to a budget of 0, which costs it nothing.
static void rendering_begin_answer(Rendering *rendering, const Json *prefill, bool may_think,
                                   bool may_call, const ChatTraits *traits) {
    const ThinkingMarkers *markers = &rendering->format.thinking;
    TurnStart *start = &rendering->start;
    Text thought = json_text(json_get(prefill, "reasoning_content"));
    Text content = json_text(json_get(prefill, "content"));
    bool skips_thought = !may_think && !traits->thinking_switch && traits->expects_thinking;
    if (start->thinking == THINKING_MAY_OPEN && (thought.size || skips_thought)) {
        rendering_append(rendering, markers->opening, ORIGIN_TEMPLATE);
        start->thinking = THINKING_IS_OPEN;
    }
    if (start->thinking == THINKING_IS_OPEN) {
        rendering_append(rendering, thought, ORIGIN_MODEL);
        start->after_marker = !thought.size;
    }
    if (start->thinking == THINKING_IS_OPEN && (content.size || !may_think)) {
        rendering_append(rendering, markers->closing, ORIGIN_TEMPLATE);
        *start = (TurnStart){THINKING_NEVER, true};
    }
    // Where calls have headers too, the model has to choose its own.
    bool opens_content = turn_has_headers(markers) && (content.size || (!may_think && !may_call));
    if (opens_content && (start->thinking != THINKING_NEVER || start->after_marker))
        rendering_append(rendering, markers->content_opening, ORIGIN_TEMPLATE);
    rendering_open_content(rendering, content);
    rendering_append(rendering, content, ORIGIN_MODEL);
    if (content.size || opens_content) *start = (TurnStart){THINKING_NEVER, .prefill = content};
}

// A prefill may spell a thought in its content. A format holds only for what follows that.
static TurnStart start_after_thought(const ThinkingMarkers *markers, TurnStart start) {
    Text prefill = start.prefill, close = markers->close;
    if (!close.size || turn_has_headers(markers) || !text_starts_with(prefill, markers->open))
        return start;
    const char *end = memmem(prefill.data, prefill.size, close.data, close.size);
    if (!end) return (TurnStart){THINKING_IS_OPEN};
    prefill = text_slice(prefill, (size_t)(end - prefill.data) + close.size, prefill.size);
    return (TurnStart){THINKING_NEVER, .prefill = prefill};
}

static bool render(const Prompter *prompter, const Query *query, Arena *arena, Rendering *rendering,
                   ApiError *error) {
    if (!prompter->chat) {
        return api_error_set(error, STATUS_BAD_REQUEST, "no_chat_template",
                             "cannot chat, so use /v1/completions: %s", prompter->no_chat_reason);
    }
    Conversation conversation;
    if (!conversation_shape(&conversation, prompter->chat, query, arena, error)) return false;
    if (query->go_template.size) conversation.input.step_limit = MAX_OWN_TEMPLATE_STEPS;
    Error cause;
    ChatPrompt *prompt = &rendering->marked.prompt;
    PictureWriter writer = picture_writer(prompter, query, arena);
    if (!picture_prompt_render(&writer, prompter->chat, &conversation.input, &rendering->marked,
                               &cause))
        return api_error_from(error, &cause, query_prompt_field(query));
    rendering->input = conversation.input;
    rendering->format = conversation.format;
    rendering->start = turn_start(&conversation.format.thinking, buffer_text(&prompt->text));
    if (query->add_generation_prompt)
        rendering_begin_answer(rendering, conversation.prefill,
                               !conversation_forbids_thinking(query), turn_may_call(&query->rules),
                               chat_template_traits(prompter->chat));
    if (query->rules.response != RESPONSE_TEXT)
        rendering->start = start_after_thought(&conversation.format.thinking, rendering->start);
    return (!prompt->text.failed && !prompt->from_user.failed) || api_error_memory(error);
}

// `text` is that of `marked`, or else a raw prompt.
static bool encode(const Prompter *prompter, Query *query, Text text, const MarkedPrompt *marked,
                   Arena *arena, Buffer *tokens, ApiError *error) {
    Error cause;
    size_t start = tokens->size;
    size_t limit = query->count_only ? PROMPT_MAX_COUNTED_TOKENS
                                     : 2 * (size_t)prompter->context_size + EXTRA_COUNTED_TOKENS;
    TokenizerInput input = {text,
                            .parse_control = true,
                            BUFFER_ITEMS(&marked->prompt.from_user, uint8_t),
                            .add_special = !start,
                            .is_unfinished = query->messages != NULL,
                            .token_limit = limit};
    PictureWriter writer = picture_writer(prompter, query, arena);
    if (picture_prompt_encode(&writer, marked, prompter->tokenizer, &input, query->vocabulary_size,
                              tokens, &query->request, &cause))
        return true;
    size_t count = MAX((tokens->size - start) / sizeof(int32_t),
                       tokenizer_least_count(prompter->tokenizer, text));
    if (count > limit && !query->count_only) {
        error_set(&cause, ERROR_CONTEXT_FULL,
                  "the prompt has at least %zu tokens, which leaves no room for an answer in the "
                  "context of %d tokens",
                  count, prompter->context_size);
    }
    api_error_from(error, &cause, query_prompt_field(query));
    return api_error_add_counts(error, &cause, count, prompter->context_size);
}

// In a loop of tool calls, many templates keep the thinking only until the user speaks again. The
// next prompt then parts from this one after the user's last message. Returns how many tokens that
// is, or 0 outside such a loop. A failure only costs the hint.
static size_t find_turn_start(const Prompter *prompter, Query query, ChatInput input,
                              TokenList tokens, Arena *arena) {
    Json earlier = *input.messages;
    while (earlier.count && !api_has_role(&earlier.items[earlier.count - 1], "user"))
        earlier.count--;
    if (!earlier.count || earlier.count == input.messages->count) return 0;
    input.messages = &earlier;
    input.add_generation_prompt = false;
    PictureWriter writer = picture_writer(prompter, &query, arena);
    MarkedPrompt start = {0};
    Buffer own = {0};
    size_t count = 0;
    if (picture_prompt_render(&writer, prompter->chat, &input, &start, &(Error){0}) &&
        encode(prompter, &query, buffer_text(&start.prompt.text), &start, arena, &own,
               &(ApiError){0})) {
        count = tokens_shared_count(tokens, token_list_of(&own));
    }
    buffer_free(&own);
    marked_prompt_free(&start);
    return count;
}

static bool plan(const Prompter *prompter, Query *query, const Rendering *rendering, Arena *arena,
                 ApiError *error) {
    Error cause;
    const char *field;
    int budget = conversation_forbids_thinking(query) ? 0 : query->thinking_budget;
    TurnStart start = rendering->start;
    start.has_budget = budget >= 0;
    if (!turn_plan(&query->plan, rendering->format, &query->rules, start, prompter->tokenizer,
                   arena, &field, &cause))
        return api_error_from(error, &cause, field);
    Request *request = &query->request;
    request->grammar = query->plan.grammar;
    request->grammar_prefix = query->plan.grammar_prefix;
    request->stops_anywhere = query->rules.response == RESPONSE_GBNF && !query->plan.format.calls;
    request->spelled_tokens = query->plan.spelled_tokens;
    request->spelled_token_count = query->plan.spelled_token_count;
    const ThinkingMarkers *markers = &rendering->format.thinking;
    // Without calls no grammar may be there to keep a thought that was closed from opening again.
    const char *closing =
        arena_printf(arena, "%.*s%.*s", TEXT_ARGS(markers->closing),
                     TEXT_ARGS(query->plan.format.calls ? TEXT("") : markers->content_opening));
    if (!closing) return api_error_memory(error);
    if (query->plan.thinking != THINKING_NEVER || query->plan.after_marker) {
        request->thinking = (ThinkingLimit){.open = markers->open,
                                            .close = markers->close,
                                            .closing = text_of(closing),
                                            .starts_open = query->plan.thinking == THINKING_IS_OPEN,
                                            .starts_closed = query->plan.thinking == THINKING_NEVER,
                                            .has_headers = turn_has_headers(markers),
                                            .budget = budget};
    }
    return true;
}

bool prompt_tokenize(const Prompter *prompter, Query *query, Arena *arena, Buffer *tokens,
                     ApiError *error) {
    Rendering rendering = {0};
    bool ok = render(prompter, query, arena, &rendering, error) &&
              encode(prompter, query, buffer_text(&rendering.marked.prompt.text), &rendering.marked,
                     arena, tokens, error);
    marked_prompt_free(&rendering.marked);
    return ok;
}

static bool count_tokens(const Prompter *prompter, Query query, size_t *count, ApiError *error) {
    Arena arena = {0};
    Buffer tokens = {0};
    query.count_only = false; // so that a long prompt is not counted to its end
    bool ok = prompt_tokenize(prompter, &query, &arena, &tokens, error);
    *count = BUFFER_COUNT(&tokens, int32_t);
    buffer_free(&tokens);
    arena_free(&arena);
    return ok;
}

// The newest of them, if the query truncates and they would leave too little room for the answer.
// The token that starts a sequence stays.
static bool add_earlier_tokens(const Prompter *prompter, const Query *query, Buffer *tokens,
                               ApiError *error) {
    TokenList earlier = query->earlier_tokens;
    size_t count = earlier.count, own_count;
    if (!count) return true;
    if (query->truncates) {
        if (!count_tokens(prompter, *query, &own_count, error)) return false;
        size_t limit = truncation_prompt_limit(&query->request, (size_t)prompter->context_size);
        count = MIN(count, limit - MIN(own_count, limit));
    }
    if (count && earlier.items[0] == tokenizer_bos(prompter->tokenizer)) {
        buffer_append(tokens, earlier.items, sizeof(int32_t));
        count--;
    }
    buffer_append(tokens, earlier.items + earlier.count - count, count * sizeof(int32_t));
    return !tokens->failed || api_error_memory(error);
}

bool prompt_build(const Prompter *prompter, Query *query, size_t index, Arena *arena,
                  Buffer *tokens, ApiError *error) {
    if (query->messages && query->truncates && prompter->chat) {
        const Json *fitting = truncation_fit(prompter, query, count_tokens, arena, error);
        if (!fitting) return false;
        query->messages = fitting;
    }
    Rendering rendering = {0};
    bool ok = (!query->messages || render(prompter, query, arena, &rendering, error)) &&
              (index || plan(prompter, query, &rendering, arena, error)) &&
              add_earlier_tokens(prompter, query, tokens, error);
    const RawPrompt *raw = query->messages ? NULL : &query->prompts[index];
    query->context_size = prompter->context_size;
    if (raw && query->pictures.count) rendering_append(&rendering, raw->text, ORIGIN_TEMPLATE);
    if (ok && raw && raw->infill) {
        ok = infill_prompt_build(prompter, query, index, arena, tokens, error);
    } else if (ok && raw && raw->tokens) {
        buffer_append(tokens, raw->tokens, raw->token_count * sizeof(int32_t));
        ok = !tokens->failed || api_error_memory(error);
    } else if (ok) {
        ok = encode(prompter, query, raw ? raw->text : buffer_text(&rendering.marked.prompt.text),
                    &rendering.marked, arena, tokens, error);
    }
    if (ok && !raw && prompter->marks_turns && !query->count_only) {
        query->request.turn_start =
            find_turn_start(prompter, *query, rendering.input, token_list_of(tokens), arena);
    }
    marked_prompt_free(&rendering.marked);
    return ok;
}

bool prompt_render(const Prompter *prompter, const Query *query, Arena *arena, Text *text,
                   ApiError *error) {
    Rendering rendering = {0};
    bool ok = render(prompter, query, arena, &rendering, error);
    PictureWriter writer = picture_writer(prompter, query, arena);
    Buffer spelled = {0};
    if (ok) picture_prompt_spell(&writer, &rendering.marked, &spelled);
    *text = (Text){ok && !spelled.failed ? arena_copy(arena, buffer_text(&spelled)) : NULL,
                   spelled.size};
    buffer_free(&spelled);
    marked_prompt_free(&rendering.marked);
    return ok && (text->data || api_error_memory(error));
}
