// The template becomes the macro `body`, which a frame calls with Ollama's values. Each of Go's
// variables, and each dot, is a numbered member of the namespace `v`, since Jinja's own variables
// cannot be set from inside a loop:
//
//   {{ range .Messages }}{{ .Role }}{{ end }}
//   {% for item in v.s0.messages %}{% set v.s1 = item %}{{ show(v.s1.role) }}{% endfor %}
#include "engine/text/go_template.h"

#include <ctype.h>

#include "base/arena.h"
#include "base/common.h"
#include "engine/text/go_frame.h"

enum { MAX_DEPTH = 24, MAX_VARIABLES = 128, MAX_ARGUMENTS = 16 };

typedef struct {
    Text name; // with its dollar sign
    int slot;
} Variable;

// Expressions are strings in the arena. After a failure they are empty, and nothing more is read.
typedef struct {
    Text source, rest;
    Arena arena;
    Buffer body;
    Variable variables[MAX_VARIABLES];
    int variable_count, slot_count, dot_slot, depth;
    GoUses uses;
    bool is_past_response; // what follows is left out of the last turn
    Error error;
} Translator;

static const char *fail(Translator *translator, ErrorKind kind, const char *problem, Text word) {
    size_t read_size = translator->source.size - translator->rest.size;
    translator->rest = TEXT("");
    if (translator->error.kind) return "";
    int line = 1;
    for (size_t i = 0; i < read_size; i++) line += translator->source.data[i] == '\n';
    error_set(&translator->error, kind, "line %d of the Go template: %s%.*s", line, problem,
              (int)MIN(word.size, 60), word.data);
    return "";
}

static const char *expect(Translator *translator, const char *what) {
    return fail(translator, ERROR_INVALID, "expected ", text_of(what));
}

static const char *kept(Translator *translator, const char *expression) {
    if (!expression) error_memory(&translator->error);
    return expression ?: "";
}

#define SPELL(translator, ...) kept(translator, arena_printf(&(translator)->arena, __VA_ARGS__))

// ---- Words ----

static Text take(Translator *translator, size_t size) {
    Text taken = text_slice(translator->rest, 0, size);
    translator->rest = text_slice(translator->rest, size, translator->rest.size);
    return taken;
}

static char peek(const Translator *translator, size_t at) {
    return at < translator->rest.size ? translator->rest.data[at] : '\0';
}

static bool is_blank(char byte) {
    return byte && strchr(" \t\r\n", byte);
}

static void skip_blanks(Translator *translator) {
    while (is_blank(peek(translator, 0))) take(translator, 1);
}

static bool skip(Translator *translator, const char *mark) {
    skip_blanks(translator);
    return text_starts_with(translator->rest, text_of(mark)) && take(translator, strlen(mark)).size;
}

// A name, after `sign_size` bytes that belong to it.
static Text take_name(Translator *translator, size_t sign_size) {
    size_t size = sign_size;
    while (isalnum((uint8_t)peek(translator, size)) || peek(translator, size) == '_') size++;
    return take(translator, size);
}

static bool skip_word(Translator *translator, const char *word) {
    skip_blanks(translator);
    Text before = translator->rest;
    if (text_is(take_name(translator, 0), word)) return true;
    translator->rest = before;
    return false;
}

static bool at_command_end(Translator *translator) {
    skip_blanks(translator);
    return strchr("|)}", peek(translator, 0)) || text_starts_with(translator->rest, TEXT("-}}"));
}

static void close_action(Translator *translator) {
    if (skip(translator, "-}}")) {
        skip_blanks(translator);
    } else if (!skip(translator, "}}")) {
        expect(translator, "}}");
    }
}

// ---- Expressions ----

static const char *quote(Translator *translator, Text text) {
    Buffer quoted = {0};
    for (size_t i = 0; i < text.size; i++) {
        uint8_t byte = (uint8_t)text.data[i];
        if (byte == '"' || byte == '\\') buffer_append_text(&quoted, TEXT("\\"));
        buffer_printf(&quoted, byte == '\n' ? "\\n" : byte < ' ' ? "\\x%02x" : "%c", byte);
    }
    const char *literal = quoted.failed ? kept(translator, NULL)
                                        : SPELL(translator, "\"%s\"", buffer_text(&quoted).data);
    buffer_free(&quoted);
    return literal;
}

