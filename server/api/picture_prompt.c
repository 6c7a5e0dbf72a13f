#include "server/api/picture_prompt.h"

// ---- Rendering ----

static Json member(const char *key, Text text) {
    return (Json){JSON_STRING, .key = text_of(key), .text = text};
}

static void add_part(const PictureWriter *writer, const char *type, Text text, Buffer *parts) {
    Json *members = ARENA_NEW(writer->arena, Json, 2);
    if (!members || !arena_keep(writer->arena, &text)) {
        parts->failed = true;
        return;
    }
    members[0] = member("type", text_of(type)), members[1] = member("text", text);
    Json part = {JSON_OBJECT, .count = text.size ? 2 : 1, .items = members};
    buffer_append(parts, &part, sizeof part);
}

// Turns a content with markers into a list of parts. False if memory runs out.
static bool split_content(const PictureWriter *writer, Json *message, Buffer *marked) {
    Text text = json_text(json_get(message, "content"));
    if (!picture_list_find(writer->list, text, 0).picture) return true;
    Buffer parts = {0};
    for (size_t at = 0; at < text.size;) {
        Marker marker = picture_list_find(writer->list, text, at);
        if (marker.start > at) add_part(writer, "text", text_slice(text, at, marker.start), &parts);
        if (marker.picture) {
            add_part(writer, "image", TEXT(""), &parts);
            buffer_append(marked, &marker.picture, sizeof(const ListedPicture *));
        }
        at = marker.start + MARKER_BYTES;
    }
    Json list = {JSON_ARRAY, .count = BUFFER_COUNT(&parts, Json),
                 .items = (const Json *)arena_copy(writer->arena, buffer_text(&parts))};
    bool ok = !parts.failed && list.items && !marked->failed &&
              api_set_member(writer->arena, message, "content", list, &(ApiError){0});
    buffer_free(&parts);
    return ok;
}

// Where the template has next written the model's mark, or the text's size. A user's copy is none.
static size_t find_mark(const ChatPrompt *prompt, Text mark, size_t start) {
    Text text = buffer_text(&prompt->text);
    for (const char *at; (at = memmem(text.data + start, text.size - start, mark.data, mark.size));
         start++) {
        size_t own_count = 0;
        start = (size_t)(at - text.data);
        while (own_count < mark.size &&
               prompt->from_user.data[start + own_count] == ORIGIN_TEMPLATE)
            own_count++;
        if (own_count == mark.size) return start;
    }
    return text.size;
}

// Whether the template takes the pictures of these roles as parts, and marks each.
static bool render_with_parts(const PictureWriter *writer, const ChatTemplate *chat,
                              ChatInput input, const char *roles, MarkedPrompt *marked,
                              Error *error) {
    Json *messages = ARENA_NEW(writer->arena, Json, input.messages->count);
    for (size_t i = 0; messages && i < input.messages->count; i++) {
        messages[i] = input.messages->items[i];
        if (api_has_role(&messages[i], roles) &&
            !split_content(writer, &messages[i], &marked->marked))
            messages = NULL;
    }
    if (!messages) return error_memory(error);
    input.messages = &(Json){JSON_ARRAY, .count = input.messages->count, .items = messages};
    if (!marked->marked.size || !chat_template_render(chat, &input, &marked->prompt, error))
        return false;
    Text mark = text_of(writer->tower->kind->mark);
    size_t count = 0;
    for (size_t at = 0; (at = find_mark(&marked->prompt, mark, at)) < marked->prompt.text.size;
         at += mark.size)
        count++;
    return count == BUFFER_COUNT(&marked->marked, const ListedPicture *);
}

bool picture_prompt_render(const PictureWriter *writer, const ChatTemplate *chat,
                           const ChatInput *input, MarkedPrompt *marked, Error *error) {
    static const char *const ROLES[] = {"user|tool", "user"};
    for (size_t i = 0; writer->list->count && i < COUNT_OF(ROLES); i++) {
        error->kind = ERROR_NONE;
        if (render_with_parts(writer, chat, *input, ROLES[i], marked, error)) return true;
        marked_prompt_free(marked);
        if (error->kind == ERROR_MEMORY) return false;
    }
    return chat_template_render(chat, input, &marked->prompt, error);
}

void marked_prompt_free(MarkedPrompt *marked) {
    buffer_free(&marked->prompt.text);
    buffer_free(&marked->prompt.from_user);
    buffer_free(&marked->marked);
}

void picture_prompt_spell(const PictureWriter *writer, const MarkedPrompt *marked, Buffer *out) {
    Text text = buffer_text(&marked->prompt.text);
    for (size_t at = 0; at < text.size;) {
        Marker marker = picture_list_find(writer->list, text, at);
        buffer_append_text(out, text_slice(text, at, marker.start));
        if (marker.picture) buffer_append_text(out, text_of(writer->tower->kind->mark));
        at = marker.start + MARKER_BYTES;
    }
}

// ---- Tokens ----

// The text between two ranges of features is tokenized by itself, as placeholders would part it.
typedef struct {
    const PictureWriter *writer;
    const Tokenizer *tokenizer;
    TokenizerInput input;
    int32_t placeholder;
    ChatPrompt pending;
    Buffer *tokens, pictures;
    Error *error;
} Assembly;

// What the tower's kind has spelled counts as the template's.
static void fill_origins(ChatPrompt *pending) {
    while (pending->from_user.size < pending->text.size && !pending->from_user.failed)
        buffer_append(&pending->from_user, &(uint8_t){ORIGIN_TEMPLATE}, 1);
}

