#include "base/log.h"

#include <ctype.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>
#include <utf8proc.h>

#include "base/json.h"
#include "base/log_sink.h"

enum {
    MESSAGE_SIZE = 1024,
    ESCAPE_SIZE = sizeof "\\udb40\\udc01",
    STAMP_SIZE = 64,
    MOST_GROWTH = 4, // by escapes: one byte becomes \x9b
};

typedef struct {
    LogLevel level;
    const LogField *fields;
    size_t field_count;
    const Text *text; // may be NULL
} LogEntry;

static const char *const LEVEL_NAMES[] = {"info", "warning", "error"};
static bool uses_json, is_service;
static LogSink sinks[] = {LOG_SINK(STDERR_FILENO), LOG_SINK(-1)}; // the second is the file's
static size_t sink_count = 1;

void log_use_json(void) {
    uses_json = true;
}

// Only its owner may read a new file, since it may get prompts.
bool log_use_file(const char *path, Error *error) {
    sinks[1].descriptor = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    if (sinks[1].descriptor < 0) return error_errno(error, "cannot open the log file %s", path);
    sink_count = 2;
    return true;
}

static void log_report_dropped(uint64_t count) {
    log_warning("%" PRIu64 " lines were dropped while the log was not being read", count);
}

bool log_start_service(Error *error) {
    is_service = true;
    for (size_t i = 0; i < sink_count; i++)
        if (!log_sink_start(&sinks[i], log_report_dropped, error)) return false;
    return !atexit(log_flush) || error_memory(error);
}

void log_flush(void) {
    for (size_t i = 0; i < sink_count; i++) log_sink_flush(&sinks[i], 1.0 / (double)sink_count);
}

uint64_t log_dropped_count(void) {
    return sinks[0].dropped_count + sinks[1].dropped_count;
}

// ---- Escaping ----

static bool is_invisible(utf8proc_int32_t code_point) {
    utf8proc_category_t category = utf8proc_category(code_point);
    return category == UTF8PROC_CATEGORY_CC || category == UTF8PROC_CATEGORY_CF ||
           category == UTF8PROC_CATEGORY_ZL || category == UTF8PROC_CATEGORY_ZP;
}

// Takes a character or a stray byte off `*rest`, and returns it or its escape. A character's escape
// is JSON's.
static Text escape_next(Text *rest, char escape[ESCAPE_SIZE]) {
    utf8proc_int32_t code_point;
    utf8proc_ssize_t size =
        utf8proc_iterate((const uint8_t *)rest->data, (utf8proc_ssize_t)rest->size, &code_point);
    Text taken = {rest->data, size > 0 ? (size_t)size : 1};
    *rest = text_slice(*rest, taken.size, rest->size);
    if (size <= 0) {
        snprintf(escape, ESCAPE_SIZE, "\\x%02x", (uint8_t)*taken.data);
    } else if (!is_invisible(code_point)) {
        return taken;
    } else if (code_point < 0x10000) {
        snprintf(escape, ESCAPE_SIZE, "\\u%04x", (uint16_t)code_point);
    } else { // a surrogate pair
        snprintf(escape, ESCAPE_SIZE, "\\u%04x\\u%04x",
                 (uint16_t)(0xd800 + ((code_point - 0x10000) >> 10)),
                 (uint16_t)(0xdc00 + (code_point & 0x3ff)));
    }
    return text_of(escape);
}

static void escape_message(Text rest, char out[MOST_GROWTH * MESSAGE_SIZE]) {
    for (char escape[ESCAPE_SIZE]; rest.size;) {
        bool is_ascii_control = iscntrl((unsigned char)*rest.data);
        Text piece = escape_next(&rest, escape);
        if (is_ascii_control) piece = TEXT("?");
        out = mempcpy(out, piece.data, piece.size);
    }
    *out = '\0';
}

// As json_print, which leaves most invisible characters as they are.
static void escape_json(cJSON *tree, Buffer *out) {
    Buffer json = {0};
    json_print(tree, &json);
    char escape[ESCAPE_SIZE];
    for (Text rest = buffer_text(&json); rest.size;)
        buffer_append_text(out, escape_next(&rest, escape));
    out->failed |= json.failed;
    buffer_free(&json);
}

// ---- Writing ----

static void stamp_now(char stamp[STAMP_SIZE]) {
    struct timespec now;
    struct tm parts;
    char seconds[32];
    clock_gettime(CLOCK_REALTIME, &now);
    strftime(seconds, sizeof seconds, "%FT%T", gmtime_r(&now.tv_sec, &parts));
    snprintf(stamp, STAMP_SIZE, "%s.%03ldZ", seconds, now.tv_nsec / 1000000);
}

static cJSON *log_describe(const LogEntry *entry, const char *stamp, const char *message) {
    cJSON *line = cJSON_CreateObject();
    cJSON_AddStringToObject(line, "time", stamp);
    cJSON_AddStringToObject(line, "level", LEVEL_NAMES[entry->level]);
    json_add_text(line, "message", text_of(message));
    for (size_t i = 0; i < entry->field_count; i++) {
        const LogField *field = &entry->fields[i];
        json_add(line, text_of(field->key),
                 field->string ? json_create_text(text_of(field->string))
                               : cJSON_CreateNumber(field->number));
    }
    if (entry->text) json_add_text(line, "text", *entry->text);
    return line;
}

// A line is its head and then `json`. Either may be empty.
static void log_put(LogLevel level, const char *stamp, const char *message, Text json) {
    char head[STAMP_SIZE + MOST_GROWTH * MESSAGE_SIZE + 32] = "";
    if (!uses_json || !json.size)
        snprintf(head, sizeof head, "%s%spagoda: %s%s%s%s", is_service ? stamp : "",
                 is_service ? " " : "", level == LOG_INFO ? "" : LEVEL_NAMES[level],
                 level == LOG_INFO ? "" : ": ", message, json.size ? ": " : "");
    for (size_t i = sink_count; i-- > 0;) log_sink_put(&sinks[i], text_of(head), json);
}

// A plain message needs no memory, so it can report that there is none.
__attribute__((format(printf, 2, 0))) static void log_entry(const LogEntry *entry,
                                                            const char *format, va_list arguments) {
    char raw[MESSAGE_SIZE], message[MOST_GROWTH * MESSAGE_SIZE], stamp[STAMP_SIZE];
    vsnprintf(raw, sizeof raw, format, arguments);
    escape_message(text_of(raw), message);
    stamp_now(stamp);
    Buffer json = {0};
    if (uses_json || entry->text)
        escape_json(uses_json ? log_describe(entry, stamp, message)
                              : json_create_text(*entry->text),
                    &json);
    log_put(entry->level, stamp, message, json.failed ? TEXT("") : buffer_text(&json));
    buffer_free(&json);
}

void log_write(LogLevel level, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    log_entry(&(LogEntry){.level = level}, format, arguments);
    va_end(arguments);
}

void log_fields(const LogField *fields, size_t count, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    log_entry(&(LogEntry){.fields = fields, .field_count = count}, format, arguments);
    va_end(arguments);
}

void log_text(Text text, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    log_entry(&(LogEntry){.text = &text}, format, arguments);
    va_end(arguments);
}