// Both languages have the same escapes.
static const char *read_string(Translator *translator) {
    char mark = peek(translator, 0);
    size_t end = 1;
    while (peek(translator, end) && peek(translator, end) != mark)
        end += 1 + (mark == '"' && peek(translator, end) == '\\');
    if (!peek(translator, end)) return expect(translator, "the end of a string");
    Text literal = take(translator, end + 1);
    return mark == '"' ? kept(translator, arena_copy(&translator->arena, literal))
                       : quote(translator, text_slice(literal, 1, end));
}

static int find_slot(Translator *translator, Text name) {
    for (int i = translator->variable_count - 1; i >= 0; i--) {
        if (text_equal(translator->variables[i].name, name)) return translator->variables[i].slot;
    }
    fail(translator, ERROR_INVALID, "there is no variable ", name);
    return 0;
}

// As in `.Function.Name`. A field that is missing is empty.
static const char *read_fields(Translator *translator, const char *owner) {
    for (int count = 0; peek(translator, 0) == '.' && isalpha((uint8_t)peek(translator, 1));
         count++) {
        take(translator, 1);
        Text name = take_name(translator, 0);
        const char *key = go_frame_key(name, &translator->uses);
        if (!key || count == MAX_DEPTH)
            return fail(translator, ERROR_UNSUPPORTED, "there is no field ", name);
        owner = SPELL(translator, "(%s or {}).get('%s', '')", owner, key);
    }
    return owner;
}

static int store(Translator *translator, const char *value) {
    buffer_printf(&translator->body, "{%% set v.s%d = %s %%}", translator->slot_count, value);
    return translator->slot_count++;
}

// To Ollama a property's type is a list of names, even where the schema gives only one.
static const char *as_list(Translator *translator, const char *value) {
    if (!text_ends_with(text_of(value), TEXT(".get('type', '')"))) return value;
    int slot = store(translator, value);
    return SPELL(translator, "([v.s%d] if v.s%d is string else v.s%d)", slot, slot, slot);
}

static const char *read_pipeline(Translator *translator);

static const char *call(Translator *translator, Text name, const char **arguments, int count) {
    const GoFunction *function = go_frame_function(name);
    if (!function) return fail(translator, ERROR_UNSUPPORTED, "there is no function ", name);
    if (count < function->least_count || count > (function->most_count ?: MAX_ARGUMENTS))
        return fail(translator, ERROR_INVALID, "wrong number of arguments for ", name);
    if (text_is_listed(name, "len|index", '|')) arguments[0] = as_list(translator, arguments[0]);
    Buffer spelled = {0};
    go_frame_write_call(function, arguments, count, &spelled);
    const char *expression = kept(
        translator, spelled.failed ? NULL : arena_copy(&translator->arena, buffer_text(&spelled)));
    buffer_free(&spelled);
    return expression;
}

// A function without arguments is an operand too.
static const char *read_word(Translator *translator) {
    Text word = take_name(translator, 0);
    if (text_is_listed(word, "true|false", '|')) return SPELL(translator, "%.*s", TEXT_ARGS(word));
    if (text_is(word, "nil")) return "''";
    return word.size ? call(translator, word, NULL, 0) : expect(translator, "a value");
}

static const char *read_operand(Translator *translator) {
    skip_blanks(translator);
    char first = peek(translator, 0);
    if (first == '"' || first == '`') return read_string(translator);
    if (isdigit((uint8_t)peek(translator, first == '-'))) {
        Text number = take_name(translator, 1);
        return SPELL(translator, "(%.*s)", TEXT_ARGS(number));
    }
    if (skip(translator, "(")) {
        const char *inner = read_pipeline(translator);
        return skip(translator, ")") ? read_fields(translator, inner) : expect(translator, ")");
    }
    if (first != '.' && first != '$') return read_word(translator);
    int slot =
        first == '$' ? find_slot(translator, take_name(translator, 1)) : translator->dot_slot;
    if (first == '.' && !isalpha((uint8_t)peek(translator, 1))) take(translator, 1);
    return read_fields(translator, SPELL(translator, "v.s%d", slot));
}

