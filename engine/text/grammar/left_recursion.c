// The automaton keeps a stack of what is still to come, so it cannot follow a rule that starts with
// itself. This turns `sum: sum "+" one | one` into `sum: one ("+" one)*`, also where the cycle
// passes through other rules, or through parts that may be empty.
#include "engine/text/grammar/cfg.h"

enum { NO_RULE = INT32_MAX };

// A term's texts but the empty one, as `others | rule tail`.
typedef struct {
    Term others, tail;
} Split;

typedef struct {
    enum { UNSEEN, OPEN, OPEN_IN_CYCLE, DONE } stage; // see remove_cycles; only a rule is ever open
    Term split_by;                                    // the rule for which `split` holds, or 0
    Split split;
} Visit;

static Split split_choice(Languages *languages, Split a, Split b) {
    return (Split){language_choice(languages, a.others, b.others),
                   language_choice(languages, a.tail, b.tail)};
}

static Split split_before(Languages *languages, Split split, Term next) {
    return (Split){language_sequence(languages, split.others, next),
                   language_sequence(languages, split.tail, next)};
}

static Split split_term(Cfg *cfg, Term term, Term rule);

// It looks only into rules that are done, which have no cycles left among them. A cycle through
// another open rule is removed at that one's turn.
static Split split_parts(Cfg *cfg, Term term, Term rule) {
    Languages *languages = &cfg->languages;
    Parts parts = parts_of(languages, term);
    if (term == rule) return (Split){.tail = TERM_EMPTY};
    if (parts.kind == TERM_RULE && BUFFER_ITEMS(&cfg->visits, Visit)[term].stage != DONE)
        return (Split){term};
    Split first = split_term(cfg, cfg_first_part(cfg, term), rule), second = {0};
    if (cfg_may_start_with_second(cfg, parts)) second = split_term(cfg, parts.second, rule);
    if (!first.tail && !second.tail && !parts.vanishes) return (Split){term};
    if (parts.kind == TERM_SEQUENCE) first = split_before(languages, first, parts.second);
    if (parts.kind == TERM_REPEAT)
        first = split_before(languages, first, term_after_round(languages, parts, IN_MIDDLE));
    return split_choice(languages, first, second);
}

static Split split_term(Cfg *cfg, Term term, Term rule) {
    Parts parts = parts_of(&cfg->languages, term);
    if (term == TERM_EMPTY) return (Split){0};
    if (parts.kind <= TERM_SET || (rule == NO_RULE && !parts.vanishes)) return (Split){term};
    const Visit *known = CFG_ITEM(cfg, &cfg->visits, Visit, term);
    if (known && known->split_by == rule) return known->split;
    if (!cfg_descend(cfg)) return (Split){0};
    Split split = split_parts(cfg, term, rule);
    cfg->depth--;
    Visit *visit = &BUFFER_ITEMS(&cfg->visits, Visit)[term];
    *visit = (Visit){visit->stage, rule, split};
    return split;
}

Term cfg_not_empty(Cfg *cfg, Term term) {
    return split_term(cfg, term, NO_RULE).others;
}

// `term`, with each rule that is known to match the empty text made optional. `mapped` has the same
// for the terms in it, and for the bodies as far as they are known.
static Term with_optional_rules(Cfg *cfg, Term term, const Term *mapped) {
    Languages *languages = &cfg->languages;
    Parts parts = parts_of(languages, term);
    if (parts.kind == TERM_RULE)
        return vanishes(languages, mapped[cfg_body(cfg, term)])
                   ? language_choice(languages, TERM_EMPTY, term)
                   : term;
    if (parts.kind != TERM_SEQUENCE && parts.kind != TERM_CHOICE && parts.kind != TERM_REPEAT)
        return term;
    Term first = mapped[parts.first], second = mapped[parts.second];
    if (first == parts.first && second == parts.second) return term;
    if (parts.kind == TERM_REPEAT) return language_repeat(languages, first, parts.min, parts.max);
    return (parts.kind == TERM_CHOICE ? language_choice : language_sequence)(languages, first,
                                                                             second);
}

