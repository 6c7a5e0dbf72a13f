// Some models write an argument as raw text, which their parser cuts at the first terminator, such
// as "</parameter>". A text that held one would reach the client cut short, outside its grammar. So
// this intersects the grammar with the automaton that searches for the terminator.
//
// A state of that automaton is how many characters of the terminator the text so far ends with. Any
// part of the grammar that cannot complete the terminator stays as it is.
#include "base/common.h"
#include "engine/text/grammar/cfg.h"
#include "engine/text/grammar/custom.h"

enum { MAX_LENGTH = CUSTOM_MAX_TERMINATOR_CHARACTERS, WORK_FOR_LOOK_UP = 2 };

// A bit for each state. The one numbered `length` says that the terminator has been completed.
typedef uint64_t States;
// A bit for each place in the terminator, which stands for the character there.
typedef uint64_t Letters;

#define BIT(number) ((uint64_t)1 << (number))

// Takes the lowest bit out of `bits`, and returns its number.
static uint32_t take_bit(uint64_t *bits) {
    uint32_t number = (uint32_t)__builtin_ctzll(*bits);
    *bits &= *bits - 1;
    return number;
}

// The texts of `term` that lead from the state `from` to one of `to`, or to any if that is 0.
typedef struct {
    Term term;
    uint32_t from;
    States to;
} Path;

typedef struct {
    States ends;    // where the path's texts lead, if its `to` is 0
    uint32_t round; // the last in which those were worked out
    bool is_built;
    Term built;
} PathFacts;

typedef struct {
    bool is_known;
    Letters letters;
} Firsts;

typedef struct {
    Cfg *cfg;
    uint32_t length, characters[MAX_LENGTH];
    uint8_t next[MAX_LENGTH][MAX_LENGTH]; // by state and letter; other characters lead to 0
    Letters telling[MAX_LENGTH];          // those that lead elsewhere from this state than from 0
    Interner paths;
    Buffer facts, firsts; // for each path, and for each term
    Buffer pending;       // the paths whose rules have no body yet
    uint32_t round;
    bool changed; // some path's `ends` grew in this round
} Product;

// ---- The automaton ----

static uint8_t find_next(const uint32_t *characters, uint32_t state, uint32_t character) {
    for (uint32_t kept = state + 1; kept-- > 0;)
        if (characters[kept] == character &&
            !memcmp(characters, characters + state - kept, kept * sizeof *characters))
            return (uint8_t)(kept + 1);
    return 0;
}

static void build_automaton(Product *product) {
    for (uint32_t state = 0; state < product->length; state++) {
        for (uint32_t letter = 0; letter < product->length; letter++) {
            product->next[state][letter] =
                find_next(product->characters, state, product->characters[letter]);
            if (product->next[state][letter] != product->next[0][letter])
                product->telling[state] |= BIT(letter);
        }
    }
}

// Those from which the terminator is found no sooner than at its own end.
static States final_states(const Product *product) {
    States finals = 0;
    for (uint32_t state = 0; state < product->length; state++) {
        uint32_t at = state, letter = 0;
        while (at < product->length) at = product->next[at][letter++];
        if (letter == product->length) finals |= BIT(state);
    }
    return finals;
}

// The characters of a set that lead from `from` to one of `to`.
static Term narrow_set(Product *product, uint32_t set, uint32_t from, States to) {
    Languages *languages = &product->cfg->languages;
    bool keeps_others = to & BIT(0);
    Buffer listed = {0};
    for (uint32_t letter = 0; letter < product->length; letter++)
        if (!(to & BIT(product->next[from][letter])) == keeps_others)
            characters_add(&listed, product->characters[letter], product->characters[letter]);
    Term allowed = language_set(languages, &listed, keeps_others);
    return allowed ? term_intersect_sets(languages, set, parts_of(languages, allowed).first)
                   : TERM_NOTHING;
}

// ---- Where a term's texts lead ----

