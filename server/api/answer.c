#include "server/api/answer.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "base/common.h"
#include "server/api/conversation.h"

// About what each takes of a reply.
enum { EVENT_BYTES = 256, TOKEN_BYTES = 16, LOGPROB_BYTES = 64 };

// The work of one answer_write on one choice.
typedef struct {
    Answer *answer;
    size_t index;
    Strand *strand;
    Choice *choice;
    Buffer *out;
} Writer;

static void writer_emit(const Writer *writer, Event event) {
    const Answer *answer = writer->answer;
    event.choice = writer->index;
    if (!event.text.data) event.text = TEXT("");
    if (answer->reply.query->stream)
        answer->dialect->write_event(&answer->reply, &event, writer->out);
}

// ---- Log probabilities ----

// `text` is what the token adds to the answer.
static void writer_add_token(const Writer *writer, ScoredToken token, Text text) {
    // The engine lists more for `prompt_logprobs`.
    const Sampling *sampling = &writer->answer->reply.query->request.sampling;
    token.sample.top_count = MIN(token.sample.top_count, sampling->top_count);
    token.offset = writer->strand->next_offset;
    writer->strand->next_offset += text_character_count(text);
    buffer_append(&writer->choice->tokens, &token, sizeof token);
}

static void writer_add_samples(const Writer *writer) {
    const Reply *reply = &writer->answer->reply;
    const Query *query = reply->query;
    const Buffer *samples = &writer->strand->progress.samples;
    for (size_t i = 0; i < BUFFER_COUNT(samples, Sample); i++) {
        ScoredToken token = {BUFFER_ITEMS(samples, Sample)[i], .has_logprob = true};
        int32_t id = token.sample.token;
        // A completion keeps its end token: evaluation harnesses count entries from the back.
        if (query->messages && tokenizer_is_end(reply->tokenizer, id) && !query->request.ignore_eos)
            continue;
        bool is_silent = tokenizer_is_control(reply->tokenizer, id);
        writer_add_token(writer, token,
                         is_silent ? TEXT("") : tokenizer_piece(reply->tokenizer, id));
    }
}

static void writer_add_token_ids(const Writer *writer) {
    const Buffer *samples = &writer->strand->progress.samples;
    for (size_t i = 0; i < BUFFER_COUNT(samples, Sample); i++)
        buffer_append(&writer->choice->token_ids, &BUFFER_ITEMS(samples, Sample)[i].token,
                      sizeof(int32_t));
}

// ---- The parts of an answer ----

// A stream's tokens go out with it.
static void writer_add_content(const Writer *writer, Text text) {
    Buffer *tokens = &writer->choice->tokens, *ids = &writer->choice->token_ids;
    size_t *sent_count = &writer->strand->sent_id_count, count = BUFFER_COUNT(ids, int32_t);
    buffer_append_text(&writer->choice->content, text);
    if (!writer->answer->reply.query->stream || !(text.size || tokens->size || count > *sent_count))
        return;
    TokenList new_ids = {count ? BUFFER_ITEMS(ids, int32_t) + *sent_count : NULL,
                         count - *sent_count};
    writer_emit(writer, (Event){EVENT_TEXT, .text = text, BUFFER_ITEMS(tokens, ScoredToken),
                                BUFFER_COUNT(tokens, ScoredToken), .token_ids = new_ids});
    buffer_truncate(tokens, 0);
    *sent_count = count;
}

// In the content a thought gets its opening marker even where the prompt had that, since clients
// look for it. One that goes on from a prefill has it already.
static void writer_add_reasoning(const Writer *writer, Text text) {
    const Query *query = writer->answer->reply.query;
    Strand *strand = writer->strand;
    // A thought that is not wanted is closed at once, but its marker's token may go on.
    if (conversation_forbids_thinking(query)) return;
    ThinkingPlace place =
        writer->answer->dialect->has_thinking_place ? query->thinking_place : THINKING_APART;
    strand->has_thought = true;
    if (place != THINKING_IN_CONTENT) {
        buffer_append_text(&writer->choice->reasoning, text);
        writer_emit(writer, (Event){EVENT_REASONING, .text = text});
    }
    if (place == THINKING_APART) return;
    if (!strand->is_thought_open && !query->has_prefill)
        writer_add_content(writer, query->plan.format.thinking.opening);
    strand->is_thought_open = true;
    writer_add_content(writer, text);
}

