#include "engine/text/grammar/language.h"

#include <stdlib.h>

#include "base/common.h"
#include "engine/text/grammar/grammar.h"
#include "engine/text/grammar/terms.h"

enum { MAX_RULES = 1 << 14, MAX_WORK = 1 << 21, WORK_FOR_TERM = 3, MAX_EXCEPT_DEPTH = 128 };
enum { MAX_SEARCH_DEPTH = 512 };

// ---- Making terms ----

Term term_add(Languages *languages, Parts parts) {
    languages->work += WORK_FOR_TERM;
    return interner_add(&languages->terms, &parts, sizeof parts);
}

void languages_init(Languages *languages) {
    *languages = (Languages){0};
    term_add(languages, (Parts){.kind = TERM_NOTHING});
    term_add(languages, (Parts){.kind = TERM_EMPTY, .vanishes = ANYWHERE});
    term_add(languages, (Parts){.kind = TERM_START, .vanishes = AT_START | AT_BOTH_ENDS});
    term_add(languages, (Parts){.kind = TERM_END, .vanishes = AT_END | AT_BOTH_ENDS});
    languages->character = language_range(languages, 0, LAST_CHARACTER);
    languages->text = language_repeat(languages, languages->character, 0, UNBOUNDED);
}

bool languages_failed(const Languages *languages) {
    return languages->failed || languages->terms.failed || languages->sets.failed ||
           languages->written.failed || languages->properties.failed ||
           languages->property_sets.failed;
}

void languages_free(Languages *languages) {
    interner_free(&languages->terms);
    interner_free(&languages->sets);
    interner_free(&languages->written);
    interner_free(&languages->properties);
    buffer_free(&languages->property_sets);
}

Term language_set(Languages *languages, Buffer *set, bool negate) {
    characters_normalize(set, negate);
    languages->failed |= set->failed;
    uint32_t id = interner_add(&languages->sets, set->data, set->size);
    bool usable = set->size && !languages_failed(languages);
    buffer_free(set);
    return usable ? term_add(languages, (Parts){.kind = TERM_SET, .first = id}) : TERM_NOTHING;
}

Term language_range(Languages *languages, uint32_t low, uint32_t high) {
    Buffer set = {0};
    characters_add(&set, low, high);
    return language_set(languages, &set, false);
}

static Term add_pair(Languages *languages, TermKind kind, Term first, Term second) {
    uint32_t a = vanishes(languages, first), b = vanishes(languages, second);
    return term_add(languages, (Parts){.kind = kind,
                                       .first = first,
                                       .second = second,
                                       .vanishes = kind == TERM_CHOICE ? a | b : a & b});
}

Term language_sequence(Languages *languages, Term first, Term second) {
    if (first == TERM_NOTHING || second == TERM_EMPTY) return first;
    if (second == TERM_NOTHING || first == TERM_EMPTY) return second;
    return add_pair(languages, TERM_SEQUENCE, first, second);
}

Term language_sequence_of(Languages *languages, Buffer *terms) {
    Term term = TERM_EMPTY;
    for (size_t i = BUFFER_COUNT(terms, Term); i-- > 0;)
        term = language_sequence(languages, BUFFER_ITEMS(terms, Term)[i], term);
    languages->failed |= terms->failed;
    buffer_free(terms);
    return term;
}

Term language_choice(Languages *languages, Term first, Term second) {
    if (first == TERM_NOTHING || first == second) return second;
    return second == TERM_NOTHING ? first : add_pair(languages, TERM_CHOICE, first, second);
}

Term language_both(Languages *languages, Term first, Term second) {
    if (first == TERM_NOTHING || second == languages->text || first == second) return first;
    if (second == TERM_NOTHING || first == languages->text) return second;
    // A look-ahead in a loop asks for the same again and again, which must not make new terms.
    for (Parts rest = parts_of(languages, second); rest.kind == TERM_BOTH;
         rest = parts_of(languages, rest.second)) {
        languages->work++;
        if (rest.first == first) return second;
    }
    return add_pair(languages, TERM_BOTH, first, second);
}

Term language_repeat(Languages *languages, Term term, uint32_t min, uint32_t max) {
    if (min > max) return TERM_NOTHING;
    if (!max) return TERM_EMPTY;
    return term_add(languages, (Parts){.kind = TERM_REPEAT,
                                       .first = term,
                                       .min = min,
                                       .max = max,
                                       .vanishes = min ? vanishes(languages, term) : ANYWHERE});
}

