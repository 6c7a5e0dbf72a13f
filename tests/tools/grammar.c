// Drives the grammar engine for the Python tests and benchmarks: grammar MODEL REQUESTS.json
//
// A request has a "schema" (a response's, unless "mode" is "arguments" or "forgiving"), or "gbnf"
// (with "markers", which define the rule `free`), or a custom tool's "lark" or "regex" (as a JSON
// string, or raw and followed by a "terminator", beside which there may be an "other_terminator"),
// and any of these. Each prints one line of JSON, with an "error" or with answers of the same
// names.
//   "texts"   whether each is a whole match
//   "tokens"  the mask before each and after the last, in hexadecimal
//   "walks"   so many random texts, chosen through the masks by matchers that take turns; with
//             "max_tokens", those that are longer are left out
//   "timed"   the milliseconds of CPU time that each token of this text takes
#include <stdio.h>
#include <stdlib.h>

#include "base/common.h"
#include "engine/text/grammar/custom.h"
#include "engine/text/grammar/masks.h"
#include "engine/text/grammar/schema.h"
#include "kernels/ops/sampling.h"

enum { MAX_MARKERS = 8, MAX_WALKS = 1000, MAX_WALK_TOKENS = 100000, SPARE_LOGITS = 40 };

typedef struct {
    const Tokenizer *tokenizer;
    int32_t size;
    GrammarCache *cache;
    Buffer gbnf, tokens;
    uint64_t random;
    size_t max_tokens; // of a walk, or 0
    Error error;
} Driver;

static double cpu_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

static Matcher *start(Driver *driver) {
    return matcher_create(driver->cache, buffer_text(&driver->gbnf), &driver->error);
}

// Leaves the text's tokens, and then the end token, in `driver->tokens`.
static bool encode(Driver *driver, Text text) {
    buffer_truncate(&driver->tokens, 0);
    TokenizerInput input = {.text = text, .parse_control = true};
    if (!tokenizer_encode(driver->tokenizer, &input, &driver->tokens, &driver->error)) return false;
    buffer_append(&driver->tokens, &(int32_t){tokenizer_eos(driver->tokenizer)}, sizeof(int32_t));
    return true;
}

static bool match_texts(Driver *driver, const Json *texts, cJSON *out) {
    bool ok = true;
    for (size_t i = 0; ok && i < texts->count; i++) {
        Matcher *matcher = start(driver);
        bool matches = ok = matcher && encode(driver, texts->items[i].text);
        for (size_t at = 0; matches && at < BUFFER_COUNT(&driver->tokens, int32_t); at++)
            matches =
                matcher_accept(matcher, BUFFER_ITEMS(&driver->tokens, int32_t)[at], &driver->error);
        ok = ok && (matches || strstr(driver->error.message, "does not allow"));
        cJSON_AddItemToArray(out, cJSON_CreateBool(matches));
        matcher_free(matcher);
    }
    return ok;
}

static bool print_masks(Driver *driver, const Json *tokens, cJSON *out) {
    Matcher *matcher = start(driver);
    bool ok = matcher;
    for (size_t i = 0; ok && i <= tokens->count; i++) {
        const uint32_t *mask = matcher_mask(matcher, &driver->error);
        Buffer digits = {0};
        for (int word = DIVIDE_UP(driver->size, 32); mask && word-- > 0;)
            buffer_printf(&digits, "%08x", mask[word]);
        cJSON_AddItemToArray(out, json_create_text(buffer_text(&digits)));
        buffer_free(&digits);
        ok = mask && (i == tokens->count ||
                      matcher_accept(matcher, (int32_t)tokens->items[i].number, &driver->error));
    }
    matcher_free(matcher);
    return ok;
}

// Any allowed token, but often one that closes something, so that walks end soon.
static int32_t choose(Driver *driver, const uint32_t *mask) {
    bool closing = random_next(&driver->random) % 4 == 0;
    buffer_truncate(&driver->tokens, 0);
    for (int32_t token = 0; token < driver->size; token++) {
        if (!mask_allows(mask, (int32_t)token)) continue;
        Text piece = tokenizer_piece(driver->tokenizer, token);
        bool closes = tokenizer_is_end(driver->tokenizer, token) ||
                      (piece.size == 1 && strchr("\"]}", piece.data[0]));
        if (closing && closes) return token;
        buffer_append(&driver->tokens, &token, sizeof token);
    }
    size_t count = BUFFER_COUNT(&driver->tokens, int32_t);
    return count ? BUFFER_ITEMS(&driver->tokens, int32_t)[random_next(&driver->random) % count]
                 : -1;
}

// Takes one token, and frees the matcher if that ends its text.
static bool walk_on(Driver *driver, Matcher **matcher, Buffer *text) {
    const uint32_t *mask = matcher_mask(*matcher, &driver->error);
    int32_t token = mask ? choose(driver, mask) : -1;
    if (!mask || !matcher_accept(*matcher, token, &driver->error)) return false;
    if (tokenizer_is_end(driver->tokenizer, token)) {
        matcher_free(*matcher);
        *matcher = NULL;
        return true;
    }
    Text piece = tokenizer_piece(driver->tokenizer, token);
    for (size_t i = 0; i < piece.size; i++) buffer_printf(text, "%02x", (uint8_t)piece.data[i]);
    return true;
}

