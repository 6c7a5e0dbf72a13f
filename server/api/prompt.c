#include "server/api/prompt.h"

// Makes `messages` a copy of itself in which the developer speaks as the system.
static bool prompt_rename_developer(Json *messages, Arena *arena, ApiError *error) {
    Json *copies = ARENA_NEW(arena, Json, messages->count);
    if (!copies) return api_error_memory(error);
    Json role = {JSON_STRING, .text = TEXT("system")};
    for (size_t i = 0; i < messages->count; i++) {
        copies[i] = messages->items[i];
        if (text_is(json_text(json_get(&copies[i], "role")), "developer") &&
            !api_set_member(arena, &copies[i], "role", role, error))
            return false;
    }
    messages->items = copies;
    return true;
}

static bool prompt_from_chat(const Prompter *prompter, const Query *query, Arena *arena,
                             Buffer *tokens, ApiError *error) {
    if (!prompter->chat) {
        return api_error_set(error, STATUS_BAD_REQUEST, "no_chat_template",
                             "cannot chat, so use /v1/completions: %s", prompter->no_chat_reason);
    }
    Json messages = *query->messages;
    if (!chat_template_knows_role(prompter->chat, "developer") &&
        !prompt_rename_developer(&messages, arena, error))
        return false;

    ChatInput chat = {.messages = &messages,
                      .variables = query->template_variables,
                      .add_generation_prompt = query->add_generation_prompt};
    ChatPrompt prompt = {0};
    Error cause;
    bool ok = chat_template_render(prompter->chat, &chat, &prompt, &cause);
    TokenizerInput input = {.text = buffer_text(&prompt.text),
                            .parse_control = true,
                            .from_user = BUFFER_ITEMS(&prompt.from_user, uint8_t),
                            .add_special = true};
    ok = ok && tokenizer_encode(prompter->tokenizer, &input, tokens, &cause);
    buffer_free(&prompt.text);
    buffer_free(&prompt.from_user);
    return ok || api_error_from(error, &cause, query_prompt_field(query));
}

bool prompt_build(const Prompter *prompter, Query *query, size_t index, Arena *arena, Buffer *tokens,
                  ApiError *error) {
    if (query->messages) return prompt_from_chat(prompter, query, arena, tokens, error);
    const RawPrompt *raw = &query->prompts[index];
    if (raw->tokens) {
        buffer_append(tokens, raw->tokens, raw->token_count * sizeof(int32_t));
        return !tokens->failed || api_error_memory(error);
    }
    Error cause;
    TokenizerInput input = {.text = raw->text, .parse_control = true, .add_special = true};
    return tokenizer_encode(prompter->tokenizer, &input, tokens, &cause) ||
           api_error_from(error, &cause, query_prompt_field(query));
}