static void writer_close_thought(const Writer *writer, bool content_follows) {
    if (!writer->strand->is_thought_open) return;
    const ThinkingMarkers *markers = &writer->answer->reply.query->plan.format.thinking;
    writer->strand->is_thought_open = false;
    writer_add_content(writer, markers->closing);
    if (content_follows && turn_has_headers(markers))
        writer_add_content(writer, markers->content_opening);
}

// The model's own id is kept if it will do, because the next prompt then repeats what it wrote.
static bool is_usable_id(const Choice *choice, Text id) {
    const ToolCall *calls = BUFFER_ITEMS(&choice->calls, ToolCall);
    for (size_t i = 0; i < BUFFER_COUNT(&choice->calls, ToolCall); i++) {
        if (text_is(id, calls[i].id)) return false;
    }
    return id.size < sizeof calls->id && !memchr(id.data, 0, id.size);
}

static void writer_open_call(const Writer *writer, const TurnPiece *piece) {
    Answer *answer = writer->answer;
    ToolCall call = {0};
    if (piece->id.size && is_usable_id(writer->choice, piece->id)) {
        memcpy(call.id, piece->id.data, piece->id.size);
    } else {
        snprintf(call.id, sizeof call.id, "%s%016" PRIx64, answer->dialect->call_id_prefix,
                 random_next(&answer->id_state));
    }
    buffer_append(&writer->choice->calls, &call, sizeof call);
}

static void writer_add_to_call(const Writer *writer, const TurnPiece *piece) {
    const Buffer *calls = &writer->choice->calls;
    if (calls->failed) return;
    size_t index = BUFFER_COUNT(calls, ToolCall) - 1;
    ToolCall *call = &BUFFER_ITEMS(calls, ToolCall)[index];
    bool is_name = piece->kind == TURN_CALL;
    buffer_append_text(is_name ? &call->name : &call->arguments, piece->text);
    writer->out->failed |= call->name.failed || call->arguments.failed;
    writer_emit(writer, (Event){is_name ? EVENT_CALL : EVENT_ARGUMENTS,
                                .text = is_name ? TEXT("") : piece->text, .call = call,
                                .call_index = index});
}

static void writer_add_piece(void *context, const TurnPiece *piece) {
    const Writer *writer = context;
    if (piece->kind != TURN_REASONING) writer_close_thought(writer, piece->kind == TURN_CONTENT);
    if (piece->kind == TURN_REASONING) {
        writer_add_reasoning(writer, piece->text);
    } else if (piece->kind == TURN_CONTENT) {
        writer_add_content(writer, piece->text);
    } else {
        if (piece->kind == TURN_CALL) writer_open_call(writer, piece);
        writer_add_to_call(writer, piece);
    }
}

// Counts the tokens up to the end of the closing marker. The parser cannot, as it sees only text.
static void writer_count_thinking(const Writer *writer) {
    const Reply *reply = &writer->answer->reply;
    Strand *strand = writer->strand;
    Text close = reply->query->plan.format.thinking.close;
    Buffer *tail = &strand->thinking_tail;
    const Buffer *samples = &strand->progress.samples;
    for (size_t i = 0; i < BUFFER_COUNT(samples, Sample) && strand->may_think; i++) {
        int32_t token = BUFFER_ITEMS(samples, Sample)[i].token;
        buffer_append_text(tail, tokenizer_piece(reply->tokenizer, token));
        strand->thinking_count++;
        strand->may_think = !memmem(buffer_text(tail).data, tail->size, close.data, close.size);
        if (tail->size > close.size) buffer_drop_front(tail, tail->size - close.size);
    }
    writer->out->failed |= tail->failed;
}

// ---- Echo ----