Term language_search(Languages *languages, Term term) {
    Parts parts = parts_of(languages, term);
    bool anchored = parts.kind == TERM_SEQUENCE && parts.first == TERM_START;
    term = language_sequence(languages, term, languages->text);
    return anchored ? term : language_sequence(languages, languages->text, term);
}

Term language_literal(Languages *languages, Text text) {
    Term term = TERM_EMPTY;
    while (text.size) {
        size_t start = text.size - 1;
        while (start && byte_continues_character(text.data[start])) start--;
        Text last = text_slice(text, start, text.size);
        uint32_t character;
        if (!scan_character(&last, &character)) return TERM_NOTHING;
        term = language_sequence(languages, language_range(languages, character, character), term);
        text.size = start;
    }
    return term;
}

// Anywhere but at the end, these two depend on what follows, so their moves take that in.
enum { NOTHING_FOLLOWS = AT_END | AT_BOTH_ENDS };

Term language_not(Languages *languages, Term term) {
    if (term == TERM_NOTHING) return languages->text;
    if (term == languages->text) return TERM_NOTHING;
    uint32_t places = ~vanishes(languages, term) & NOTHING_FOLLOWS;
    return term_add(languages, (Parts){.kind = TERM_NOT, .first = term, .vanishes = places});
}

Term language_ahead(Languages *languages, Term rest) {
    uint32_t places = vanishes(languages, rest) & NOTHING_FOLLOWS;
    return term_add(languages, (Parts){.kind = TERM_AHEAD, .first = rest, .vanishes = places});
}

static Term add_multiple(Languages *languages, Parts parts) {
    uint64_t left_over = parts.min;
    for (uint32_t i = 0; i < parts.first; i++) left_over = left_over * 10 % parts.max;
    parts.vanishes = left_over ? 0 : ANYWHERE;
    return term_add(languages, parts);
}

Term language_multiples(Languages *languages, uint32_t divisor, uint32_t places) {
    return add_multiple(languages, (Parts){.kind = TERM_MULTIPLE, .first = places, .max = divisor});
}

// `texts` are sorted, and are what is left of those that share the first `depth` characters.
static Term add_except(Languages *languages, Text *texts, size_t count, int depth) {
    if (depth == MAX_EXCEPT_DEPTH) return TERM_NOTHING; // leaves out a few more texts than asked
    size_t at = 0;
    while (at < count && !texts[at].size) at++;
    Term term = at ? TERM_NOTHING : TERM_EMPTY;
    Buffer firsts = {0};
    for (uint32_t first, other; at < count && scan_character(&texts[at], &first);) {
        size_t start = at++;
        for (; at < count; at++) {
            Text rest = texts[at];
            if (!scan_character(&rest, &other) || other != first) break;
            texts[at] = rest;
        }
        characters_add(&firsts, first, first);
        Term rest = add_except(languages, texts + start, at - start, depth + 1);
        rest = language_sequence(languages, language_range(languages, first, first), rest);
        term = language_choice(languages, rest, term);
    }
    Term others = language_set(languages, &firsts, true);
    return language_choice(languages, language_sequence(languages, others, languages->text), term);
}

Term language_except(Languages *languages, Text *texts, size_t count) {
    if (count) qsort(texts, count, sizeof *texts, compare_texts);
    return add_except(languages, texts, count, 0);
}

static Term any_but(Languages *languages, uint32_t first, uint32_t second) {
    Buffer set = {0};
    characters_add(&set, first, first);
    characters_add(&set, second, second);
    return language_set(languages, &set, true);
}

// After each first character of the marker, the text follows it for a while, and then turns away.
Term language_without(Languages *languages, Text marker) {
    uint32_t first = (uint8_t)marker.data[0];
    Term others = language_repeat(languages, any_but(languages, first, first), 0, UNBOUNDED);
    Term part = TERM_NOTHING;
    for (size_t at = marker.size; at-- > 0;) {
        uint32_t next = (uint8_t)marker.data[at];
        part = language_sequence(languages, language_range(languages, next, next), part);
        if (!at) break;
        Term turn = language_sequence(languages, any_but(languages, first, next), others);
        part = language_choice(languages, TERM_EMPTY, language_choice(languages, turn, part));
    }
    return language_sequence(languages, others, language_repeat(languages, part, 0, UNBOUNDED));
}

