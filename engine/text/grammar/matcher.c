// Matchers, and the cache of the grammars that they share.
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/queue.h>

#include "base/common.h"
#include "engine/text/grammar/checker.h"

enum {
    AUTOMATON_LIMIT_BYTES = 16 << 20, // above it, an automaton forgets all that no matcher is at
    // What a matcher earns with each call. It saves up to the limit, for the few hard places of a
    // large grammar, but cannot make every step of the engine slow.
    WORK_FOR_CALL = AUTOMATON_WORK_LIMIT / 16,
    TEXT_BYTES_FOR_CALL = 64, // so much text earns as much work as a token
    MAX_IDLE_GRAMMARS = 32,
    IDLE_LIMIT_BYTES = 32 << 20,
};

typedef struct Compiled {
    TAILQ_ENTRY(Compiled) link;
    TAILQ_HEAD(, Matcher) matchers;
    Buffer source;
    Grammar grammar;
    Automaton automaton; // belongs to the matching thread while there are matchers
    atomic_size_t size_bytes, matcher_count;
} Compiled;

struct GrammarCache {
    const Tokenizer *tokenizer;
    int32_t vocabulary_size;
    pthread_mutex_t lock; // guards the lists, and the making of `index`
    TokenIndex *index;
    TAILQ_HEAD(, Compiled) grammars; // the last used comes first
};

struct Matcher {
    TAILQ_ENTRY(Matcher) link;
    GrammarCache *cache;
    Compiled *compiled;
    StateId state;
    Checker checker; // used only if the grammar has marks
    long work_saved;
    bool owns_cache;
    uint32_t mask[];
};

// ---- The cache ----

static void compiled_free(Compiled *compiled) {
    if (!compiled) return;
    automaton_free(&compiled->automaton);
    buffer_free(&compiled->grammar.nodes);
    buffer_free(&compiled->source);
    free(compiled);
}

// An automaton that has run out of memory claims any size.
static void compiled_measure(Compiled *compiled) {
    compiled->size_bytes = compiled->source.size + compiled->grammar.nodes.size +
                           MIN(automaton_size_bytes(&compiled->automaton), IDLE_LIMIT_BYTES);
}

static bool compile(Compiled *compiled, const Tokenizer *tokenizer, Text gbnf, const char *root,
                    Error *error) {
    TAILQ_INIT(&compiled->matchers);
    if (!gbnf_parse(gbnf, root, tokenizer, &compiled->grammar, error)) return false;
    if (compiled->grammar.root == NODE_NOTHING)
        return error_set(error, ERROR_INVALID, "no text matches the grammar");
    buffer_append_text(&compiled->source, gbnf);
    if (compiled->source.failed) return error_memory(error);
    if (!automaton_init(&compiled->automaton, &compiled->grammar, error)) return false;
    compiled_measure(compiled);
    return true;
}

GrammarCache *grammar_cache_create(const Tokenizer *tokenizer, int32_t vocabulary_size,
                                   Error *error) {
    GrammarCache *cache = malloc(sizeof *cache);
    if (!cache) {
        error_memory(error);
        return NULL;
    }
    *cache = (GrammarCache){.tokenizer = tokenizer,
                            .vocabulary_size = vocabulary_size,
                            .lock = PTHREAD_MUTEX_INITIALIZER};
    TAILQ_INIT(&cache->grammars);
    return cache;
}

void grammar_cache_free(GrammarCache *cache) {
    if (!cache) return;
    for (Compiled *compiled = TAILQ_FIRST(&cache->grammars), *next; compiled; compiled = next) {
        next = TAILQ_NEXT(compiled, link);
        compiled_free(compiled);
    }
    token_index_free(cache->index);
    pthread_mutex_destroy(&cache->lock);
    free(cache);
}

// Drops the oldest grammars that have no matcher, down to the limits. The lock is held.
static void trim_cache(GrammarCache *cache) {
    size_t kept_count = 0, kept_bytes = 0;
    for (Compiled *compiled = TAILQ_FIRST(&cache->grammars), *next; compiled; compiled = next) {
        next = TAILQ_NEXT(compiled, link);
        if (!TAILQ_EMPTY(&compiled->matchers)) continue;
        compiled_measure(compiled);
        size_t size_bytes = compiled->size_bytes;
        if (kept_count < MAX_IDLE_GRAMMARS && kept_bytes + size_bytes <= IDLE_LIMIT_BYTES) {
            kept_count++;
            kept_bytes += size_bytes;
        } else {
            TAILQ_REMOVE(&cache->grammars, compiled, link);
            compiled_free(compiled);
        }
    }
}