// The letters that a text of `term` may start with.
static Letters first_letters(Product *product, Term term) {
    Cfg *cfg = product->cfg;
    Parts parts = parts_of(&cfg->languages, term);
    const Firsts *known = CFG_ITEM(cfg, &product->firsts, Firsts, term);
    if (known && known->is_known) return known->letters;
    if (parts.kind < TERM_SET || !cfg_descend(cfg)) return 0;
    Letters letters = 0;
    if (parts.kind == TERM_SET) {
        for (uint32_t letter = 0; letter < product->length; letter++)
            if (term_set_has(&cfg->languages, parts.first, product->characters[letter]))
                letters |= BIT(letter);
    } else {
        letters = first_letters(product, cfg_first_part(cfg, term));
        if (cfg_may_start_with_second(cfg, parts)) letters |= first_letters(product, parts.second);
    }
    cfg->depth--;
    BUFFER_ITEMS(&product->firsts, Firsts)[term] = (Firsts){true, letters};
    return letters;
}

// Most terms start with a character that makes the automaton forget its state.
static uint32_t simplest_start(Product *product, Term term, uint32_t from) {
    return from && (vanishes(&product->cfg->languages, term) ||
                    first_letters(product, term) & product->telling[from])
               ? from
               : 0;
}

// Valid until the next call. NULL once there is a fault.
static PathFacts *facts_of(Product *product, Path path) {
    uint32_t id = interner_add(&product->paths, &path, sizeof path);
    product->cfg->languages.failed |= product->paths.failed;
    PathFacts *facts = CFG_ITEM(product->cfg, &product->facts, PathFacts, id);
    return cfg_spend(product->cfg, WORK_FOR_LOOK_UP) ? facts : NULL;
}

static States find_ends(Product *product, Term term, uint32_t from);

static States find_ends_after(Product *product, Term term, States starts) {
    States ends = starts & BIT(product->length);
    for (starts &= ~ends; starts;) ends |= find_ends(product, term, take_bit(&starts));
    return ends;
}

static States find_repeat_ends(Product *product, Parts repeat, uint32_t from) {
    States ends = BIT(from);
    for (uint32_t count = 0; count < repeat.max && cfg_spend(product->cfg, 1); count++) {
        States next =
            find_ends_after(product, repeat.first, ends) | (count < repeat.min ? 0 : ends);
        if (next == ends) break;
        ends = next;
    }
    return ends;
}

static States find_part_ends(Product *product, Term term, uint32_t from) {
    Parts parts = parts_of(&product->cfg->languages, term);
    States ends = 0;
    switch (parts.kind) {
    case TERM_SET:
        for (Letters letters = first_letters(product, term); letters;)
            ends |= BIT(product->next[from][take_bit(&letters)]);
        return narrow_set(product, parts.first, from, BIT(0)) ? ends | BIT(0) : ends;
    case TERM_SEQUENCE:
        return find_ends_after(product, parts.second, find_ends(product, parts.first, from));
    case TERM_CHOICE:
        return find_ends(product, parts.first, from) | find_ends(product, parts.second, from);
    case TERM_REPEAT: return find_repeat_ends(product, parts, from);
    default: return find_ends(product, cfg_body(product->cfg, term), from);
    }
}

// Inside a cycle this gives what the last round found, so rounds go on until nothing changes.
static States find_ends(Product *product, Term term, uint32_t from) {
    if (term <= TERM_EMPTY) return term == TERM_EMPTY ? BIT(from) : 0;
    Path path = {term, simplest_start(product, term, from)};
    PathFacts *facts = facts_of(product, path);
    if (!facts || facts->round == product->round) return facts ? facts->ends : 0;
    facts->round = product->round;
    if (!cfg_descend(product->cfg)) return 0;
    States ends = find_part_ends(product, term, path.from);
    product->cfg->depth--;
    facts = facts_of(product, path);
    if (!facts) return 0;
    product->changed |= (ends & ~facts->ends) != 0;
    return facts->ends |= ends;
}

// ---- The new terms ----

static Term build(Product *product, Term term, uint32_t from, States to);

