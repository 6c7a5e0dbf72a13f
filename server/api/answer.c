#include "server/api/answer.h"

#include "base/common.h"

// The parts of one EVENT_TEXT.
typedef struct {
    Buffer text, tokens;
} Passage;

static size_t character_count(Text text) {
    size_t count = 0;
    for (size_t i = 0; i < text.size; i++) count += (text.data[i] & 0xc0) != 0x80;
    return count;
}

// `text` is what the token adds to the answer.
static void answer_add_token(Answer *answer, ScoredToken token, Text text, Passage *passage) {
    token.offset = answer->next_offset;
    answer->next_offset += character_count(text);
    buffer_append(&passage->tokens, &token, sizeof token);
}

// ---- Echo ----

static void echo_text(const Reply *reply, Buffer *out) {
    const Query *query = reply->query;
    if (!query->tokens) {
        buffer_append_text(out, query->text);
        return;
    }
    // The tokenizer puts a space before a text, which may follow a control token such as BOS.
    bool drop_space = tokenizer_adds_space(reply->tokenizer);
    Buffer bytes = {0};
    for (size_t i = 0; i < query->token_count; i++) {
        Text piece = tokenizer_piece(reply->tokenizer, query->tokens[i]);
        size_t start = drop_space && text_starts_with(piece, TEXT(" "));
        drop_space &= tokenizer_is_control(reply->tokenizer, query->tokens[i]);
        buffer_append_text(&bytes, text_slice(piece, start, piece.size));
    }
    buffer_append_utf8(out, buffer_text(&bytes));
    out->failed |= bytes.failed;
    buffer_free(&bytes);
}

// How much of `rest` a prompt's token stands for: less than its piece if the tokenizer added the
// token, or a space before it.
static size_t echo_token_size(const Tokenizer *tokenizer, int32_t token, Text rest) {
    Text piece = tokenizer_piece(tokenizer, token);
    if (text_starts_with(rest, piece)) return piece.size;
    if (tokenizer_is_control(tokenizer, token)) return 0;
    return MIN(piece.size - text_starts_with(piece, TEXT(" ")), rest.size);
}

static void answer_echo(Answer *answer, const Reply *reply, Passage *passage) {
    const Request *request = &reply->query->request;
    const Buffer *samples = &answer->progress.prompt_samples;
    echo_text(reply, &passage->text);
    if (!request->sampling.logprobs) return;
    Text rest = buffer_text(&passage->text);
    for (size_t i = 0; i <= BUFFER_COUNT(samples, Sample); i++) {
        ScoredToken token = {.sample.token = request->prompt[i], .has_logprob = i > 0};
        if (i > 0) token.sample = BUFFER_ITEMS(samples, Sample)[i - 1];
        size_t size = echo_token_size(reply->tokenizer, token.sample.token, rest);
        answer_add_token(answer, token, text_slice(rest, 0, size), passage);
        rest = text_slice(rest, size, rest.size);
    }
    answer->next_offset += character_count(rest);
}

// ---- Generated tokens ----

static void answer_add_samples(Answer *answer, const Reply *reply, Passage *passage) {
    const Buffer *samples = &answer->progress.samples;
    for (size_t i = 0; i < BUFFER_COUNT(samples, Sample); i++) {
        ScoredToken token = {BUFFER_ITEMS(samples, Sample)[i], .has_logprob = true};
        int32_t id = token.sample.token;
        if (tokenizer_is_end(reply->tokenizer, id) && !reply->query->request.ignore_eos) continue;
        bool is_silent = tokenizer_is_control(reply->tokenizer, id);
        answer_add_token(answer, token,
                         is_silent ? TEXT("") : tokenizer_piece(reply->tokenizer, id), passage);
    }
}

static void answer_take_passage(Answer *answer, const Reply *reply, Passage *passage) {
    const Query *query = reply->query;
    Progress *progress = &answer->progress;
    Text text = buffer_text(&progress->text);
    if (!answer->has_begun && query->echo) answer_echo(answer, reply, passage);
    // A chat's answer is a text of its own, so the space that starts every text is no part of it.
    if (!answer->has_begun && query->messages && tokenizer_adds_space(reply->tokenizer))
        text = text_slice(text, text_starts_with(text, TEXT(" ")), text.size);
    answer->has_begun |= query->echo || progress->text.size;
    buffer_append_text(&passage->text, text);
    if (query->request.sampling.logprobs) answer_add_samples(answer, reply, passage);
    buffer_truncate(&progress->text, 0);
    buffer_truncate(&progress->samples, 0);
    buffer_truncate(&progress->prompt_samples, 0);
}

static Event answer_finish(const Progress *progress, const Query *query) {
    Usage usage = {
        .prompt_count = query->request.prompt_size,
        .cached_count = progress->cached_count,
        .generated_count = progress->generated_count,
        .prompt_seconds = progress->first_token_seconds - progress->start_seconds,
        .generation_seconds = progress->last_token_seconds - progress->first_token_seconds,
    };
    return (Event){EVENT_FINISH, .text = TEXT(""), .finish = progress->finish, .usage = usage};
}

static void answer_write_error(const Answer *answer, const Dialect *dialect, const Reply *reply,
                               Buffer *out) {
    ApiError error;
    api_error_from(&error, &answer->progress.error, "");
    dialect->write_event(reply, &(Event){EVENT_ERROR, .error = &error}, out);
}

bool answer_is_due(const Answer *answer, const Query *query) {
    const Progress *progress = &answer->progress;
    return progress->finish || (query->stream && (progress->samples.size || progress->text.size));
}

size_t answer_sample_count(const Answer *answer, const Query *query) {
    if (!query->request.sampling.logprobs) return 0;
    return BUFFER_COUNT(&answer->progress.samples, Sample) +
           BUFFER_COUNT(&answer->progress.prompt_samples, Sample);
}

void answer_write(Answer *answer, const Dialect *dialect, const Reply *reply, Buffer *out) {
    const Progress *progress = &answer->progress;
    if (progress->finish == FINISH_ERROR) {
        answer_write_error(answer, dialect, reply, out);
        return;
    }
    Passage passage = {0};
    answer_take_passage(answer, reply, &passage);
    Event text = {EVENT_TEXT, buffer_text(&passage.text),
                  BUFFER_ITEMS(&passage.tokens, ScoredToken),
                  .token_count = BUFFER_COUNT(&passage.tokens, ScoredToken)};
    Event finish = answer_finish(progress, reply->query);
    if (!reply->query->stream) {
        dialect->write_whole(reply, &text, &finish, out);
    } else {
        if (text.text.size || text.token_count) dialect->write_event(reply, &text, out);
        if (progress->finish) dialect->write_event(reply, &finish, out);
    }
    out->failed |= passage.text.failed || passage.tokens.failed;
    buffer_free(&passage.text);
    buffer_free(&passage.tokens);
}

void answer_free(Answer *answer) {
    progress_free(&answer->progress);
}
