// Reads values byte by byte. The grammar has checked their syntax, so this need not.
#include "engine/text/grammar/checker.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <utf8proc.h>

#include "engine/text/grammar/characters.h"
#include "engine/text/grammar/schema.h"

// Each kind of hash starts from its own number. All are above any character.
enum { HASH_STRING = 1 << 24, HASH_END, HASH_NUMBER, HASH_WORD, HASH_MEMBER, HASH_ITEM };

// SplitMix64's finalizer, over both.
static uint64_t mix(uint64_t hash, uint64_t value) {
    hash = hash * 0x9e3779b97f4a7c15 + value + 1;
    for (int round = 0; round < 2; round++) hash = (hash ^ hash >> 30) * 0xbf58476d1ce4e5b9;
    return hash ^ hash >> 31;
}

// False if the hash was known already.
static bool remember(Checker *checker, uint64_t hash) {
    for (size_t i = 0; i < BUFFER_COUNT(&checker->recent, uint64_t); i++)
        if (BUFFER_ITEMS(&checker->recent, uint64_t)[i] == hash) return false;
    if (interner_find(&checker->seen, &hash, sizeof hash, &(uint32_t){0})) return false;
    buffer_append(&checker->recent, &hash, sizeof hash);
    return true;
}

bool checker_is_certain(const Reader *reader) {
    return reader->level.doubt != reader->novelty + 1 && !reader->is_in_doubt;
}

// ---- Arrays and objects ----

// Takes a whole key or value into its level.
static bool end_value(Checker *checker, Reader *reader, uint64_t hash) {
    Level *level = &reader->level;
    bool is_array = level->bracket == '[', passes = true;
    if (level->is_unique && (is_array || level->expects_key)) {
        passes = remember(checker, mix(mix(HASH_ITEM, level->id), hash)) || !level->must_differ;
        level->doubt = level->outer_doubt;
    }
    if (is_array) {
        level->hash = mix(level->hash, hash);
    } else if (level->expects_key) {
        level->key = hash;
    } else {
        level->hash += mix(mix(HASH_MEMBER, level->key), hash); // a sum has no order
    }
    level->expects_key = false;
    return passes;
}

static void open_level(Checker *checker, Reader *reader, char bracket, unsigned marks) {
    const Level outer = reader->level;
    bool is_unique = marks & MARK_UNIQUE;
    if (!outer.bracket && !is_unique) return;
    if (!outer.bracket) reader->is_delimited = marks & MARK_DELIMITED;
    buffer_append(&checker->levels, &outer, sizeof outer);
    if (checker->levels.failed) return;
    reader->level = (Level){.hash = (uint8_t)bracket,
                            .id = ++reader->last_id,
                            .parent = BUFFER_COUNT(&checker->levels, Level),
                            .doubt = outer.doubt,
                            .outer_doubt = outer.doubt,
                            .bracket = bracket,
                            .is_unique = is_unique,
                            .in_set = outer.in_set || (is_unique && bracket == '['),
                            .expects_key = bracket == '{'};
}

static bool close_level(Checker *checker, Reader *reader) {
    uint64_t hash = mix(reader->level.hash, HASH_END);
    reader->level = BUFFER_ITEMS(&checker->levels, Level)[reader->level.parent - 1];
    return !reader->level.bracket || end_value(checker, reader, hash);
}

// The mark comes again after each comma, since the set may be a branch that the text has left.
static void start_next_item(Reader *reader, unsigned marks) {
    Level *level = &reader->level;
    level->expects_key = level->bracket == '{';
    level->must_differ = level->is_unique && marks & MARK_UNIQUE;
    if (level->must_differ) level->doubt = reader->novelty + 1;
    if (!reader->was_certain) return; // the path is that of an item around this one
    bool has_path = level->must_differ && level->bracket == '[' && !(marks & MARK_VARIED);
    reader->path = has_path ? mix(HASH_ITEM, level->id) : 0;
    reader->path_count++;
}

// ---- Strings ----

static void start_string(Reader *reader, Lexeme lexeme) {
    reader->lexeme = lexeme;
    reader->hash = HASH_STRING;
    reader->pending_size = 0;
}

static void add_to_string(Checker *checker, Reader *reader, uint32_t unit) {
    const Level *level = &reader->level;
    bool matters =
        level->in_set || (level->is_unique && level->expects_key) || reader->lexeme == IN_NAME;
    reader->hash = mix(reader->hash, unit);
    if (!matters || !remember(checker, reader->hash)) return;
    reader->novelty++;
    reader->is_in_doubt = false;
}

static bool end_string(Checker *checker, Reader *reader) {
    add_to_string(checker, reader, HASH_END);
    reader->lexeme = IN_NOTHING;
    return end_value(checker, reader, reader->hash);
}

