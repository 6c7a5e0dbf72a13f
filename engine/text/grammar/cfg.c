#include "engine/text/grammar/cfg.h"

#include <stdlib.h>

#include "base/cancel.h"
#include "base/common.h"
#include "engine/text/grammar/grammar.h"
#include "engine/text/grammar/schema.h"

enum { MAX_DEPTH = 2048 }; // 8 MiB of stack hold that even under AddressSanitizer

void cfg_free(Cfg *cfg) {
    languages_free(&cfg->languages);
    buffer_free(&cfg->bodies);
    buffer_free(&cfg->visits);
}

bool cfg_spend(Cfg *cfg, size_t work) {
    cfg->languages.work += (long)work;
    if (languages_failed(&cfg->languages)) cfg->failed = cfg->failed || !error_memory(cfg->error);
    cfg->failed = cfg->failed || !cancel_check(cfg->error);
    if (cfg->languages.work > SCHEMA_MAX_WORK)
        CFG_FAIL(cfg, ERROR_INVALID, "the grammar takes more than the limit of %d steps to compile",
                 SCHEMA_MAX_WORK);
    return !cfg->failed;
}

bool cfg_descend(Cfg *cfg) {
    if (cfg->depth == MAX_DEPTH)
        CFG_FAIL(cfg, ERROR_INVALID, "the grammar chains more than the limit of %d elements",
                 MAX_DEPTH);
    if (!cfg_spend(cfg, 1)) return false;
    cfg->depth++;
    return true;
}

void *cfg_item(Cfg *cfg, Buffer *items, size_t index, size_t item_bytes) {
    size_t missing = MAX((index + 1) * item_bytes, items->size) - items->size;
    void *added = missing ? buffer_extend(items, missing) : NULL;
    if (added) memset(added, 0, missing);
    cfg->languages.failed |= items->failed;
    return items->failed ? NULL : items->data + index * item_bytes;
}

// ---- Rules ----

Term cfg_rule(Cfg *cfg, uint32_t number) {
    return term_add(&cfg->languages, (Parts){.kind = TERM_RULE, .first = number});
}

Term cfg_add_rule(Cfg *cfg) {
    uint32_t number = BUFFER_COUNT(&cfg->bodies, Term);
    return CFG_ITEM(cfg, &cfg->bodies, Term, number) ? cfg_rule(cfg, number) : TERM_NOTHING;
}

Term cfg_body(const Cfg *cfg, Term rule) {
    return rule ? BUFFER_ITEMS(&cfg->bodies, Term)[parts_of(&cfg->languages, rule).first]
                : TERM_NOTHING;
}

void cfg_set_body(Cfg *cfg, Term rule, Term body) {
    if (rule) BUFFER_ITEMS(&cfg->bodies, Term)[parts_of(&cfg->languages, rule).first] = body;
}

Term cfg_first_part(const Cfg *cfg, Term term) {
    Parts parts = parts_of(&cfg->languages, term);
    return parts.kind == TERM_RULE ? cfg_body(cfg, term) : parts.first;
}

bool cfg_may_start_with_second(const Cfg *cfg, Parts parts) {
    return parts.kind == TERM_CHOICE ||
           (parts.kind == TERM_SEQUENCE && vanishes(&cfg->languages, parts.first));
}

// ---- Choices ----

static Parts as_sequence(const Languages *languages, Term term) {
    Parts parts = parts_of(languages, term);
    return parts.kind == TERM_SEQUENCE ? parts : (Parts){.first = term, .second = TERM_EMPTY};
}

static int compare_starts(const void *left, const void *right, void *languages) {
    Parts a = as_sequence(languages, *(const Term *)left);
    Parts b = as_sequence(languages, *(const Term *)right);
    return a.first != b.first ? (int)a.first - (int)b.first : (int)a.second - (int)b.second;
}