// The states between the two parts are grouped by what may follow them, which is mostly the same.
static Term build_sequence(Product *product, Parts parts, Path path) {
    Languages *languages = &product->cfg->languages;
    States middles = find_ends(product, parts.first, path.from) & ~BIT(product->length);
    Term whole = TERM_NOTHING;
    while (middles && !product->cfg->failed) {
        uint32_t middle = take_bit(&middles);
        States group = BIT(middle);
        Term rest = build(product, parts.second, middle, path.to);
        for (States others = middles; others;) {
            middle = take_bit(&others);
            if (build(product, parts.second, middle, path.to) == rest) group |= BIT(middle);
        }
        middles &= ~group;
        Term start = rest ? build(product, parts.first, path.from, group) : TERM_NOTHING;
        whole = language_choice(languages, language_sequence(languages, start, rest), whole);
    }
    return whole;
}

typedef struct {
    Term rule;
    Path path;
} PendingRule;

static Term build_parts(Product *product, Path path) {
    Languages *languages = &product->cfg->languages;
    Parts parts = parts_of(languages, path.term);
    if (parts.kind == TERM_SET) return narrow_set(product, parts.first, path.from, path.to);
    if (parts.kind == TERM_SEQUENCE) return build_sequence(product, parts, path);
    if (parts.kind == TERM_CHOICE) {
        Term first = build(product, parts.first, path.from, path.to);
        return language_choice(languages, first, build(product, parts.second, path.from, path.to));
    }
    // Rules and repetitions may lead back to themselves, so each becomes a new rule.
    PendingRule pending = {cfg_add_rule(product->cfg), path};
    buffer_append(&product->pending, &pending, sizeof pending);
    bool may_be_empty = parts.vanishes && path.to & BIT(path.from);
    return language_choice(languages, may_be_empty ? TERM_EMPTY : TERM_NOTHING, pending.rule);
}

static Term build(Product *product, Term term, uint32_t from, States to) {
    States ends = find_ends(product, term, from);
    if (!(ends & to)) return TERM_NOTHING;
    if (!(ends & ~to)) return term;
    Path path = {term, simplest_start(product, term, from), ends & to};
    PathFacts *facts = facts_of(product, path);
    if (facts && facts->is_built) return facts->built;
    if (!cfg_descend(product->cfg)) return TERM_NOTHING;
    Term built = build_parts(product, path);
    product->cfg->depth--;
    facts = facts_of(product, path);
    if (facts) *facts = (PathFacts){.is_built = true, .built = built};
    return built;
}

static void build_rules(Product *product) {
    Cfg *cfg = product->cfg;
    for (size_t i = 0; i < BUFFER_COUNT(&product->pending, PendingRule) && !cfg->failed; i++) {
        PendingRule pending = BUFFER_ITEMS(&product->pending, PendingRule)[i];
        Term term = pending.path.term;
        Parts parts = parts_of(&cfg->languages, term);
        Term body = parts.kind == TERM_RULE
                        ? cfg_body(cfg, term)
                        : language_sequence(&cfg->languages, cfg_not_empty(cfg, parts.first),
                                            term_after_round(&cfg->languages, parts, IN_MIDDLE));
        cfg_set_body(cfg, pending.rule, build(product, body, pending.path.from, pending.path.to));
    }
    cfg->languages.failed |= product->pending.failed;
}

void cfg_avoid_terminator(Cfg *cfg, Text terminator) {
    Product product = {.cfg = cfg, .changed = true};
    for (Text rest = terminator; rest.size && !cfg->failed;)
        if (product.length == MAX_LENGTH ||
            !scan_character(&rest, &product.characters[product.length++]))
            CFG_FAIL(cfg, ERROR_UNSUPPORTED,
                     "what ends this model's arguments is not up to %d characters", MAX_LENGTH);
    if (cfg->failed) return;
    build_automaton(&product);
    while (product.changed && !cfg->failed) {
        product.changed = false;
        product.round++;
        find_ends(&product, cfg->start, 0);
    }
    cfg->start = build(&product, cfg->start, 0, final_states(&product));
    build_rules(&product);
    if (cfg->failed)
        (void)error_prefix(cfg->error, "to keep '%.*s' out of the input",
                           TEXT_ARGS(text_trim(terminator)));
    interner_free(&product.paths);
    buffer_free(&product.facts);
    buffer_free(&product.firsts);
    buffer_free(&product.pending);
}
