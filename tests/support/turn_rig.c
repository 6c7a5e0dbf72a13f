#include "tests/support/turn_rig.h"

#include <stdlib.h>

#include "base/common.h"
#include "engine/text/grammar/grammar.h"
#include "server/api/openai.h"
#include "tests/support/small_tokenizer.h"

ChatTemplate *turn_rig_load_template(const char *path, Error *error) {
    return chat_template_load(&(Checkpoint){.path = "no model"}, path, TEXT("<s>"), TEXT("</s>"),
                              error);
}

bool turn_rig_open(TurnRig *rig, const ChatTemplate *chat, const Json *body) {
    static const Defaults defaults = {.request.max_tokens = -1, .reasoning_budget = -1};
    static Tokenizer *tokenizer;
    if (!tokenizer) tokenizer = small_tokenizer_create();
    rig->prompter = (Prompter){tokenizer, chat};
    rig->query = query_create(&defaults, 0, tokenizer_size(tokenizer));
    return OPENAI_CHAT.read(body, &rig->arena, &rig->query, &rig->error) &&
           prompt_build(&rig->prompter, &rig->query, 0, &rig->arena, &rig->tokens, &rig->error);
}

void turn_rig_free(TurnRig *rig) {
    buffer_free(&rig->tokens);
    arena_free(&rig->arena);
}

bool turn_rig_allows(const TurnRig *rig, Text answer, Error *error) {
    static GrammarCache *cache;
    const Tokenizer *tokenizer = rig->prompter.tokenizer;
    if (!rig->query.plan.grammar.size) return true;
    if (!cache) cache = grammar_cache_create(tokenizer, tokenizer_size(tokenizer), error);
    Matcher *matcher = cache ? matcher_create(cache, rig->query.plan.grammar, error) : NULL;
    bool ok = matcher != NULL;
    Error refusal;
    for (size_t i = 0; ok && i <= answer.size; i++)
        ok = matcher_accept(matcher, i < answer.size ? (uint8_t)answer.data[i] : SMALL_END,
                            &refusal);
    matcher_free(matcher);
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

void turn_rig_read(const TurnRig *rig, Text answer, size_t most_bytes, uint64_t seed, Buffer *out) {
    Reading reading = {cJSON_CreateArray()};
    TurnParser *parser = turn_parser_create(&rig->query.plan);
    for (bool is_last = false; !is_last;) {
        size_t wanted = most_bytes ? random_next(&seed) % (most_bytes + 1) : SIZE_MAX;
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

bool turn_rig_reads_alike(const TurnRig *rig, Text answer) {
    Buffer whole = {0}, cut = {0};
    turn_rig_read(rig, answer, 0, 0, &whole);
    bool is_alike = true;
    for (size_t most_bytes = 1; is_alike && most_bytes <= 64; most_bytes *= 2) {
        buffer_truncate(&cut, 0);
        turn_rig_read(rig, answer, most_bytes, answer.size, &cut);
        is_alike = text_equal(buffer_text(&whole), buffer_text(&cut));
    }
    buffer_free(&whole);
    buffer_free(&cut);
    return is_alike;
}