// Balanced, so that a long list of words does not nest deeply.
static Term choice_tree(Languages *languages, const Term *terms, size_t count) {
    if (count <= 1) return count ? *terms : TERM_NOTHING;
    Term first = choice_tree(languages, terms, count / 2);
    return language_choice(languages, first,
                           choice_tree(languages, terms + count / 2, count - count / 2));
}

// Alternatives that start alike share that start: `a b | a` becomes `a (b | "")`. The automaton
// would follow each by itself, which doubles its work at each level of a grammar of expressions.
Term cfg_choice_of(Cfg *cfg, Term *terms, size_t count) {
    Languages *languages = &cfg->languages;
    if (count <= 1) return choice_tree(languages, terms, count);
    if (!cfg_spend(cfg, count) || !cfg_descend(cfg)) return TERM_NOTHING;
    qsort_r(terms, count, sizeof *terms, compare_starts, languages);
    size_t group_count = 0;
    for (size_t at = 0; at < count;) {
        size_t start = at;
        Term shared = as_sequence(languages, terms[at]).first;
        for (; at < count && as_sequence(languages, terms[at]).first == shared; at++)
            terms[at] = as_sequence(languages, terms[at]).second;
        Term rest = terms[start] == terms[at - 1] ? terms[start]
                                                  : cfg_choice_of(cfg, terms + start, at - start);
        terms[group_count++] = language_sequence(languages, shared, rest);
    }
    cfg->depth--;
    return choice_tree(languages, terms, group_count);
}

// ---- Regular expressions ----

// Anchors and look-aheads go away in a term's derivatives, so each of those becomes a rule.
static Term add_derivatives(Cfg *cfg, Term term) {
    Languages *languages = &cfg->languages;
    uint32_t first_rule = BUFFER_COUNT(&cfg->bodies, Term);
    Interner reached = {0};
    Buffer moves = {0};
    interner_add(&reached, &(Term){term_whole(languages, term)}, sizeof(Term));
    for (uint32_t id = 0; id < reached.count && cfg_spend(cfg, 1); id++) {
        term = INTERNER_ITEMS(&reached, Term)[id];
        if (!term_find_moves(languages, term, &moves))
            CFG_FAIL(cfg, ERROR_INVALID,
                     "the regular expression's look-aheads take too many steps");
        Term body = vanishes(languages, term) & AT_END ? TERM_EMPTY : TERM_NOTHING;
        for (size_t i = 0; i < BUFFER_COUNT(&moves, Move); i++) {
            Move move = BUFFER_ITEMS(&moves, Move)[i];
            Term set = term_add(languages, (Parts){.kind = TERM_SET, .first = move.set});
            Term next =
                cfg_rule(cfg, first_rule + interner_add(&reached, &move.next, sizeof(Term)));
            body = language_choice(languages, language_sequence(languages, set, next), body);
        }
        cfg_set_body(cfg, cfg_add_rule(cfg), body);
    }
    languages->failed |= reached.failed || moves.failed;
    interner_free(&reached);
    buffer_free(&moves);
    return cfg_spend(cfg, 0) ? cfg_rule(cfg, first_rule) : TERM_NOTHING;
}

Term cfg_read_regex(Cfg *cfg, Text pattern, bool is_terminal) {
    if (!cfg_spend(cfg, 0)) return TERM_NOTHING;
    RustPattern read = language_parse_rust(&cfg->languages, pattern, is_terminal);
    if (read.fault)
        CFG_FAIL(cfg, ERROR_UNSUPPORTED, "a regular expression with %s cannot be enforced",
                 read.fault);
    return read.is_plain ? read.term : add_derivatives(cfg, read.term);
}

// ---- Writing ----

typedef struct {
    uint32_t use_count;
    bool is_named; // it has a GBNF rule, or is waiting for one
} Usage;

typedef struct {
    Cfg *cfg;
    const char *rule;
    Buffer *gbnf;
    Usage *usages;  // for each term
    Buffer pending; // Term
} Printer;

