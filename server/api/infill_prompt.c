// With other files, and for a model that has all of these tokens, the prompt is:
//
//   <repository>project\n<file>a.py\n...\n<file>current\n<prefix>...<suffix>...<middle>
//
// The files come first, so that they stay in the cache while the user types.
#include "server/api/infill_prompt.h"

#include "base/common.h"
#include "server/api/truncation.h"

enum {
    CURSOR_TOKENS = 4096, // files leave this much of the context to the rest, or half of it
    FRAME_TOKENS = 3,
    PREFIX_BYTES_PER_TOKEN = 32, // more than code has; so much of a long prefix is looked at
    PREFIX_CUT_TOKENS = 32,      // a prefix is cut by multiples, so typing seldom moves its start
};

// After a failure, which is kept in `error`, nothing more is encoded.
typedef struct {
    const Tokenizer *tokenizer;
    const InfillTokens *marks;
    size_t token_limit; // of each text; past it the rest is left out
    bool has_left_out;
    Error error;
} Coder;

static size_t count_of(const Buffer *tokens) {
    return BUFFER_COUNT(tokens, int32_t);
}

static void add_mark(int32_t token, Buffer *tokens) {
    if (token >= 0) buffer_append(tokens, &token, sizeof token);
}

static void add_tokens(const Buffer *from, size_t start, size_t end, Buffer *tokens) {
    buffer_append_text(
        tokens, text_slice(buffer_text(from), start * sizeof(int32_t), end * sizeof(int32_t)));
    tokens->failed |= from->failed;
}

static void encode(Coder *coder, TokenizerInput input, Buffer *tokens) {
    size_t start = count_of(tokens);
    input.token_limit = coder->token_limit;
    input.stops_quietly = true;
    Error error;
    if (!coder->error.kind && !tokenizer_encode(coder->tokenizer, &input, tokens, &error))
        coder->error = error;
    coder->has_left_out |= count_of(tokens) - start > coder->token_limit;
}

static void add_code(Coder *coder, Text text, Buffer *tokens) {
    encode(coder, (TokenizerInput){text, .is_code = true}, tokens);
}

// ---- Other files ----

static void add_header(Coder *coder, Text name, Buffer *tokens) {
    add_mark(coder->marks->file, tokens);
    if (coder->marks->file < 0) add_code(coder, TEXT("\n--- "), tokens);
    add_code(coder, name, tokens);
    add_code(coder, TEXT("\n"), tokens);
}

static void add_file(Coder *coder, const InfillFile *file, Buffer *tokens) {
    add_header(coder, file->name.size ? file->name : TEXT("other"), tokens);
    add_code(coder, file->text, tokens);
    if (!text_ends_with(file->text, TEXT("\n"))) add_code(coder, TEXT("\n"), tokens);
}

static void add_repository(Coder *coder, Buffer *tokens) {
    add_mark(coder->marks->repository, tokens);
    if (coder->marks->repository >= 0) add_code(coder, TEXT("project\n"), tokens);
}

// The last files that fit in `room`, since editors send the oldest first.
static void add_files(Coder *coder, const Infill *infill, size_t room, Buffer *tokens) {
    Buffer trial = {0};
    add_repository(coder, &trial);
    add_header(coder, TEXT("current"), &trial);
    size_t first = infill->file_count;
    for (; first; first--) {
        add_file(coder, &infill->files[first - 1], &trial);
        if (count_of(&trial) > room) break;
    }
    tokens->failed |= trial.failed;
    buffer_free(&trial);
    coder->has_left_out |= first > 0;
    if (first == infill->file_count) return;
    add_repository(coder, tokens);
    for (size_t i = first; i < infill->file_count; i++) add_file(coder, &infill->files[i], tokens);
    add_header(coder, TEXT("current"), tokens);
}

// ---- Around the cursor ----

// SentencePiece models were trained with their usual space before the prefix, and none before the
// suffix.
static void add_prefix(Coder *coder, const RawPrompt *prompt, Text text, Buffer *tokens) {
    Buffer spaced = {0};
    if (text.size && tokenizer_adds_space(coder->tokenizer)) buffer_append_text(&spaced, TEXT(" "));
    buffer_append_text(&spaced, text);
    add_code(coder, buffer_text(&spaced), tokens);
    if (prompt->tokens)
        buffer_append(tokens, prompt->tokens, prompt->token_count * sizeof(int32_t));
    tokens->failed |= spaced.failed;
    buffer_free(&spaced);
}

