#include "config/file.h"

#include <ini.h>

typedef struct {
    Arena *arena;
    Buffer *lines;
    Text rest;
    int number;
    Error *error; // of kind ERROR_NONE until a line is refused
} Reader;

static bool is_blank_or_comment(const char *text) {
    text += strspn(text, " \t");
    return !*text || *text == ';' || *text == '#';
}

// A value in quotes is taken whole. Any other ends at a ';' or '#' that opens it or follows a
// blank.
static bool value_unwrap(const char *typed, Text *value, Error *error) {
    if (*typed == '"' || *typed == '\'') {
        for (const char *end = typed; (end = strchr(end + 1, *typed));) {
            *value = (Text){typed + 1, (size_t)(end - typed - 1)};
            if (is_blank_or_comment(end + 1)) return true;
        }
        return error_set(error, ERROR_INVALID, "the value opens a quote, and does not end with it");
    }
    if (text_starts_with(text_of(typed), TEXT("“")) || text_starts_with(text_of(typed), TEXT("‘")))
        return error_set(error, ERROR_INVALID, "the value is in curly quotes; use straight ones");
    *value = (Text){typed, 0};
    for (const char *word = typed; !is_blank_or_comment(word);) {
        word += strspn(word, " \t");
        word += strcspn(word, " \t");
        value->size = (size_t)(word - typed);
    }
    return true;
}

static bool reader_add(Reader *reader, FileLine line) {
    line.number = reader->number;
    buffer_append(reader->lines, &line, sizeof line);
    return (!reader->lines->failed && (line.section || (line.key && line.value))) ||
           error_memory(reader->error);
}

static int reader_on_setting(void *context, const char *section, const char *key,
                             const char *typed) {
    (void)section;
    Reader *reader = context;
    Text value;
    return value_unwrap(typed, &value, reader->error) &&
           reader_add(reader, (FileLine){.key = arena_copy(reader->arena, text_of(key)),
                                         .value = arena_copy(reader->arena, value)});
}

// inih cuts a section's name at 49 bytes, and does not report one without keys.
static bool reader_on_section(Reader *reader, const char *line) {
    const char *end = strchr(line, ']');
    if (!end || !is_blank_or_comment(end + 1))
        return error_set(reader->error, ERROR_INVALID, "expected a model's name, as in [small]");
    Text name = text_trim((Text){line + 1, (size_t)(end - line - 1)});
    return reader_add(reader, (FileLine){.section = arena_copy(reader->arena, name)});
}

// Text that was pasted from a web page has no-break spaces for blanks. Those in quotes stay.
static void line_copy(char *line, Text text) {
    char *out = line;
    bool has_quote = false;
    for (size_t i = 0; i < text.size; i++) {
        has_quote |= text.data[i] == '"' || text.data[i] == '\'';
        if (has_quote || !text_starts_with(text_slice(text, i, text.size), TEXT("\u00a0"))) {
            *out++ = text.data[i];
            continue;
        }
        *out++ = ' ';
        i++;
    }
    Text trimmed = text_trim((Text){line, (size_t)(out - line)});
    memmove(line, trimmed.data, trimmed.size);
    line[trimmed.size] = '\0';
}

// Hands inih one line at a time, whichever of LF, CRLF and CR ends it.
static char *reader_next_line(char *line, int capacity, void *context) {
    Reader *reader = context;
    if (!reader->rest.size) return NULL;
    size_t size = strcspn(reader->rest.data, "\r\n");
    Text text = text_slice(reader->rest, 0, size);
    size += text_starts_with(text_slice(reader->rest, size, reader->rest.size), TEXT("\r\n"));
    reader->rest = text_slice(reader->rest, size + (size < reader->rest.size), reader->rest.size);
    reader->number++;
    if (text.size >= (size_t)capacity) {
        error_set(reader->error, ERROR_INVALID, "it is longer than %d bytes", capacity - 1);
        return NULL;
    }
    line_copy(line, text);
    return *line != '[' || reader_on_section(reader, line) ? line : NULL;
}

static bool file_parse(Text text, Arena *arena, Buffer *lines, Error *error) {
    *error = (Error){0};
    Reader reader = {arena, lines, text, .error = error};
    ini_max_line = FILE_MAX_LINE_BYTES + 1;
    ini_allow_inline_comments = false; // which would also cut a value in quotes
    ini_allow_bom = false;             // a second one would hide a section from the reader
    ini_stop_on_first_error = true;
    if (ini_parse_stream(reader_next_line, &reader, reader_on_setting, &reader) && !error->kind)
        error_set(error, ERROR_INVALID, "expected KEY = VALUE, or [MODEL]");
    return !error->kind || error_prefix(error, "line %d", reader.number);
}

bool file_read(const char *path, Arena *arena, Buffer *lines, Error *error) {
    Buffer file = {0};
    bool ok =
        buffer_read_typed_file(&file, path, FILE_MAX_BYTES, error) &&
        (file_parse(buffer_text(&file), arena, lines, error) || error_prefix(error, "%s", path));
    buffer_free(&file);
    return ok;
}