static Term pop(Buffer *terms) {
    Term term = BUFFER_ITEMS(terms, Term)[BUFFER_COUNT(terms, Term) - 1];
    buffer_truncate(terms, terms->size - sizeof term);
    return term;
}

static void count_use(Printer *printer, Term term) {
    if (!printer->usages[term].use_count++) buffer_append(&printer->pending, &term, sizeof term);
}

static void count_uses(Printer *printer) {
    for (count_use(printer, printer->cfg->start); printer->pending.size;) {
        Term term = pop(&printer->pending);
        Parts parts = parts_of(&printer->cfg->languages, term);
        if (parts.kind <= TERM_SET) continue;
        count_use(printer, cfg_first_part(printer->cfg, term));
        count_use(printer, parts.second);
    }
}

static void write_name(Printer *printer, Term term) {
    if (!printer->usages[term].is_named) buffer_append(&printer->pending, &term, sizeof term);
    printer->usages[term].is_named = true;
    buffer_printf(printer->gbnf, " %s--%u", printer->rule, term);
}

// Spells out the choices or sequences that nothing else uses, so the GBNF grows like the terms.
static void write_list(Printer *printer, Term term, TermKind kind, bool is_own) {
    for (;; is_own = false) {
        Parts parts = parts_of(&printer->cfg->languages, term);
        bool goes_on = parts.kind == kind && (is_own || printer->usages[term].use_count == 1);
        Term item = goes_on ? parts.first : term;
        if (kind == TERM_CHOICE) {
            write_list(printer, item, TERM_SEQUENCE, is_own && !goes_on);
        } else if (item > TERM_EMPTY) {
            write_name(printer, item);
        } else {
            buffer_append_text(printer->gbnf, item == TERM_EMPTY ? TEXT(" \"\"") : TEXT(" []"));
        }
        if (!goes_on) return;
        if (kind == TERM_CHOICE) buffer_append_text(printer->gbnf, TEXT(" |"));
        term = parts.second;
    }
}

static void write_rule(Printer *printer, Term term) {
    Parts parts = parts_of(&printer->cfg->languages, term);
    buffer_printf(printer->gbnf, "%s--%u ::=", printer->rule, term);
    if (parts.kind == TERM_SET) {
        term_append_set(&printer->cfg->languages, parts.first, printer->gbnf);
    } else if (parts.kind == TERM_REPEAT) {
        write_name(printer, parts.first);
        buffer_printf(printer->gbnf, "{%u,", parts.min);
        if (parts.max != UNBOUNDED) buffer_printf(printer->gbnf, "%u", MIN(parts.max, MAX_COUNT));
        buffer_append_text(printer->gbnf, TEXT("}"));
    } else if (parts.kind == TERM_RULE) {
        write_list(printer, cfg_body(printer->cfg, term), TERM_CHOICE, false);
    } else {
        write_list(printer, term, TERM_CHOICE, true);
    }
    buffer_append_text(printer->gbnf, TEXT("\n"));
}

void cfg_write(Cfg *cfg, const char *rule, Buffer *gbnf) {
    Buffer usages = {0};
    CFG_ITEM(cfg, &usages, Usage, cfg->languages.terms.count);
    Printer printer = {cfg, rule, gbnf, BUFFER_ITEMS(&usages, Usage)};
    if (cfg_spend(cfg, 0) && printer.usages) {
        count_uses(&printer);
        buffer_printf(gbnf, "%s ::=", rule);
        write_name(&printer, cfg->start);
        buffer_append_text(gbnf, TEXT("\n"));
    }
    while (printer.pending.size && cfg_spend(cfg, 1)) {
        write_rule(&printer, pop(&printer.pending));
        if (gbnf->size > GRAMMAR_MAX_BYTES)
            CFG_FAIL(cfg, ERROR_INVALID, "the grammar compiles to more than the limit of %d bytes",
                     GRAMMAR_MAX_BYTES);
    }
    cfg->languages.failed |= printer.pending.failed || gbnf->failed;
    buffer_free(&printer.pending);
    buffer_free(&usages);
}