// If they exceed `room`, what is nearest to the cursor stays, and the prefix gets three quarters.
static void add_cursor(Coder *coder, const Buffer *prefix, const Buffer *suffix, size_t room,
                       Buffer *tokens) {
    const InfillTokens *marks = coder->marks;
    size_t prefix_count = count_of(prefix), start = 0, end = count_of(suffix);
    if (prefix_count + end > room) {
        end = MIN(end, MAX(room / 4, room - MIN(prefix_count, room)));
        size_t excess = prefix_count + end - room, step = MIN(PREFIX_CUT_TOKENS, room / 8 + 1);
        start = MIN(ROUND_UP(excess, step), prefix_count);
        coder->has_left_out = true;
    }
    for (int turn = 0; turn < 2; turn++) {
        bool is_suffix = turn != marks->is_suffix_first;
        add_mark(is_suffix ? marks->suffix : marks->prefix, tokens);
        add_tokens(is_suffix ? suffix : prefix, is_suffix ? 0 : start,
                   is_suffix ? end : prefix_count, tokens);
    }
    add_mark(marks->middle, tokens);
}

static void add_prompt(Coder *coder, const Prompter *prompter, const Query *query,
                       const RawPrompt *prompt, Buffer *tokens) {
    size_t context = (size_t)prompter->context_size, start = count_of(tokens), room = SIZE_MAX;
    Text text = prompt->text;
    Buffer prefix = {0}, suffix = {0};
    encode(coder, (TokenizerInput){TEXT(""), .add_special = true, .is_unfinished = true}, tokens);
    add_code(coder, prompt->infill->suffix, &suffix);
    if (query->truncates) {
        // The files' room is the same for all requests, so that one which only warms the cache
        // keeps the files that the next will.
        add_files(coder, prompt->infill, context - MIN(context / 2, CURSOR_TOKENS), tokens);
        size_t used = count_of(tokens) - start + FRAME_TOKENS, free = context - MIN(used, context);
        room = truncation_prompt_limit(&query->request, free);
        text = text_slice(text, text.size - MIN(text.size, context * PREFIX_BYTES_PER_TOKEN),
                          text.size);
        coder->has_left_out |= text.size < prompt->text.size;
        coder->token_limit = UINT32_MAX; // the prefix has to be read to its end
    }
    add_prefix(coder, prompt, text, &prefix);
    add_cursor(coder, &prefix, &suffix, room, tokens);
    buffer_free(&prefix);
    buffer_free(&suffix);
}

static bool add_ends(const InfillTokens *marks, Request *request, Arena *arena) {
    size_t count = request->stop_token_count;
    int32_t *ends = ARENA_NEW(arena, int32_t, count + marks->end_count);
    if (!ends) return false;
    if (count) memcpy(ends, request->stop_tokens, count * sizeof *ends);
    memcpy(ends + count, marks->ends, marks->end_count * sizeof *ends);
    request->stop_tokens = ends;
    request->stop_token_count += marks->end_count;
    return true;
}

bool infill_prompt_build(const Prompter *prompter, Query *query, size_t index, Arena *arena,
                         Buffer *tokens, ApiError *error) {
    const RawPrompt *prompt = &query->prompts[index];
    Coder coder = {prompter->tokenizer, tokenizer_infill(prompter->tokenizer),
                   (size_t)MAX(prompter->context_size, 1)};
    if (!coder.marks) {
        error_set(&coder.error, ERROR_UNSUPPORTED,
                  "'%s' needs a model with fill-in-the-middle tokens, and this one has none",
                  prompt->infill->field);
        return api_error_from(error, &coder.error, prompt->infill->field);
    }
    add_prompt(&coder, prompter, query, prompt, tokens);
    if (!coder.error.kind && coder.has_left_out && !query->truncates) {
        error_set(&coder.error, ERROR_CONTEXT_FULL,
                  "the prompt and the suffix have at least %zu tokens, which leaves no room for an "
                  "answer in the context of %d tokens",
                  count_of(tokens), prompter->context_size);
    }
    if (coder.error.kind) return api_error_from(error, &coder.error, "prompt");
    query->was_truncated = coder.has_left_out;
    bool has_ends =
        index || query->request.ignore_eos || add_ends(coder.marks, &query->request, arena);
    return (has_ends && !tokens->failed) || api_error_memory(error);
}