static void echo_text(const Tokenizer *tokenizer, const RawPrompt *prompt, Buffer *out) {
    if (!prompt->tokens) {
        buffer_append_text(out, prompt->text);
        return;
    }
    // The tokenizer puts a space before a text, which may follow a control token such as BOS.
    bool drop_space = tokenizer_adds_space(tokenizer);
    Buffer bytes = {0};
    for (size_t i = 0; i < prompt->token_count; i++) {
        Text piece = tokenizer_piece(tokenizer, prompt->tokens[i]);
        size_t start = drop_space && text_starts_with(piece, TEXT(" "));
        drop_space &= tokenizer_is_control(tokenizer, prompt->tokens[i]);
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

static void writer_echo(const Writer *writer) {
    const Reply *reply = &writer->answer->reply;
    const Query *query = reply->query;
    Strand *strand = writer->strand;
    const Buffer *samples = &strand->progress.prompt_samples;
    Buffer text = {0};
    echo_text(reply->tokenizer, &query->prompts[writer->index / query->choice_count], &text);
    Text rest = buffer_text(&text);
    for (size_t i = 0; query->request.sampling.logprobs && i <= BUFFER_COUNT(samples, Sample);
         i++) {
        ScoredToken token = {.sample.token = strand->prompt[i], .has_logprob = i > 0};
        if (i > 0) token.sample = BUFFER_ITEMS(samples, Sample)[i - 1];
        size_t size = echo_token_size(reply->tokenizer, token.sample.token, rest);
        writer_add_token(writer, token, text_slice(rest, 0, size));
        rest = text_slice(rest, size, rest.size);
    }
    strand->next_offset += text_character_count(rest);
    writer_add_content(writer, buffer_text(&text));
    writer->out->failed |= text.failed;
    buffer_free(&text);
}

// ---- One choice ----

static bool strand_has_progress(const Strand *strand, const Query *query) {
    return query->request.report_prompt && strand->reported_count < strand->prompt_size &&
           strand->reported_count < strand->progress.computed_count;
}

static Usage strand_usage(const Strand *strand) {
    const Progress *progress = &strand->progress;
    double first = progress->first_token_seconds;
    return (Usage){strand->prompt_size,
                   progress->cached_count,
                   progress->generated_count,
                   .drafted_count = progress->drafted_count,
                   .kept_draft_count = progress->kept_draft_count,
                   .prompt_seconds = first ? first - progress->start_seconds : 0,
                   .generation_seconds = progress->last_token_seconds - first};
}

static bool strand_has_output(const Strand *strand) {
    return strand->progress.finish || strand->progress.samples.size || strand->progress.text.size;
}

// The first report is of what the cache had, before anything was computed.
static void writer_report_progress(const Writer *writer) {
    Strand *strand = writer->strand;
    const Progress *progress = &strand->progress;
    if (!strand->reported_count && progress->cached_count < progress->computed_count) {
        PromptProgress start = {strand->prompt_size, progress->cached_count,
                                progress->cached_count};
        writer_emit(writer, (Event){EVENT_PROGRESS, .progress = start});
    }
    strand->reported_count = MIN(progress->computed_count, strand->prompt_size);
    double until = progress->first_token_seconds ? progress->first_token_seconds : clock_seconds();
    PromptProgress report = {strand->prompt_size, progress->cached_count, strand->reported_count,
                             until - progress->start_seconds};
    writer_emit(writer, (Event){EVENT_PROGRESS, .progress = report});
}

static void writer_take_output(Writer *writer) {
    const Reply *reply = &writer->answer->reply;
    const Query *query = reply->query;
    Strand *strand = writer->strand;
    Progress *progress = &strand->progress;
    Text text = buffer_text(&progress->text);
    if (!strand->has_begun && query->echo) writer_echo(writer);
    // The space that starts every text is no part of an answer that starts one.
    if (!strand->has_begun && query->messages && !query->has_prefill &&
        tokenizer_adds_space(reply->tokenizer))
        text = text_slice(text, text_starts_with(text, TEXT(" ")), text.size);
    strand->has_begun |= query->echo || progress->text.size;
    if (query->request.sampling.logprobs) writer_add_samples(writer);
    if (query->reports_token_ids) writer_add_token_ids(writer);
    writer_count_thinking(writer);
    if (progress->finish == FINISH_LENGTH) turn_parser_mark_cut(strand->parser);
    bool ok = turn_parser_feed(strand->parser, text, progress->finish, writer_add_piece, writer);
    if (progress->finish && !strand->may_think) writer_close_thought(writer, false);
    writer_add_content(writer, TEXT(""));

    Choice *choice = writer->choice;
    writer->out->failed |= !ok || choice->reasoning.failed || choice->content.failed ||
                           choice->calls.failed || choice->tokens.failed ||
                           choice->token_ids.failed;
    buffer_truncate(&progress->text, 0);
    buffer_truncate(&progress->samples, 0);
    if (query->has_prompt_logprobs && !choice->prompt_samples.size) {
        buffer_free(&choice->prompt_samples);
        choice->prompt_samples = progress->prompt_samples;
        progress->prompt_samples = (Buffer){0};
    }
    buffer_free(&progress->prompt_samples);
}

static void writer_finish(const Writer *writer) {
    const Progress *progress = &writer->strand->progress;
    Choice *choice = writer->choice;
    if (progress->finish == FINISH_LENGTH) {
        choice->ending = ENDING_LENGTH;
    } else if (choice->calls.size) {
        choice->ending = ENDING_TOOL_CALLS;
    } else if (progress->stop_index >= 0) {
        choice->ending = ENDING_STOP_TEXT;
        choice->stop = writer->answer->reply.query->request.stops[progress->stop_index];
    } else {
        choice->ending = ENDING_STOP;
    }
    writer->answer->reply.usage = answer_usage(writer->answer);
    writer_emit(writer, (Event){.kind = EVENT_FINISH});
}

// ---- All choices ----

bool answer_open(Answer *answer, const Buffer *prompts, Arena *arena) {
    Reply *reply = &answer->reply;
    const Query *query = reply->query;
    size_t count = query->count_only ? 0 : query->prompt_count * query->choice_count;
    reply->state = arena_allocate(arena, 1, answer->dialect->state_size);
    reply->choices = ARENA_NEW(arena, Choice, count);
    answer->strands = ARENA_NEW(arena, Strand, count);
    if (!reply->state || !reply->choices || !answer->strands) return false;
    reply->choice_count = count;
    for (size_t i = 0; i < query->prompt_count; i++)
        reply->usage.prompt_count += BUFFER_COUNT(&prompts[i], int32_t);
    for (size_t i = 0; i < count; i++) {
        const Buffer *prompt = &prompts[i / query->choice_count];
        answer->strands[i] = (Strand){.prompt = BUFFER_ITEMS(prompt, int32_t),
                                      .prompt_size = BUFFER_COUNT(prompt, int32_t),
                                      .parser = turn_parser_create(&query->plan),
                                      .may_think = query->plan.thinking != THINKING_NEVER};
        if (!answer->strands[i].parser) return false;
        reply->choices[i].prompt = token_list_of(prompt);
    }
    return true;
}

Usage answer_usage(const Answer *answer) {
    const Reply *reply = &answer->reply;
    Usage usage = {.prompt_count = reply->usage.prompt_count};
    double start = INFINITY, first = INFINITY, last = 0;
    for (size_t i = 0; i < reply->choice_count; i++) {
        const Strand *strand = &answer->strands[i];
        const Progress *progress = &strand->progress;
        if (i % reply->query->choice_count == 0) usage.cached_count += progress->cached_count;
        usage.generated_count += progress->generated_count;
        usage.drafted_count += progress->drafted_count;
        usage.kept_draft_count += progress->kept_draft_count;
        if (strand->has_thought) usage.reasoning_count += strand->thinking_count;
        if (!progress->first_token_seconds) continue;
        start = fmin(start, progress->start_seconds);
        first = fmin(first, progress->first_token_seconds);
        last = fmax(last, progress->last_token_seconds);
    }
    if (last) {
        usage.prompt_seconds = first - start;
        usage.generation_seconds = last - first;
    }
    return usage;
}

const Error *answer_failure(const Answer *answer) {
    for (size_t i = 0; i < answer->reply.choice_count; i++) {
        const Progress *progress = &answer->strands[i].progress;
        if (progress->finish == FINISH_ERROR) return &progress->error;
    }
    return NULL;
}

bool answer_is_complete(const Answer *answer) {
    for (size_t i = 0; i < answer->reply.choice_count; i++) {
        if (!answer->strands[i].progress.finish) return false;
    }
    return true;
}

size_t answer_sample_count(const Answer *answer) {
    size_t count = 0;
    for (size_t i = 0; i < answer->reply.choice_count; i++) {
        const Strand *strand = &answer->strands[i];
        if (!strand_has_output(strand)) continue;
        count += BUFFER_COUNT(&strand->progress.samples, Sample) +
                 BUFFER_COUNT(&strand->progress.prompt_samples, Sample);
    }
    return count;
}

static size_t choice_held_bytes(const Choice *choice) {
    size_t bytes =
        choice->reasoning.size + choice->content.size + choice->calls.size + choice->token_ids.size;
    const ToolCall *calls = BUFFER_ITEMS(&choice->calls, ToolCall);
    for (size_t i = 0; i < BUFFER_COUNT(&choice->calls, ToolCall); i++)
        bytes += calls[i].name.size + calls[i].arguments.size;
    return bytes;
}

size_t answer_write_bytes(const Answer *answer) {
    const Reply *reply = &answer->reply;
    const Query *query = reply->query;
    const Sampling *sampling = &query->request.sampling;
    size_t prompt_token_bytes =
        (size_t)(query->echo + query->reports_token_ids + query->is_verbose) * TOKEN_BYTES +
        (query->has_prompt_logprobs ? (size_t)(query->prompt_top_count + 1) * LOGPROB_BYTES : 0);
    bool is_complete = answer_is_complete(answer);
    size_t bytes = EVENT_BYTES, count = answer_sample_count(answer);
    for (size_t i = 0; i < reply->choice_count; i++) {
        const Strand *strand = &answer->strands[i];
        bytes += strand->progress.text.size;
        // A stream tells of the prompt first, and a whole reply at its end.
        if (is_complete || (query->stream && !strand->has_begun))
            bytes += strand->prompt_size * prompt_token_bytes;
        if (!is_complete) continue;
        bytes += EVENT_BYTES + query->settings_bytes + choice_held_bytes(&reply->choices[i]);
        count += BUFFER_COUNT(&reply->choices[i].tokens, ScoredToken);
    }
    const Json *repeated = is_complete ? query->repeated : NULL;
    for (size_t i = 0; repeated && i < repeated->count; i++) bytes += repeated->items[i].text.size;
    return bytes +
           count * (sampling->logprobs ? (sampling->top_count + 1) * LOGPROB_BYTES : TOKEN_BYTES);
}

size_t answer_held_bytes(const Answer *answer) {
    size_t bytes = 0;
    for (size_t i = 0; i < answer->reply.choice_count; i++) {
        const Choice *choice = &answer->reply.choices[i];
        const Progress *progress = &answer->strands[i].progress;
        bytes += choice_held_bytes(choice) + choice->tokens.capacity + progress->text.capacity +
                 progress->samples.capacity + progress->prompt_samples.size +
                 choice->prompt_samples.size;
    }
    return bytes;
}

void answer_write(Answer *answer, Buffer *out) {
    Reply *reply = &answer->reply;
    if (reply->query->timings_per_token) reply->usage = answer_usage(answer);
    for (size_t i = 0; i < reply->choice_count; i++) {
        Writer writer = {answer, i, &answer->strands[i], &reply->choices[i], out};
        if (writer.choice->ending) continue;
        writer.choice->usage = strand_usage(writer.strand);
        if (strand_has_progress(writer.strand, reply->query)) writer_report_progress(&writer);
        if (strand_has_output(writer.strand)) writer_take_output(&writer);
        if (writer.strand->progress.finish) writer_finish(&writer);
    }
    if (!answer_is_complete(answer)) return;
    if (reply->query->stream) {
        answer->dialect->write_event(reply, &(Event){EVENT_END, .text = TEXT("")}, out);
    } else {
        answer->dialect->write_whole(reply, out);
    }
}

static void choice_free(Choice *choice) {
    ToolCall *calls = BUFFER_ITEMS(&choice->calls, ToolCall);
    for (size_t i = 0; i < BUFFER_COUNT(&choice->calls, ToolCall); i++) {
        buffer_free(&calls[i].name);
        buffer_free(&calls[i].arguments);
    }
    buffer_free(&choice->reasoning);
    buffer_free(&choice->content);
    buffer_free(&choice->calls);
    buffer_free(&choice->tokens);
    buffer_free(&choice->token_ids);
    buffer_free(&choice->prompt_samples);
}

void answer_free(Answer *answer) {
    for (size_t i = 0; i < answer->reply.choice_count; i++) {
        Strand *strand = &answer->strands[i];
        choice_free(&answer->reply.choices[i]);
        progress_free(&strand->progress);
        turn_parser_free(strand->parser);
        buffer_free(&strand->thinking_tail);
    }
}