// Joins the matcher to the cached grammar of this source, or else to `fresh`, which may be NULL.
static void attach(Matcher *matcher, Text gbnf, Compiled *fresh) {
    GrammarCache *cache = matcher->cache;
    pthread_mutex_lock(&cache->lock);
    Compiled *found = TAILQ_FIRST(&cache->grammars);
    while (found && !text_equal(buffer_text(&found->source), gbnf)) found = TAILQ_NEXT(found, link);
    if (found) TAILQ_REMOVE(&cache->grammars, found, link);
    matcher->compiled = found ? found : fresh;
    if (matcher->compiled) {
        TAILQ_INSERT_HEAD(&cache->grammars, matcher->compiled, link);
        TAILQ_INSERT_HEAD(&matcher->compiled->matchers, matcher, link);
        matcher->compiled->matcher_count++;
    }
    pthread_mutex_unlock(&cache->lock);
}

// ---- Matchers ----

static Matcher *create(GrammarCache *cache, Text gbnf, const char *root, size_t word_count,
                       Error *error) {
    Matcher *matcher = malloc(sizeof *matcher + word_count * sizeof(uint32_t));
    if (!matcher) {
        error_memory(error);
        return NULL;
    }
    *matcher = (Matcher){.cache = cache, .state = STATE_START, .work_saved = AUTOMATON_WORK_LIMIT};
    attach(matcher, gbnf, NULL);
    if (matcher->compiled) return matcher;

    // Compiling happens outside the lock, so another thread may get there first.
    Compiled *fresh = calloc(1, sizeof *fresh);
    if (fresh ? compile(fresh, cache->tokenizer, gbnf, root, error) : error_memory(error))
        attach(matcher, gbnf, fresh);
    if (matcher->compiled != fresh) compiled_free(fresh);
    if (matcher->compiled) return matcher;
    free(matcher);
    return NULL;
}

Matcher *matcher_create(GrammarCache *cache, Text gbnf, Error *error) {
    pthread_mutex_lock(&cache->lock);
    if (!cache->index) cache->index = token_index_create(cache->tokenizer, cache->vocabulary_size);
    const TokenIndex *index = cache->index;
    pthread_mutex_unlock(&cache->lock);
    if (index) return create(cache, gbnf, "root", index->word_count, error);
    error_memory(error);
    return NULL;
}

Matcher *matcher_create_alone(const Tokenizer *tokenizer, Text gbnf, const char *root,
                              Error *error) {
    GrammarCache *cache = grammar_cache_create(tokenizer, 0, error);
    Matcher *matcher = cache ? create(cache, gbnf, root, 0, error) : NULL;
    if (matcher) {
        matcher->owns_cache = true;
    } else {
        grammar_cache_free(cache);
    }
    return matcher;
}

void matcher_free(Matcher *matcher) {
    if (!matcher) return;
    pthread_mutex_lock(&matcher->cache->lock);
    TAILQ_REMOVE(&matcher->compiled->matchers, matcher, link);
    matcher->compiled->matcher_count--;
    trim_cache(matcher->cache);
    pthread_mutex_unlock(&matcher->cache->lock);
    if (matcher->owns_cache) grammar_cache_free(matcher->cache);
    checker_free(&matcher->checker);
    free(matcher);
}

size_t matcher_own_bytes(const Matcher *matcher) {
    if (!matcher) return 0;
    const Checker *checker = &matcher->checker;
    return sizeof *matcher + DIVIDE_UP((size_t)matcher->cache->vocabulary_size, 8) +
           checker->levels.size + checker->recent.size + interner_size_bytes(&checker->seen) +
           interner_size_bytes(&checker->used_up);
}

size_t matcher_shared_bytes(const Matcher *matcher) {
    return matcher ? matcher->compiled->size_bytes / matcher->compiled->matcher_count : 0;
}

// Replaces the automaton by one that has only the states of its matchers. The lock is held.
static bool renew(Compiled *compiled, Error *error) {
    Buffer states = {0};
    Matcher *matcher;
    TAILQ_FOREACH (matcher, &compiled->matchers, link)
        buffer_append(&states, &matcher->state, sizeof matcher->state);
    StateId *moved = BUFFER_ITEMS(&states, StateId);
    Automaton fresh;
    bool ok =
        automaton_init(&fresh, &compiled->grammar, error) &&
        (!states.failed || error_memory(error)) &&
        automaton_move(&compiled->automaton, &fresh, moved, BUFFER_COUNT(&states, StateId), error);
    if (ok && automaton_size_bytes(&fresh) > AUTOMATON_LIMIT_BYTES / 2)
        ok = error_set(error, ERROR_INVALID, "the text nests too deeply in the grammar");
    automaton_free(ok ? &compiled->automaton : &fresh);
    if (ok) {
        compiled->automaton = fresh;
        TAILQ_FOREACH (matcher, &compiled->matchers, link) matcher->state = *moved++;
    }
    buffer_free(&states);
    return ok;
}