static void add_character(Checker *checker, Reader *reader, uint32_t character) {
    uint8_t bytes[4];
    utf8proc_ssize_t size = utf8proc_encode_char((utf8proc_int32_t)character, bytes);
    for (int i = 0; i < size; i++) add_to_string(checker, reader, bytes[i]);
}

// False if the escape is not whole yet.
static bool decode_escape(Text escape, uint32_t *character) {
    static const char letters[] = "bfnrt", controls[] = "\b\f\n\r\t";
    if (escape.size == 2 && escape.data[1] != 'u') {
        const char *letter = memchr(letters, escape.data[1], sizeof letters - 1);
        *character = (uint8_t)(letter ? controls[letter - letters] : escape.data[1]);
        return true;
    }
    if (!scan_word(&escape, "\\u") || !scan_hex(&escape, 4, character)) return false;
    if (*character < FIRST_SURROGATE || *character > LAST_SURROGATE) return true;
    uint32_t low;
    if (!scan_word(&escape, "\\u") || !scan_hex(&escape, 4, &low)) return false;
    *character = 0x10000 + ((*character & 0x3ff) << 10 | (low & 0x3ff));
    return true;
}

static void add_pending(Reader *reader, uint8_t byte) {
    if (reader->pending_size < sizeof reader->pending - 1)
        reader->pending[reader->pending_size++] = (char)byte;
    reader->pending[reader->pending_size] = 0;
}

static bool read_json_string(Checker *checker, Reader *reader, uint8_t byte) {
    if (!reader->pending_size && byte == '"') return end_string(checker, reader);
    if (!reader->pending_size && byte != '\\') {
        add_to_string(checker, reader, byte);
        return true;
    }
    add_pending(reader, byte);
    uint32_t character;
    if (decode_escape((Text){reader->pending, reader->pending_size}, &character)) {
        add_character(checker, reader, character);
        reader->pending_size = 0;
    }
    return true;
}

static bool read_delimited_string(Checker *checker, Reader *reader, uint8_t byte) {
    if (reader->skip) {
        reader->skip--;
        return true;
    }
    if (byte != (uint8_t)DELIMITER[reader->pending_size]) {
        for (size_t i = 0; i < reader->pending_size; i++)
            add_to_string(checker, reader, DELIMITER[i]);
        reader->pending_size = 0;
    }
    if (byte == (uint8_t)DELIMITER[reader->pending_size])
        return ++reader->pending_size < strlen(DELIMITER) || end_string(checker, reader);
    add_to_string(checker, reader, byte);
    return true;
}

static bool read_bare_key(Checker *checker, Reader *reader, uint8_t byte) {
    if (byte == ':') return end_string(checker, reader);
    add_to_string(checker, reader, byte);
    return true;
}

static bool read_name(Checker *checker, Reader *reader, uint8_t byte) {
    add_to_string(checker, reader, byte);
    if (byte != '\n') return true;
    reader->lexeme = IN_NOTHING;
    reader->is_in_doubt = false;
    return remember(checker, mix(mix(HASH_ITEM, reader->names_id), reader->hash));
}

// ---- Numbers ----

// jsonschema wants a whole quotient, and Pydantic a product that is near enough.
bool is_float_multiple(double value, double divisor) {
    double quotient = value / divisor;
    return quotient == trunc(quotient) && fabs(quotient * divisor - value) <= 1e-9;
}

static unsigned marks_of(Automaton *automaton, StateId state) {
    return automaton_expand(automaton, state)->marks;
}

// `state` is the one after the number's last byte.
static bool number_passes(const Reader *reader, Automaton *automaton, StateId id) {
    if (!(marks_of(automaton, id) & MARK_MULTIPLE)) return true;
    const State *state = automaton_state(automaton, id);
    const Edge *edges = BUFFER_ITEMS(&automaton->edges, Edge) + state->first_edge;
    for (uint32_t i = 0; i < state->edge_count; i++) {
        if (edges[i].kind != NODE_MULTIPLE) continue;
        double divisor;
        memcpy(&divisor, &(uint64_t){(uint64_t)edges[i].max << 32 | edges[i].min}, sizeof divisor);
        if (!is_float_multiple(strtod(reader->pending, NULL), divisor)) return false;
    }
    return true;
}

static bool end_number(Checker *checker, Reader *reader, Automaton *automaton, StateId state) {
    reader->lexeme = IN_NOTHING;
    reader->is_in_doubt = false;
    if (!number_passes(reader, automaton, state)) return false;
    uint64_t bits = 0;
    if (reader->level.in_set) {
        double value = strtod(reader->pending, NULL) + 0.0; // which makes -0 into 0
        memcpy(&bits, &value, sizeof bits);
    }
    uint64_t hash = mix(HASH_NUMBER, bits);
    if (reader->level.in_set) reader->novelty += remember(checker, hash);
    return !reader->level.bracket || end_value(checker, reader, hash);
}