// `piped` is the function's last argument, or NULL.
static const char *read_command(Translator *translator, const char *piped) {
    skip_blanks(translator);
    Text before = translator->rest, name = take_name(translator, 0);
    if (!name.size || !isalpha((uint8_t)*name.data) ||
        text_is_listed(name, "true|false|nil", '|')) {
        translator->rest = before;
        return piped ? expect(translator, "a function") : read_operand(translator);
    }
    const char *arguments[MAX_ARGUMENTS + 1];
    int count = 0;
    while (count < MAX_ARGUMENTS && !at_command_end(translator))
        arguments[count++] = read_operand(translator);
    if (piped) arguments[count++] = piped;
    return call(translator, name, arguments, count);
}

static bool descend(Translator *translator) {
    if (++translator->depth > MAX_DEPTH)
        fail(translator, ERROR_INVALID, "it is nested too deeply", TEXT(""));
    return !translator->error.kind;
}

static const char *read_pipeline(Translator *translator) {
    int depth = translator->depth;
    const char *value = NULL;
    do {
        value = descend(translator) ? read_command(translator, value) : "";
    } while (skip(translator, "|"));
    translator->depth = depth;
    return value;
}

// ---- Actions ----

// The variables before a pipeline, as in `$i, $message :=`.
typedef struct {
    Text names[2];
    int count;
    bool declares;
} Targets;

static Targets read_targets(Translator *translator) {
    Text before = translator->rest;
    Targets targets = {0};
    do {
        skip_blanks(translator);
        if (peek(translator, 0) == '$') targets.names[targets.count++] = take_name(translator, 1);
    } while (targets.count == 1 && skip(translator, ","));
    targets.declares = skip(translator, ":=");
    if (targets.count && (targets.declares || skip(translator, "="))) return targets;
    translator->rest = before;
    return (Targets){0};
}

static void assign(Translator *translator, const Targets *targets, int index, const char *value) {
    Text name = targets->names[index];
    if (!targets->declares) {
        buffer_printf(&translator->body, "{%% set v.s%d = %s %%}", find_slot(translator, name),
                      value);
    } else if (translator->variable_count == MAX_VARIABLES) {
        fail(translator, ERROR_INVALID, "there are too many variables at ", name);
    } else {
        int slot = store(translator, value);
        translator->variables[translator->variable_count++] = (Variable){name, slot};
    }
}

static void print(Translator *translator, const char *value) {
    buffer_printf(&translator->body,
                  translator->is_past_response ? "{{ %s if not is_last }}" : "{{ %s }}", value);
}

typedef enum { END_OF_SOURCE, END_OF_BLOCK, END_AT_ELSE } ListEnd;

static ListEnd read_list(Translator *translator);

// With `dot_slot` as the dot. What it declares ends with it.
static ListEnd read_block(Translator *translator, int dot_slot) {
    int outer_dot = translator->dot_slot, outer_count = translator->variable_count;
    translator->dot_slot = dot_slot;
    ListEnd end = descend(translator) ? read_list(translator) : END_OF_BLOCK;
    translator->depth--;
    translator->dot_slot = outer_dot, translator->variable_count = outer_count;
    if (end == END_OF_SOURCE) expect(translator, "{{ end }}");
    return end;
}

static void read_last_branch(Translator *translator) {
    close_action(translator);
    if (read_block(translator, translator->dot_slot) == END_AT_ELSE)
        expect(translator, "{{ end }}");
}

// The rest of an action that opens a block.
static const char *read_head(Translator *translator, Targets *targets) {
    *targets = read_targets(translator);
    const char *value = read_pipeline(translator);
    close_action(translator);
    translator->is_past_response |= translator->uses.response;
    return value;
}

// `if` or, if it `sets_dot`, `with`. An `else if` is a condition inside the other branch.
static void read_condition(Translator *translator, bool sets_dot) {
    Targets targets;
    int slot = store(translator, read_head(translator, &targets));
    if (targets.count) assign(translator, &targets, 0, SPELL(translator, "v.s%d", slot));
    buffer_printf(&translator->body, "{%% if v.s%d %%}", slot);
    if (read_block(translator, sets_dot ? slot : translator->dot_slot) == END_AT_ELSE) {
        buffer_printf(&translator->body, "{%% else %%}");
        bool is_with = skip_word(translator, "with");
        if (is_with || skip_word(translator, "if")) {
            if (descend(translator)) read_condition(translator, is_with);
            translator->depth--;
        } else {
            read_last_branch(translator);
        }
    }
    buffer_printf(&translator->body, "{%% endif %%}");
}

