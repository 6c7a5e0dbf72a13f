#include "server/api/pair_prompt.h"

#include "base/common.h"
#include "engine/text/tags.h"

// llama.cpp's template has this in the instruction's place.
#define USUAL_INSTRUCTION                                                                          \
    "Given a web search query, retrieve relevant passages that answer the query"

// What Qwen3-Reranker was trained on. Its older folders and its conversions do not state it.
static const char QWEN3_TEMPLATE[] =
    "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and "
    "the Instruct provided. Note that the answer can only be \"yes\" or \"no\".<|im_end|>\n"
    "<|im_start|>user\n<Instruct>: " USUAL_INSTRUCTION "\n<Query>: {query}\n<Document>: {document}"
    "<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n";

// ---- Rendering ----

static Json member(const char *key, Text text) {
    return (Json){JSON_STRING, .key = text_of(key), .text = text};
}

// With the messages that sentence-transformers and vLLM give a template.
static bool render_chat(PairPrompt *pair, Text query, Text document, Error *error) {
    const Json parts[][2] = {
        {member("role", TEXT("system")), member("content", pair->instruction)},
        {member("role", TEXT("query")), member("content", query)},
        {member("role", TEXT("document")), member("content", document)},
    };
    Json messages[COUNT_OF(parts)], list = {JSON_ARRAY, .items = messages};
    for (size_t i = !pair->instruction.size; i < COUNT_OF(parts); i++)
        messages[list.count++] = (Json){JSON_OBJECT, .count = COUNT_OF(*parts), .items = parts[i]};
    ChatInput input = {&list,
                       .add_generation_prompt = pair->inputs->prompts->adds_generation_prompt};
    return chat_template_render(pair->inputs->chat, &input, &pair->rendered, error);
}

static void append(ChatPrompt *prompt, Text text, Origin origin) {
    buffer_append_text(&prompt->text, text);
    uint8_t *origins = buffer_extend(&prompt->from_user, text.size);
    if (origins) memset(origins, origin, text.size);
}

// In one pass, so that a text which spells a slot stays text.
static bool fill_slots(PairPrompt *pair, Text source, Text query, Text document, Error *error) {
    const struct {
        Text name, text;
    } slots[] = {{TEXT("{query}"), query},
                 {TEXT("{document}"), document},
                 {TEXT(USUAL_INSTRUCTION), pair->instruction}};
    size_t count = COUNT_OF(slots) - !pair->instruction.size;
    ChatPrompt *prompt = &pair->rendered;
    for (Text rest = source; rest.size;) {
        size_t i = 0;
        while (i < count && !text_starts_with(rest, slots[i].name)) i++;
        if (i < count) append(prompt, slots[i].text, ORIGIN_USER);
        if (i == count) append(prompt, text_slice(rest, 0, 1), ORIGIN_TEMPLATE);
        rest = text_slice(rest, i < count ? slots[i].name.size : 1, rest.size);
    }
    Interner tags = {0};
    bool ok = tags_collect(&tags, source) && !prompt->text.failed && !prompt->from_user.failed;
    if (ok)
        tags_mark_quoted(&tags, buffer_text(&prompt->text),
                         BUFFER_ITEMS(&prompt->from_user, uint8_t));
    interner_free(&tags);
    return ok || error_memory(error);
}

static bool render(PairPrompt *pair, Text query, Text document, Error *error) {
    const Inputs *inputs = pair->inputs;
    buffer_truncate(&pair->rendered.text, 0);
    buffer_truncate(&pair->rendered.from_user, 0);
    if (inputs->chat && chat_template_knows_role(inputs->chat, "query") &&
        chat_template_knows_role(inputs->chat, "document"))
        return render_chat(pair, query, document, error);
    Text source = inputs->prompts->pair_template;
    if (!source.size && !strcmp(inputs->info->architecture, "qwen3"))
        source = text_of(QWEN3_TEMPLATE);
    if (source.size) return fill_slots(pair, source, query, document, error);
    return error_set(error, ERROR_UNSUPPORTED,
                     "the model '%s' has no template with the roles \"query\" and \"document\"; "
                     "give it one with --chat-template-file",
                     inputs->model);
}

// ---- Tokens ----

// Those of the rendered prompt from byte `start` on.
static bool encode_rendered(PairPrompt *pair, const Fields *field, size_t start,
                            TokenList *tokens) {
    Text text = buffer_text(&pair->rendered.text);
    TokenizerInput input = {text_slice(text, start, text.size), true,
                            BUFFER_ITEMS(&pair->rendered.from_user, uint8_t) + start};
    return inputs_encode(pair->inputs, field, input, tokens);
}