static bool assembly_flush(Assembly *assembly) {
    ChatPrompt *pending = &assembly->pending;
    TokenizerInput *input = &assembly->input;
    fill_origins(pending);
    if (pending->from_user.failed || pending->text.failed) return error_memory(assembly->error);
    input->text = buffer_text(&pending->text);
    input->from_user = BUFFER_ITEMS(&pending->from_user, uint8_t);
    bool ok = tokenizer_encode(assembly->tokenizer, input, assembly->tokens, assembly->error);
    input->add_special = false, input->continues = true;
    buffer_truncate(&pending->text, 0);
    buffer_truncate(&pending->from_user, 0);
    return ok &&
           (BUFFER_COUNT(assembly->tokens, int32_t) <= input->token_limit ||
            error_set(assembly->error, ERROR_INVALID,
                      "the prompt has more tokens than the limit of %zu", input->token_limit));
}

static void assembly_add_text(Assembly *assembly, const ChatPrompt *prompt, size_t start,
                              size_t end) {
    ChatPrompt *pending = &assembly->pending;
    fill_origins(pending);
    buffer_append(&pending->text, prompt->text.data + start, end - start);
    buffer_append(&pending->from_user, prompt->from_user.data + start, end - start);
}

static bool assembly_add_picture(Assembly *assembly, const ListedPicture *listed) {
    const Tower *tower = assembly->writer->tower;
    PromptPicture shown = {listed->picture,
                           tower_lay_out(tower, listed->picture.size, listed->is_low_detail)};
    int row_count = tower_range_tokens(tower, &shown.layout);
    shown.range_count = tower_tokens(tower, &shown.layout) / row_count;
    int32_t *starts = ARENA_NEW(assembly->writer->arena, int32_t, shown.range_count);
    if (!starts) return error_memory(assembly->error);
    for (int range = 0; range < shown.range_count; range++) {
        tower->kind->spell(&shown.layout, range, false, &assembly->pending.text);
        if (!assembly_flush(assembly)) return false;
        starts[range] = (int32_t)BUFFER_COUNT(assembly->tokens, int32_t);
        for (int i = 0; i < row_count; i++)
            buffer_append(assembly->tokens, &assembly->placeholder, sizeof(int32_t));
    }
    tower->kind->spell(&shown.layout, shown.range_count, true, &assembly->pending.text);
    shown.starts = starts;
    buffer_append(&assembly->pictures, &shown, sizeof shown);
    return true;
}

// Features take its rows, so any token will do where the model lacks it.
static int32_t find_placeholder(const Tower *tower, const Tokenizer *tokenizer,
                                int32_t vocabulary_size) {
    Buffer found = {0};
    TokenizerInput input = {text_of(tower->kind->placeholder), .parse_control = true};
    bool is_one =
        tokenizer_encode(tokenizer, &input, &found, &(Error){0}) && found.size == sizeof(int32_t);
    int32_t token = is_one ? *BUFFER_ITEMS(&found, int32_t) : 0;
    buffer_free(&found);
    return token < vocabulary_size ? token : 0;
}

static bool assembly_add_all(Assembly *assembly, const MarkedPrompt *marked) {
    const ChatPrompt *prompt = &marked->prompt;
    const PictureList *list = assembly->writer->list;
    Text text = buffer_text(&prompt->text), mark = text_of(assembly->writer->tower->kind->mark);
    size_t mark_count = BUFFER_COUNT(&marked->marked, const ListedPicture *), used_count = 0,
           at = 0;
    size_t mark_start = mark_count ? find_mark(prompt, mark, 0) : text.size;
    for (Marker marker = picture_list_find(list, text, 0);
         MIN(marker.start, mark_start) < text.size;) {
        bool is_mark = mark_start < marker.start;
        assembly_add_text(assembly, prompt, at, MIN(marker.start, mark_start));
        if (!assembly_add_picture(
                assembly, is_mark
                              ? BUFFER_ITEMS(&marked->marked, const ListedPicture *)[used_count++]
                              : marker.picture))
            return false;
        at = is_mark ? mark_start + mark.size : marker.start + MARKER_BYTES;
        if (is_mark) {
            mark_start = used_count < mark_count ? find_mark(prompt, mark, at) : text.size;
        } else {
            marker = picture_list_find(list, text, at);
        }
    }
    assembly_add_text(assembly, prompt, at, text.size);
    return assembly_flush(assembly);
}

bool picture_prompt_encode(const PictureWriter *writer, const MarkedPrompt *marked,
                           const Tokenizer *tokenizer, const TokenizerInput *input,
                           int32_t vocabulary_size, Buffer *tokens, Request *request,
                           Error *error) {
    if (!writer->list->count) return tokenizer_encode(tokenizer, input, tokens, error);
    Assembly assembly = {
        writer,           tokenizer,
        *input,           find_placeholder(writer->tower, tokenizer, vocabulary_size),
        .tokens = tokens, .error = error};
    bool ok = assembly_add_all(&assembly, marked);
    request->pictures =
        (const PromptPicture *)arena_copy(writer->arena, buffer_text(&assembly.pictures));
    request->picture_count = BUFFER_COUNT(&assembly.pictures, PromptPicture);
    ok = ok && ((request->pictures && !assembly.pictures.failed && !tokens->failed) ||
                error_memory(error));
    buffer_free(&assembly.pending.text);
    buffer_free(&assembly.pending.from_user);
    buffer_free(&assembly.pictures);
    return ok;
}