// ---- Derivatives ----

static const Range *ranges_of(const Languages *languages, uint32_t set, size_t *count) {
    Text bytes = interner_get(&languages->sets, set);
    *count = bytes.size / sizeof(Range);
    return (const Range *)bytes.data;
}

void language_add_set(Languages *languages, Term term, Buffer *set) {
    if (term == TERM_NOTHING) return;
    Text ranges = interner_get(&languages->sets, parts_of(languages, term).first);
    languages->work += (long)(ranges.size / sizeof(Range));
    buffer_append_text(set, ranges);
}

Term term_intersect_sets(Languages *languages, uint32_t first, uint32_t second) {
    uint32_t any = parts_of(languages, languages->character).first;
    if (first == any || second == any || first == second)
        return term_add(languages,
                        (Parts){.kind = TERM_SET, .first = first == any ? second : first});
    size_t a_count, b_count;
    const Range *a = ranges_of(languages, first, &a_count), *a_end = a + a_count;
    const Range *b = ranges_of(languages, second, &b_count), *b_end = b + b_count;
    languages->work += (long)(a_count + b_count);
    Buffer set = {0};
    for (; a < a_end && b < b_end; a->high < b->high ? a++ : b++)
        characters_add(&set, MAX(a->low, b->low), MIN(a->high, b->high));
    return language_set(languages, &set, false);
}

typedef struct {
    Languages *languages;
    long last_work; // the search gives up when the work is past this
    Buffer moves;
} Search;

static bool going(const Search *search) {
    return search->languages->work <= search->last_work && !search->moves.failed;
}

static void add_move(Search *search, Term set, Term next, Term then) {
    Move move = {parts_of(search->languages, set).first,
                 language_sequence(search->languages, next, then)};
    if (set != TERM_NOTHING && move.next != TERM_NOTHING)
        buffer_append(&search->moves, &move, sizeof move);
}

static void find_moves(Search *search, Term term, uint32_t place, Term then);

static void find_common_moves(Search *search, Parts both, uint32_t place, Term then) {
    Search sides = {search->languages, search->last_work, {0}};
    find_moves(&sides, both.first, place, TERM_EMPTY);
    size_t middle = BUFFER_COUNT(&sides.moves, Move);
    find_moves(&sides, both.second, place, TERM_EMPTY);
    const Move *moves = BUFFER_ITEMS(&sides.moves, Move);
    for (size_t i = 0; i < middle; i++) {
        for (size_t j = middle; j < BUFFER_COUNT(&sides.moves, Move) && going(&sides); j++) {
            Term set = term_intersect_sets(search->languages, moves[i].set, moves[j].set);
            if (set == TERM_NOTHING) continue;
            add_move(search, set, language_both(search->languages, moves[i].next, moves[j].next),
                     then);
        }
    }
    search->moves.failed |= sides.moves.failed;
    buffer_free(&sides.moves);
}

static int compare_moves(const void *left, const void *right) {
    const Move *a = left, *b = right;
    return (a->next > b->next) - (a->next < b->next);
}

// Cuts each of `cells`, whose sets do not overlap, into the part that can take `move` and the rest.
// A cell's `next` is the choice of all the moves that it can take.
static void split_cells(Search *cells, Move move) {
    Languages *languages = cells->languages;
    Buffer outside = {0}, old = cells->moves;
    buffer_append_text(&outside, interner_get(&languages->sets, move.set));
    Term others = language_set(languages, &outside, true);
    cells->moves = (Buffer){.failed = old.failed};
    for (size_t i = 0; i < BUFFER_COUNT(&old, Move) && going(cells); i++) {
        Move cell = BUFFER_ITEMS(&old, Move)[i];
        Parts known = parts_of(languages, cell.next);
        bool has_it = known.kind == TERM_CHOICE && known.first == move.next;
        Term sets[] = {
            term_intersect_sets(languages, cell.set, move.set),
            others ? term_intersect_sets(languages, cell.set, parts_of(languages, others).first)
                   : TERM_NOTHING};
        Term nexts[] = {has_it ? cell.next : language_choice(languages, move.next, cell.next),
                        cell.next};
        if (move.next == languages->text) sets[0] = TERM_NOTHING; // no complement is left there
        for (size_t j = 0; j < COUNT_OF(sets); j++)
            if (sets[j] != TERM_NOTHING)
                buffer_append(&cells->moves, &(Move){parts_of(languages, sets[j]).first, nexts[j]},
                              sizeof(Move));
    }
    buffer_free(&old);
}