static bool walk(Driver *driver, const Json *walks, cJSON *out) {
    Matcher *matchers[MAX_WALKS] = {0};
    Buffer texts[MAX_WALKS] = {0};
    size_t count = MIN((size_t)walks->number, MAX_WALKS);
    bool ok = true;
    for (size_t i = 0; ok && i < count; i++) ok = (matchers[i] = start(driver)) != NULL;
    for (size_t round = 0, running = count; ok && running; round++) {
        if (round && round == driver->max_tokens) break;
        ok = round < MAX_WALK_TOKENS ||
             error_set(&driver->error, ERROR_INVALID, "a walk never ends");
        for (size_t i = 0; ok && i < count; i++) {
            if (!matchers[i]) continue;
            ok = walk_on(driver, &matchers[i], &texts[i]);
            running -= !matchers[i];
        }
    }
    for (size_t i = 0; i < count; i++) {
        if (!matchers[i]) cJSON_AddItemToArray(out, json_create_text(buffer_text(&texts[i])));
        matcher_free(matchers[i]);
        buffer_free(&texts[i]);
    }
    return ok;
}

static bool time_tokens(Driver *driver, const Json *text, cJSON *out) {
    Matcher *matcher = start(driver);
    bool ok = matcher && encode(driver, text->text);
    for (size_t at = 0; ok && at < BUFFER_COUNT(&driver->tokens, int32_t); at++) {
        double before = cpu_ms();
        ok = matcher_mask(matcher, &driver->error) &&
             matcher_accept(matcher, BUFFER_ITEMS(&driver->tokens, int32_t)[at], &driver->error);
        cJSON_AddItemToArray(out, cJSON_CreateNumber(cpu_ms() - before));
    }
    matcher_free(matcher);
    return ok;
}

static bool write_custom(Driver *driver, const Json *request, CustomGrammar grammar) {
    Text terminator = json_text(json_get(request, "terminator"));
    Text both[] = {terminator, json_text(json_get(request, "other_terminator"))};
    buffer_printf(&driver->gbnf, "root ::= %s input ", terminator.size ? "" : "[\"]");
    grammar_append_literal(&driver->gbnf, terminator.size ? terminator : TEXT("\""));
    buffer_append_text(&driver->gbnf, TEXT("\n"));
    return custom_grammar_append(&(long){0}, &driver->gbnf, "input", grammar, both,
                                 !!both[0].size + !!both[1].size, &driver->error);
}

static bool write_grammar(Driver *driver, const Json *request) {
    buffer_truncate(&driver->gbnf, 0);
    const Json *lark = json_get(request, "lark"), *regex = json_get(request, "regex");
    if (lark) return write_custom(driver, request, (CustomGrammar){CUSTOM_LARK, lark->text});
    if (regex) return write_custom(driver, request, (CustomGrammar){CUSTOM_REGEX, regex->text});
    const Json *gbnf = json_get(request, "gbnf"), *list = json_get(request, "markers");
    const Json *mode = json_get(request, "mode");
    if (!gbnf)
        return schema_append_part(&(long){0}, &driver->gbnf, "root", json_get(request, "schema"),
                                  NULL,
                                  text_is(json_text(mode), "arguments") ? SCHEMA_STRICT_ARGUMENTS
                                  : mode                                ? SCHEMA_FORGIVING
                                                                        : SCHEMA_RESPONSE,
                                  &driver->error);
    Text markers[MAX_MARKERS];
    size_t count = list ? MIN(list->count, MAX_MARKERS) : 0;
    for (size_t i = 0; i < count; i++) markers[i] = list->items[i].text;
    if (count) grammar_append_text_without(&driver->gbnf, "free", markers, count);
    buffer_append_text(&driver->gbnf, gbnf->text);
    return true;
}

static void answer(Driver *driver, const Json *request) {
    static const struct {
        const char *name;
        bool (*run)(Driver *, const Json *, cJSON *);
    } jobs[] = {
        {"texts", match_texts}, {"tokens", print_masks}, {"walks", walk}, {"timed", time_tokens}};
    cJSON *reply = cJSON_CreateObject();
    const Json *max_tokens = json_get(request, "max_tokens");
    driver->max_tokens = max_tokens ? (size_t)max_tokens->number : 0;
    double before = cpu_ms();
    Matcher *matcher = write_grammar(driver, request) ? start(driver) : NULL;
    cJSON_AddNumberToObject(reply, "compile_ms", cpu_ms() - before);
    bool ok = matcher;
    for (size_t i = 0; ok && i < COUNT_OF(jobs); i++) {
        const Json *input = json_get(request, jobs[i].name);
        if (input) ok = jobs[i].run(driver, input, cJSON_AddArrayToObject(reply, jobs[i].name));
    }
    matcher_free(matcher);
    if (!ok) json_add_text(reply, "error", text_of(driver->error.message));
    if (!ok) cJSON_AddBoolToObject(reply, "unsupported", driver->error.kind == ERROR_UNSUPPORTED);
    Buffer line = {0};
    json_print(reply, &line);
    puts(buffer_text(&line).data);
    buffer_free(&line);
}

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    Driver driver = {0};
    Arena arena = {0};
    Checkpoint *checkpoint = checkpoint_open(argv[1], &driver.error);
    Tokenizer *tokenizer = checkpoint ? tokenizer_load(checkpoint, &driver.error) : NULL;
    checkpoint_close(checkpoint);
    if (tokenizer) {
        driver.tokenizer = tokenizer;
        driver.size = tokenizer_size(tokenizer) + SPARE_LOGITS;
        driver.cache = grammar_cache_create(tokenizer, driver.size, &driver.error);
    }
    const Json *requests = driver.cache ? json_parse_file(&arena, argv[2], &driver.error) : NULL;
    for (size_t i = 0; requests && i < requests->count; i++) answer(&driver, &requests->items[i]);
    if (!requests) fprintf(stderr, "%s\n", driver.error.message);
    grammar_cache_free(driver.cache);
    tokenizer_free(tokenizer);
    buffer_free(&driver.gbnf);
    buffer_free(&driver.tokens);
    arena_free(&arena);
    return requests ? 0 : 3;
}