bool checker_may_end(const Reader *reader, Automaton *automaton, StateId state) {
    return reader->lexeme != IN_NUMBER || number_passes(reader, automaton, state);
}

// ---- Between values ----

static bool start_value(Checker *checker, Reader *reader, uint8_t byte) {
    if (byte == (reader->is_delimited ? DELIMITER[0] : '"')) {
        start_string(reader, IN_STRING);
        reader->skip = reader->is_delimited ? strlen(DELIMITER) - 1 : 0;
        return true;
    }
    if (reader->level.expects_key) {
        start_string(reader, IN_BARE_KEY);
        return read_bare_key(checker, reader, byte);
    }
    reader->lexeme = IN_WORD; // its first letter tells true, false and null or None apart
    return end_value(checker, reader, mix(HASH_WORD, (uint64_t)tolower(byte)));
}

static bool read_between(Checker *checker, Reader *reader, Automaton *automaton, StateId before,
                         uint8_t byte, StateId after) {
    const Level *level = &reader->level;
    bool is_key = level->expects_key && reader->is_delimited && byte != '}';
    if (isspace(byte)) return true;
    if (is_key) return start_value(checker, reader, byte);
    if (byte == '-' || isdigit(byte)) {
        reader->lexeme = IN_NUMBER;
        reader->is_in_doubt = marks_of(automaton, before) & MARK_MULTIPLE;
        reader->pending_size = 0;
        add_pending(reader, byte);
    } else if (byte == '[' || byte == '{') {
        open_level(checker, reader, (char)byte, marks_of(automaton, after));
    } else if (level->bracket && (byte == ']' || byte == '}')) {
        return close_level(checker, reader);
    } else if (level->bracket && byte == ',') {
        reader->was_certain = checker_is_certain(reader);
        start_next_item(reader, marks_of(automaton, after));
    } else if (level->bracket && byte != ':') {
        return start_value(checker, reader, byte);
    }
    return true;
}

static bool read_byte(Checker *checker, Reader *reader, Automaton *automaton, StateId before,
                      uint8_t byte, StateId after) {
    switch (reader->lexeme) {
    case IN_STRING:
        return (reader->is_delimited ? read_delimited_string : read_json_string)(checker, reader,
                                                                                 byte);
    case IN_BARE_KEY: return read_bare_key(checker, reader, byte);
    case IN_NAME: return read_name(checker, reader, byte);
    case IN_NUMBER:
        if (isdigit(byte) || (byte && strchr(".eE+-", byte))) {
            add_pending(reader, byte);
            return true;
        }
        if (!end_number(checker, reader, automaton, before)) return false;
        break;
    case IN_WORD:
        if (isalpha(byte)) return true;
        reader->lexeme = IN_NOTHING;
        break;
    case IN_NOTHING: break;
    }
    return read_between(checker, reader, automaton, before, byte, after);
}

bool checker_read(Checker *checker, Reader *reader, Automaton *automaton, StateId before,
                  uint8_t byte, StateId after) {
    reader->was_certain = false;
    if (reader->path && (reader->lexeme != IN_NOTHING || !isspace(byte)))
        reader->path = mix(reader->path, byte);
    if (!read_byte(checker, reader, automaton, before, byte, after)) return false;
    if (checker_is_certain(reader)) reader->path = 0;
    if (reader->level.bracket || !(automaton->grammar->marks & MARK_NAME)) return true;
    unsigned marks = marks_of(automaton, after);
    if (marks & MARK_NAMES) reader->names_id = ++reader->last_id;
    if (marks & MARK_NAME) {
        start_string(reader, IN_NAME);
        reader->is_in_doubt = true;
    }
    return true;
}

// ---- A checker's life ----

void checker_keep(Checker *checker, const Reader *reader) {
    checker->reader = *reader;
    buffer_truncate(&checker->levels, reader->level.parent * sizeof(Level));
    for (size_t i = 0; i < BUFFER_COUNT(&checker->recent, uint64_t); i++)
        interner_add(&checker->seen, BUFFER_ITEMS(&checker->recent, uint64_t) + i,
                     sizeof(uint64_t));
    buffer_truncate(&checker->recent, 0);
}

void checker_copy(Checker *to, const Checker *from) {
    buffer_truncate(&to->levels, 0);
    buffer_append_text(&to->levels, buffer_text(&from->levels));
    interner_copy(&to->seen, &from->seen);
    interner_copy(&to->used_up, &from->used_up);
    to->reader = to->levels.failed ? (Reader){0} : from->reader;
}

bool checker_failed(const Checker *checker) {
    return checker->levels.failed || checker->seen.failed || checker->recent.failed ||
           checker->used_up.failed;
}

void checker_free(Checker *checker) {
    buffer_free(&checker->levels);
    buffer_free(&checker->recent);
    interner_free(&checker->seen);
    interner_free(&checker->used_up);
}
