#include "tests/support/turn_rig.h"

#include <stdlib.h>

#include "base/common.h"
#include "engine/text/grammar/grammar.h"
#include "engine/text/turn/controls.h"
#include "server/api/openai.h"
#include "tests/support/small_tokenizer.h"

static Tokenizer *shared_tokenizer;

void turn_rig_add_markers(char *const *markers, int count) {
    shared_tokenizer = small_tokenizer_create_with(markers, count);
}

static const Tokenizer *turn_rig_tokenizer(void) {
    if (!shared_tokenizer) turn_rig_add_markers(NULL, 0);
    return shared_tokenizer;
}

ChatTemplate *turn_rig_load_template(const char *path, Error *error) {
    return chat_template_load(&(Checkpoint){.path = "no model"}, (ChatChoice){path}, TEXT("<s>"),
                              TEXT("</s>"), turn_rig_tokenizer(), error);
}

bool turn_rig_open(TurnRig *rig, const ChatTemplate *chat, const Json *body) {
    static const Defaults defaults = {.request.max_tokens = -1, .reasoning_budget = -1};
    const Tokenizer *tokenizer = turn_rig_tokenizer();
    rig->prompter = (Prompter){tokenizer, chat};
    rig->query = query_create(&defaults, 0, tokenizer_size(tokenizer));
    return OPENAI_CHAT.read(body, &rig->arena, &rig->query, &rig->error) &&
           prompt_build(&rig->prompter, &rig->query, 0, &rig->arena, &rig->tokens, &rig->error);
}

void turn_rig_free(TurnRig *rig) {
    buffer_free(&rig->tokens);
    arena_free(&rig->arena);
}

static bool is_spelled(const TurnPlan *plan, int32_t token) {
    for (size_t i = 0; i < plan->spelled_token_count; i++)
        if (plan->spelled_tokens[i] == token) return true;
    return false;
}

// `controls` are the parts of `answer` that come as tokens, and not byte by byte.
static bool allows(const TurnRig *rig, Text answer, const Buffer *controls, Error *error) {
    static GrammarCache *cache;
    const Tokenizer *tokenizer = rig->prompter.tokenizer;
    const TurnPlan *plan = &rig->query.plan;
    if (plan->grammar.size && !cache)
        cache = grammar_cache_create(tokenizer, tokenizer_size(tokenizer), error);
    Matcher *matcher =
        plan->grammar.size && cache ? matcher_create(cache, plan->grammar, error) : NULL;
    bool ok = matcher || !plan->grammar.size;
    Error refusal;
    for (size_t at = 0, next = 0; ok && at <= answer.size; at++) {
        int32_t token = at < answer.size ? (uint8_t)answer.data[at] : SMALL_END;
        if (next < BUFFER_COUNT(controls, Control) &&
            BUFFER_ITEMS(controls, Control)[next].start == at) {
            Control control = BUFFER_ITEMS(controls, Control)[next++];
            token = control.token;
            at = control.end - 1;
            ok = is_spelled(plan, token);
        }
        ok = ok && (!matcher || matcher_accept(matcher, token, &refusal));
    }
    matcher_free(matcher);
    return ok;
}

bool turn_rig_allows(const TurnRig *rig, Text answer, Error *error) {
    return allows(rig, answer, &(Buffer){0}, error);
}

bool turn_rig_allows_tokens(const TurnRig *rig, Text answer, Error *error) {
    Buffer controls = {0};
    bool ok = controls_find(rig->prompter.tokenizer, answer, &controls, error) &&
              allows(rig, answer, &controls, error);
    buffer_free(&controls);
    return ok;
}

typedef struct {
    cJSON *runs;
    TurnPieceKind kind;
    Buffer text, id;
} Reading;

static void end_run(Reading *reading) {
    static const char *const names[] = {"reasoning", "content", "call", "arguments"};
    if (!reading->text.size) return;
    cJSON *run = cJSON_CreateArray();
    api_append(run, cJSON_CreateString(names[reading->kind]));
    api_append(run, json_create_text(buffer_text(&reading->text)));
    api_append(run, json_create_text(buffer_text(&reading->id)));
    api_append(reading->runs, run);
    buffer_free(&reading->text);
    buffer_free(&reading->id);
}

static bool continues_character(char byte) {
    return (byte & 0xc0) == 0x80;
}

static void add_piece(void *context, const TurnPiece *piece) {
    Reading *reading = context;
    if (!piece->text.size || continues_character(piece->text.data[0])) abort();
    if (piece->kind != reading->kind || piece->kind == TURN_CALL) end_run(reading);
    reading->kind = piece->kind;
    buffer_append_text(&reading->text, piece->text);
    buffer_append_text(&reading->id, piece->id);
}

// The first feed has `first_bytes`, unless that is 0.
static void read_in_feeds(const TurnRig *rig, Text answer, size_t first_bytes, size_t most_bytes,
                          uint64_t seed, Buffer *out) {
    Reading reading = {cJSON_CreateArray()};
    TurnParser *parser = turn_parser_create(&rig->query.plan);
    for (bool is_last = false; !is_last; first_bytes = 0) {
        size_t wanted = most_bytes ? random_next(&seed) % (most_bytes + 1) : SIZE_MAX;
        if (first_bytes) wanted = first_bytes;
        size_t size = MIN(wanted, answer.size);
        while (size < answer.size && continues_character(answer.data[size])) size++;
        is_last = wanted > answer.size; // so the last feed may be an empty one
        if (!parser ||
            !turn_parser_feed(parser, text_slice(answer, 0, size), is_last, add_piece, &reading))
            abort();
        answer = text_slice(answer, size, answer.size);
    }
    turn_parser_free(parser);
    end_run(&reading);
    json_print(reading.runs, out);
}

void turn_rig_read(const TurnRig *rig, Text answer, size_t most_bytes, uint64_t seed, Buffer *out) {
    read_in_feeds(rig, answer, 0, most_bytes, seed, out);
}

// With `in_halves` it tries each size of a first feed, and otherwise several sizes of all feeds.
static bool reads_alike(const TurnRig *rig, Text answer, bool in_halves) {
    Buffer whole = {0}, cut = {0};
    turn_rig_read(rig, answer, 0, 0, &whole);
    bool is_alike = true;
    for (size_t size = 1; is_alike && size <= (in_halves ? answer.size : 64);
         size += in_halves ? 1 : size) {
        buffer_truncate(&cut, 0);
        read_in_feeds(rig, answer, in_halves ? size : 0, in_halves ? 0 : size, answer.size, &cut);
        is_alike = text_equal(buffer_text(&whole), buffer_text(&cut));
    }
    buffer_free(&whole);
    buffer_free(&cut);
    return is_alike;
}

bool turn_rig_reads_alike(const TurnRig *rig, Text answer) {
    return reads_alike(rig, answer, false);
}

bool turn_rig_reads_halves_alike(const TurnRig *rig, Text answer) {
    return reads_alike(rig, answer, true);
}