// Go walks a map in the order of its keys.
static void read_range(Translator *translator) {
    Targets targets;
    const char *head = as_list(translator, read_head(translator, &targets));
    const char *list = SPELL(translator, "v.s%d", store(translator, head));
    buffer_printf(&translator->body,
                  "{%% for item in (%s | dictsort(true) if %s is mapping else %s or []) %%}", list,
                  list, list);
    int slot = store(translator, SPELL(translator, "item[1] if %s is mapping else item", list));
    if (targets.count == 2)
        assign(translator, &targets, 0,
               SPELL(translator, "item[0] if %s is mapping else loop.index0", list));
    if (targets.count)
        assign(translator, &targets, targets.count - 1, SPELL(translator, "v.s%d", slot));
    ListEnd end = read_block(translator, slot);
    buffer_printf(&translator->body, "{%% endfor %%}");
    if (end != END_AT_ELSE) return;
    buffer_printf(&translator->body, "{%% if not %s %%}", list);
    read_last_branch(translator);
    buffer_printf(&translator->body, "{%% endif %%}");
}

static void read_comment(Translator *translator) {
    const char *end = memmem(translator->rest.data, translator->rest.size, "*/", 2);
    if (end) take(translator, (size_t)(end - translator->rest.data) + 2);
    close_action(translator);
}

static void read_value(Translator *translator) {
    Targets targets = read_targets(translator);
    const char *value = read_pipeline(translator);
    close_action(translator);
    if (targets.count) {
        assign(translator, &targets, 0, value);
    } else {
        print(translator, SPELL(translator, "show(%s)", value));
    }
    translator->is_past_response |= translator->uses.response;
}

static void read_action(Translator *translator) {
    int outer_count = translator->variable_count;
    bool is_with = skip_word(translator, "with"), is_break = false;
    if (is_with || skip_word(translator, "if")) {
        read_condition(translator, is_with);
    } else if (skip_word(translator, "range")) {
        read_range(translator);
    } else if ((is_break = skip_word(translator, "break")) || skip_word(translator, "continue")) {
        buffer_printf(&translator->body, "{%% %s %%}", is_break ? "break" : "continue");
        close_action(translator);
    } else if (skip(translator, "/*")) {
        read_comment(translator);
    } else {
        read_value(translator);
        return; // what it declares stays
    }
    translator->variable_count = outer_count;
}

// Up to the next action, whose opening it takes too. False if there is none.
static bool read_text(Translator *translator) {
    Text rest = translator->rest;
    const char *action = memmem(rest.data, rest.size, "{{", 2);
    Text text = take(translator, action ? (size_t)(action - rest.data) : rest.size);
    bool trims = action && peek(translator, 2) == '-' && is_blank(peek(translator, 3));
    while (trims && text.size && is_blank(text.data[text.size - 1])) text.size--;
    if (action) take(translator, 2 + trims);
    if (text.size) print(translator, quote(translator, text));
    return action;
}

static ListEnd read_list(Translator *translator) {
    while (!translator->error.kind && read_text(translator)) {
        if (skip_word(translator, "else")) return END_AT_ELSE;
        if (skip_word(translator, "end")) {
            close_action(translator);
            return END_OF_BLOCK;
        }
        read_action(translator);
    }
    return END_OF_SOURCE;
}

bool go_template_to_jinja(Text source, Buffer *jinja, Error *error) {
    if (source.size > GO_TEMPLATE_MAX_BYTES)
        return error_set(error, ERROR_INVALID, "a Go template may have at most %d bytes",
                         GO_TEMPLATE_MAX_BYTES);
    Translator translator = {source, source, .variables = {{TEXT("$")}}, .variable_count = 1,
                             .slot_count = 1};
    if (read_list(&translator) != END_OF_SOURCE)
        fail(&translator, ERROR_INVALID, "no block is open here", TEXT(""));
    go_frame_write(buffer_text(&translator.body), translator.uses, jinja);
    if (translator.body.failed || jinja->failed) error_memory(&translator.error);
    buffer_free(&translator.body);
    arena_free(&translator.arena);
    if (translator.error.kind) *error = translator.error;
    return !translator.error.kind;
}