// The matcher's automaton, with room and work for one token.
static Automaton *prepare(Matcher *matcher, Error *error) {
    Automaton *automaton = &matcher->compiled->automaton;
    if (automaton_size_bytes(automaton) > AUTOMATON_LIMIT_BYTES) {
        pthread_mutex_lock(&matcher->cache->lock);
        bool ok = renew(matcher->compiled, error);
        pthread_mutex_unlock(&matcher->cache->lock);
        if (!ok) return NULL;
    }
    automaton->work_left = MIN(matcher->work_saved + WORK_FOR_CALL, AUTOMATON_WORK_LIMIT);
    return automaton;
}

static bool filter_mask(Matcher *matcher, Automaton *automaton, Error *error) {
    if (!automaton->grammar->marks) return true;
    bool has_any = checker_filter(&matcher->checker, matcher->cache->index, automaton,
                                  matcher->state, matcher->mask);
    if (checker_failed(&matcher->checker)) return error_memory(error);
    return automaton_check(automaton, error) &&
           (has_any || error_set(error, ERROR_INVALID,
                                 "no value is left that satisfies the schema's 'uniqueItems', "
                                 "'minProperties' or 'multipleOf'"));
}

// Takes the checker past a piece of text that leads to `next`. STATE_DEAD if it does not pass.
static StateId check_piece(Matcher *matcher, Automaton *automaton, Text piece, StateId next) {
    if (!automaton->grammar->marks || next == STATE_DEAD) return next;
    return checker_accept(&matcher->checker, automaton, matcher->state, piece, next) ? next
                                                                                     : STATE_DEAD;
}

static bool may_end(Matcher *matcher, Automaton *automaton) {
    return automaton_expand(automaton, matcher->state)->complete &&
           checker_may_end(&matcher->checker.reader, automaton, matcher->state);
}

const uint32_t *matcher_mask(Matcher *matcher, Error *error) {
    Automaton *automaton = prepare(matcher, error);
    if (!automaton) return NULL;
    bool ok =
        token_index_mask(matcher->cache->index, automaton, matcher->state, matcher->mask, error) &&
        filter_mask(matcher, automaton, error);
    matcher->work_saved = automaton->work_left;
    compiled_measure(matcher->compiled);
    return ok ? matcher->mask : NULL;
}

static StateId step(Matcher *matcher, Automaton *automaton, int32_t token) {
    const GrammarCache *cache = matcher->cache;
    StateId state = matcher->state;
    if (token < 0 || token >= cache->vocabulary_size) return STATE_DEAD;
    if (tokenizer_is_end(cache->tokenizer, token))
        return may_end(matcher, automaton) ? state : STATE_DEAD;
    Text piece = tokenizer_piece(cache->tokenizer, token);
    if (!piece.size) return STATE_DEAD;
    StateId as_text = tokenizer_is_control(cache->tokenizer, token) ? STATE_DEAD : state;
    for (size_t i = 0; i < piece.size; i++)
        as_text = automaton_step(automaton, as_text, (uint8_t)piece.data[i]);
    return check_piece(matcher, automaton, piece,
                       automaton_step_token(automaton, state, (uint32_t)token, as_text));
}

bool matcher_accept(Matcher *matcher, int32_t token, Error *error) {
    Automaton *automaton = prepare(matcher, error);
    if (!automaton) return false;
    StateId next = step(matcher, automaton, token);
    matcher->work_saved = automaton->work_left;
    if (!automaton_check(automaton, error)) return false;
    if (next == STATE_DEAD)
        return error_set(error, ERROR_INVALID, "the grammar does not allow token %d here", token);
    matcher->state = next;
    return true;
}

size_t matcher_accept_text(Matcher *matcher, Text text, Error *error) {
    size_t size = 0;
    for (StateId next = matcher->state; size < text.size && next != STATE_DEAD;) {
        Automaton *automaton = prepare(matcher, error);
        if (!automaton) break;
        for (size_t end = MIN(size + TEXT_BYTES_FOR_CALL, text.size); size < end; size++) {
            next = automaton_step(automaton, matcher->state, (uint8_t)text.data[size]);
            next = check_piece(matcher, automaton, text_slice(text, size, size + 1), next);
            if (next == STATE_DEAD) break;
            matcher->state = next;
        }
        matcher->work_saved = automaton->work_left;
        if (!automaton_check(automaton, error)) return 0;
    }
    return size;
}

void matcher_restart(Matcher *matcher) {
    matcher->state = STATE_START;
    checker_free(&matcher->checker);
    matcher->checker = (Checker){0};
}

void matcher_join(Matcher *matcher, const Matcher *other) {
    matcher->state = other->state;
    checker_copy(&matcher->checker, &other->checker);
}

bool matcher_is_complete(Matcher *matcher) {
    Automaton *automaton = prepare(matcher, &(Error){0});
    if (!automaton) return false;
    bool complete = may_end(matcher, automaton);
    matcher->work_saved = MIN(matcher->work_saved, automaton->work_left); // it earns none
    return complete;
}