// Afterwards a term's `vanishes` is right, since it takes no rule to match the empty text.
static void remove_empty_matches(Cfg *cfg) {
    Buffer terms = {0};
    uint32_t count = cfg->languages.terms.count;
    CFG_ITEM(cfg, &terms, Term, count);
    Term *mapped = BUFFER_ITEMS(&terms, Term);
    for (bool changed = true; changed && cfg_spend(cfg, count);) {
        changed = false;
        for (Term term = 0; term < count; term++) {
            Term now = with_optional_rules(cfg, term, mapped);
            changed |= now != mapped[term];
            mapped[term] = now;
        }
    }
    Term *bodies = BUFFER_ITEMS(&cfg->bodies, Term);
    for (size_t i = 0; i < BUFFER_COUNT(&cfg->bodies, Term) && !cfg->failed; i++)
        bodies[i] = cfg_not_empty(cfg, mapped[bodies[i]]);
    if (!cfg->failed) cfg->start = mapped[cfg->start];
    buffer_free(&terms);
}

// `term`, with `head` where it ends with `rule`. Other rules are looked into only one deep.
static Term replace_end(Cfg *cfg, Term term, Term rule, Term head, bool enters_rules) {
    Languages *languages = &cfg->languages;
    Parts parts = parts_of(languages, term);
    if (term == rule) return head;
    if (parts.kind <= TERM_SET || !cfg_descend(cfg)) return term;
    if (parts.kind == TERM_RULE) {
        bool enters = enters_rules && BUFFER_ITEMS(&cfg->visits, Visit)[term].stage == DONE;
        Term body = cfg_body(cfg, term);
        Term replaced = enters ? replace_end(cfg, body, rule, head, false) : body;
        if (replaced != body) term = replaced;
    } else if (parts.kind != TERM_REPEAT) {
        Term second = replace_end(cfg, parts.second, rule, head, enters_rules);
        term =
            parts.kind == TERM_SEQUENCE
                ? language_sequence(languages, parts.first, second)
                : language_choice(languages,
                                  replace_end(cfg, parts.first, rule, head, enters_rules), second);
    }
    cfg->depth--;
    return term;
}

// Makes the rule `head tail*`. Where either part ends with the rule itself, `head` is enough, since
// `tail*` follows anyway. So the ambiguous `sum: sum "+" sum | one` costs no more than a list.
static void make_loop(Cfg *cfg, Term rule) {
    Languages *languages = &cfg->languages;
    Split split = split_term(cfg, cfg_body(cfg, rule), rule);
    Term head = cfg_add_rule(cfg);
    Visit *visit = CFG_ITEM(cfg, &cfg->visits, Visit, head);
    if (visit) visit->stage = DONE;
    cfg_set_body(cfg, head, replace_end(cfg, split.others, rule, head, true));
    Term tail = replace_end(cfg, split.tail, rule, head, true);
    cfg_set_body(
        cfg, rule,
        language_sequence(languages, head, language_repeat(languages, tail, 0, UNBOUNDED)));
}

// Searches depth first through what `term` may start with, and removes a rule's cycles as it leaves
// that rule. So the rule by which a cycle is entered takes in the others, and they stay as they
// are.
static void remove_cycles(Cfg *cfg, Term term) {
    Parts parts = parts_of(&cfg->languages, term);
    Visit *visit = &BUFFER_ITEMS(&cfg->visits, Visit)[term];
    if (visit->stage == OPEN) visit->stage = OPEN_IN_CYCLE;
    if (parts.kind <= TERM_SET || visit->stage != UNSEEN || !cfg_descend(cfg)) return;
    if (parts.kind == TERM_RULE) visit->stage = OPEN;
    remove_cycles(cfg, cfg_first_part(cfg, term));
    if (cfg_may_start_with_second(cfg, parts)) remove_cycles(cfg, parts.second);
    cfg->depth--;
    if (BUFFER_ITEMS(&cfg->visits, Visit)[term].stage == OPEN_IN_CYCLE) make_loop(cfg, term);
    BUFFER_ITEMS(&cfg->visits, Visit)[term].stage = DONE;
}

void cfg_remove_left_recursion(Cfg *cfg) {
    remove_empty_matches(cfg);
    CFG_ITEM(cfg, &cfg->visits, Visit, cfg->languages.terms.count);
    for (uint32_t rule = 0; rule < BUFFER_COUNT(&cfg->bodies, Term) && cfg_spend(cfg, 1); rule++)
        remove_cycles(cfg, cfg_rule(cfg, rule));
}