// A complement has to follow all of a character's moves at once. Sorting them gives equal choices
// one term.
static void find_other_moves(Search *search, Term term, uint32_t place) {
    Languages *languages = search->languages;
    Search inner = {languages, search->last_work, {0}}, cells = inner;
    find_moves(&inner, term, place, TERM_EMPTY);
    size_t count = BUFFER_COUNT(&inner.moves, Move);
    if (count) qsort(inner.moves.data, count, sizeof(Move), compare_moves);
    Move all = {parts_of(languages, languages->character).first, TERM_NOTHING};
    buffer_append(&cells.moves, &all, sizeof all);
    for (size_t i = 0; i < count && going(&cells); i++)
        split_cells(&cells, BUFFER_ITEMS(&inner.moves, Move)[i]);
    for (size_t i = 0; i < BUFFER_COUNT(&cells.moves, Move); i++) {
        Move move = BUFFER_ITEMS(&cells.moves, Move)[i];
        move.next = language_not(languages, move.next);
        buffer_append(&search->moves, &move, sizeof move);
    }
    search->moves.failed |= inner.moves.failed || cells.moves.failed;
    buffer_free(&inner.moves);
    buffer_free(&cells.moves);
}

static void find_digit_moves(Search *search, Parts parts, Term then) {
    Languages *languages = search->languages;
    if (parts.second && !parts.first) return;
    for (uint32_t digit = 0; digit < 10; digit++) {
        Parts next = parts;
        next.min = (uint32_t)((parts.min * 10ull + digit) % parts.max);
        next.first -= parts.second;
        add_move(search, language_range(languages, '0' + digit, '0' + digit),
                 add_multiple(languages, next), then);
    }
    if (parts.second || !parts.first) return;
    parts.second = true;
    add_move(search, language_range(languages, '.', '.'), add_multiple(languages, parts), then);
}

Term term_after_round(Languages *languages, Parts repeat, uint32_t place) {
    bool may_skip = !repeat.min || vanishes(languages, repeat.first) & place;
    return language_repeat(languages, repeat.first, may_skip ? 0 : repeat.min - 1,
                           repeat.max - (repeat.max != UNBOUNDED));
}

// Appends the moves that take the first character of `term`, when `then` follows it.
static void find_moves(Search *search, Term term, uint32_t place, Term then) {
    Languages *languages = search->languages;
    Parts parts = parts_of(languages, term);
    // A loop around a bare look-ahead would never end.
    if (++languages->depth == MAX_SEARCH_DEPTH)
        languages->work = MAX(languages->work, search->last_work + 1);
    // Long sequences and choices nest to the right, so that side must not recurse.
    while (going(search) && (parts.kind == TERM_SEQUENCE || parts.kind == TERM_CHOICE)) {
        bool is_choice = parts.kind == TERM_CHOICE;
        find_moves(search, parts.first, place,
                   is_choice ? then : language_sequence(languages, parts.second, then));
        term = is_choice || vanishes(languages, parts.first) & place ? parts.second : TERM_NOTHING;
        parts = parts_of(languages, term);
    }
    languages->work++;
    switch (going(search) ? parts.kind : TERM_NOTHING) {
    case TERM_SET: add_move(search, term, TERM_EMPTY, then); break;
    case TERM_BOTH: find_common_moves(search, parts, place, then); break;
    case TERM_WHOLE: find_moves(search, parts.first, AT_START, then); break;
    case TERM_REPEAT:
        then = language_sequence(languages, term_after_round(languages, parts, place), then);
        find_moves(search, parts.first, place, then);
        break;
    case TERM_MULTIPLE: find_digit_moves(search, parts, then); break;
    case TERM_NOT: find_other_moves(search, parts.first, place); break;
    case TERM_AHEAD:
        find_common_moves(search, (Parts){.first = parts.first, .second = then}, place, TERM_EMPTY);
        break;
    default: break;
    }
    languages->depth--;
}

static size_t replace_moves(Search *search, Term term) {
    buffer_truncate(&search->moves, 0);
    find_moves(search, term, IN_MIDDLE, TERM_EMPTY);
    return BUFFER_COUNT(&search->moves, Move);
}