static bool encode_pair(PairPrompt *pair, const Fields *field, Text query, Text document,
                        TokenList *tokens) {
    Error cause;
    if (!render(pair, query, document, &cause))
        return api_error_from(field->error, &cause, "model");
    return encode_rendered(pair, field, 0, tokens);
}

// Cuts `text` to about `most` tokens, and sets `count` to how many it keeps.
static bool shorten(Inputs *inputs, const Fields *field, Text *text, size_t most, size_t *count) {
    TokenList tokens;
    if (!inputs_encode(inputs, field, (TokenizerInput){*text}, &tokens)) return false;
    *count = MIN(tokens.count, most);
    if (tokens.count <= most) return true;
    size_t size = 0;
    for (size_t i = 0; i < most; i++)
        size += tokenizer_piece(inputs->tokenizer, tokens.items[i]).size;
    while (size && size < text->size && byte_continues_character(text->data[size])) size--;
    text->size = MIN(size, text->size);
    return true;
}

bool pair_prompt_start(PairPrompt *pair, Inputs *inputs, const Fields *field, Text instruction,
                       Text query) {
    *pair = (PairPrompt){inputs, instruction, query};
    const Fields *body = field->parent;
    TokenList frame = {0};
    if (!encode_pair(pair, field, TEXT(""), TEXT(""), &frame)) return false;
    Text bare = buffer_text(&pair->rendered.text), asked = text_trim(instruction);
    if (json_get(body->object, "instruction") && asked.size &&
        !memmem(bare.data, bare.size, asked.data, asked.size))
        return fields_refuse(body, "instruction", "invalid_value",
                             "has no place in this model's template");
    if (frame.count >= inputs->most_tokens) {
        return fields_refuse(field, NULL, "context_length_exceeded",
                             "has no room: the model takes %zu tokens, and its template and "
                             "instruction make %zu",
                             inputs->most_tokens, frame.count);
    }
    pair->room = inputs->most_tokens - frame.count;
    return !inputs->truncates ||
           shorten(inputs, field, &pair->query, inputs->most_tokens, &(size_t){0});
}

// Where the template's last words start, which ask for the verdict.
static size_t start_of_ending(const ChatPrompt *prompt) {
    const uint8_t *origins = BUFFER_ITEMS(&prompt->from_user, uint8_t);
    size_t start = prompt->from_user.size;
    while (start && origins[start - 1] == ORIGIN_TEMPLATE) start--;
    return start;
}

// The longer text is cut first. The query is cut as text, and the document by dropping the tokens
// before the template's ending.
static bool add_cut(PairPrompt *pair, const Fields *field, Text document) {
    Inputs *inputs = pair->inputs;
    Text query = pair->query;
    size_t count, half = DIVIDE_UP(pair->room, 2), start = inputs_token_count(inputs);
    TokenList tokens = {0};
    if (!shorten(inputs, field, &document, inputs->most_tokens, &count) ||
        !shorten(inputs, field, &query, pair->room - MIN(count, half), &count) ||
        !encode_pair(pair, field, query, document, &tokens))
        return false;
    size_t kept_count = MIN(tokens.count, inputs->most_tokens);
    buffer_append(&inputs->tokens, tokens.items, kept_count * sizeof(int32_t));
    if (!encode_rendered(pair, field, start_of_ending(&pair->rendered), &tokens)) return false;
    kept_count -= MIN(kept_count, tokens.count);
    buffer_truncate(&inputs->tokens, (start + kept_count) * sizeof(int32_t));
    buffer_append(&inputs->tokens, tokens.items,
                  MIN(tokens.count, inputs->most_tokens) * sizeof(int32_t));
    return inputs_close_one(inputs, field, (InputPlace){start}, inputs->most_tokens);
}

bool pair_prompt_add(PairPrompt *pair, const Fields *field, Text document) {
    Inputs *inputs = pair->inputs;
    TokenList tokens = {0};
    if (!encode_pair(pair, field, pair->query, document, &tokens)) return false;
    if (tokens.count > inputs->most_tokens && inputs->truncates)
        return add_cut(pair, field, document);
    InputPlace place = {inputs_token_count(inputs)};
    buffer_append(&inputs->tokens, tokens.items, tokens.count * sizeof(int32_t));
    return inputs_close_one(inputs, field, place, tokens.count);
}

void pair_prompt_free(PairPrompt *pair) {
    buffer_free(&pair->rendered.text);
    buffer_free(&pair->rendered.from_user);
}