bool term_find_moves(Languages *languages, Term term, Buffer *moves) {
    Search search = {languages, languages->work + MAX_WORK, *moves};
    replace_moves(&search, term);
    *moves = search.moves;
    return going(&search);
}

Term term_whole(Languages *languages, Term term) {
    uint32_t places = vanishes(languages, term) & AT_BOTH_ENDS ? AT_END : 0;
    return term_add(languages, (Parts){.kind = TERM_WHOLE, .first = term, .vanishes = places});
}

// Frees the search and its list. True if it ran to its end.
static bool end_search(Search *search, Interner *list) {
    search->languages->failed |= search->moves.failed || list->failed;
    bool ended = going(search);
    buffer_free(&search->moves);
    interner_free(list);
    return ended;
}

// ---- Matching ----

bool term_set_has(Languages *languages, uint32_t set, uint32_t character) {
    size_t count;
    const Range *ranges = ranges_of(languages, set, &count);
    languages->work += (long)count;
    return characters_have(ranges, count, character);
}

bool language_matches(Languages *languages, Term term, Text text, bool *matches) {
    typedef struct {
        Term term;
        uint32_t offset;
    } Place;
    *matches = term == languages->text;
    if (*matches) return true;
    Search search = {languages, languages->work + MAX_WORK, {0}};
    Interner places = {0};
    interner_add(&places, &(Place){term_whole(languages, term), 0}, sizeof(Place));
    for (uint32_t id = 0; id < places.count && going(&search); id++) {
        Place place = INTERNER_ITEMS(&places, Place)[id];
        Text rest = text_slice(text, place.offset, text.size);
        uint32_t character;
        *matches |= !rest.size && vanishes(languages, place.term) & AT_END;
        if (!scan_character(&rest, &character)) continue;
        for (size_t i = 0, count = replace_moves(&search, place.term); i < count; i++) {
            Move move = BUFFER_ITEMS(&search.moves, Move)[i];
            if (term_set_has(languages, move.set, character))
                interner_add(&places, &(Place){move.next, text.size - rest.size}, sizeof(Place));
        }
    }
    return end_search(&search, &places);
}

bool language_is_empty(Languages *languages, Term term) {
    Search search = {languages, languages->work + MAX_WORK, {0}};
    Interner reached = {0};
    interner_add(&reached, &(Term){term_whole(languages, term)}, sizeof(Term));
    bool is_empty = true;
    for (uint32_t id = 0; is_empty && id < reached.count && going(&search); id++) {
        term = INTERNER_ITEMS(&reached, Term)[id];
        is_empty = !(vanishes(languages, term) & AT_END);
        for (size_t i = 0, count = replace_moves(&search, term); i < count; i++)
            interner_add(&reached, &BUFFER_ITEMS(&search.moves, Move)[i].next, sizeof(Term));
    }
    return end_search(&search, &reached) && is_empty;
}

// ---- Writing ----

// A rule: 't' or 'p' and a term, or 'c' and a set. 'x' and a term says that it needs too many.
typedef struct {
    uint32_t letter, number;
} RuleName;

static void append_escape(Buffer *gbnf, uint32_t character) {
    static const char shortened[] = "\"\\\b\f\n\r\t", letters[] = "\"\\bfnrt";
    const char *found = memchr(shortened, (int)character, sizeof shortened - 1);
    buffer_append_text(gbnf, TEXT(" | "));
    if (found) {
        grammar_append_literal(gbnf, (Text){letters + (found - shortened), 1});
    } else {
        buffer_printf(gbnf, "\"u%04x\"", character);
    }
}

void term_append_set(Languages *languages, uint32_t set, Buffer *gbnf) {
    size_t count;
    const Range *ranges = ranges_of(languages, set, &count);
    Buffer raw = {0};
    languages->work += (long)count;
    if (languages->is_raw) {
        buffer_append(&raw, ranges, count * sizeof *ranges);
        characters_append_class(gbnf, &raw, false);
        buffer_free(&raw);
        return;
    }
    for (size_t i = 0; i < count; i++) {
        characters_add(&raw, MAX(ranges[i].low, ' '), MIN(ranges[i].high, '"' - 1));
        characters_add(&raw, MAX(ranges[i].low, '"' + 1), MIN(ranges[i].high, '\\' - 1));
        characters_add(&raw, MAX(ranges[i].low, '\\' + 1), ranges[i].high);
    }
    characters_append_class(gbnf, &raw, false);
    buffer_free(&raw);
    buffer_append_text(gbnf, TEXT(" | \"\\\\\" ([]"));
    for (size_t i = 0; i < count; i++)
        for (uint32_t character = ranges[i].low; character <= MIN(ranges[i].high, '\\');
             character++)
            if (character < ' ' || character == '"' || character == '\\')
                append_escape(gbnf, character);
    buffer_append_text(gbnf, TEXT(")"));
}

// Lists a rule as still to be written, unless the grammar has it.
static void need(const Languages *languages, Interner *needed, RuleName name) {
    uint32_t id;
    if (!interner_find(&languages->written, &name, sizeof name, &id))
        interner_add(needed, &name, sizeof name);
}

static void append_moves(Search *search, Term term, const char *rule, Interner *needed,
                         Buffer *gbnf) {
    buffer_append_text(gbnf,
                       vanishes(search->languages, term) & AT_END ? TEXT("\"\"") : TEXT("[]"));
    for (size_t i = 0, count = replace_moves(search, term); i < count; i++) {
        Move move = BUFFER_ITEMS(&search->moves, Move)[i];
        need(search->languages, needed, (RuleName){'c', move.set});
        need(search->languages, needed, (RuleName){'t', move.next});
        buffer_printf(gbnf, " | %s--c%u %s--t%u", rule, move.set, rule, move.next);
    }
}

static void append_parts(const Languages *languages, Term term, const char *rule, Interner *needed,
                         Buffer *gbnf) {
    Parts parts = parts_of(languages, term);
    if (parts.kind < TERM_SET) {
        buffer_append_text(gbnf, term == TERM_EMPTY ? TEXT("\"\"") : TEXT("[]"));
        return;
    }
    char letter = parts.kind == TERM_SET ? 'c' : 'p';
    need(languages, needed, (RuleName){letter, parts.first});
    buffer_printf(gbnf, "%s--%c%u", rule, letter, parts.first);
    if (parts.kind == TERM_REPEAT) {
        buffer_printf(gbnf, "{%u,%u}", parts.min, MIN(parts.max, MAX_COUNT));
    } else if (parts.kind != TERM_SET) {
        need(languages, needed, (RuleName){'p', parts.second});
        buffer_printf(gbnf, "%s%s--p%u", parts.kind == TERM_CHOICE ? " | " : " ", rule,
                      parts.second);
    }
}

static bool append_rules(Languages *languages, RuleName first, const char *rule, Buffer *gbnf) {
    Search search = {languages, languages->work + MAX_WORK, {0}};
    Interner needed = {0};
    size_t start = gbnf->size;
    RuleName failure = {'x', first.number};
    if (interner_find(&languages->written, &failure, sizeof failure, &(uint32_t){0})) return false;
    need(languages, &needed, first);
    for (uint32_t id = 0; id < needed.count && going(&search); id++) {
        RuleName next = INTERNER_ITEMS(&needed, RuleName)[id];
        buffer_printf(gbnf, "%s--%c%u ::= ", rule, (int)next.letter, next.number);
        if (next.letter == 'c') term_append_set(languages, next.number, gbnf);
        if (next.letter == 't') append_moves(&search, next.number, rule, &needed, gbnf);
        if (next.letter == 'p') append_parts(languages, next.number, rule, &needed, gbnf);
        buffer_append_text(gbnf, TEXT("\n"));
        if (needed.count > MAX_RULES || gbnf->size - start > GRAMMAR_MAX_BYTES / 2)
            search.last_work = 0;
    }
    for (uint32_t id = 0; id < needed.count && going(&search); id++)
        interner_add(&languages->written, INTERNER_ITEMS(&needed, RuleName) + id, sizeof(RuleName));
    if (end_search(&search, &needed)) return true;
    interner_add(&languages->written, &failure, sizeof failure);
    buffer_truncate(gbnf, start);
    return false;
}

bool language_append_rules(Languages *languages, Term term, const char *rule, Buffer *gbnf,
                           uint32_t *name) {
    *name = term_whole(languages, term);
    return append_rules(languages, (RuleName){'t', *name}, rule, gbnf);
}

bool language_append_plain(Languages *languages, Term term, const char *rule, Buffer *gbnf) {
    return append_rules(languages, (RuleName){'p', term}, rule, gbnf);
}
