#include "base/log.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <time.h>

#include "base/json.h"

typedef struct {
    LogLevel level;
    const LogField *fields;
    size_t field_count;
    const Text *text; // may be NULL
} LogEntry;

static const char *const LEVEL_NAMES[] = {"info", "warning", "error"};
static bool uses_json;

void log_use_json(void) {
    uses_json = true;
}

static void log_add_time(cJSON *line) {
    struct timespec now;
    struct tm parts;
    char seconds[32], stamp[64];
    clock_gettime(CLOCK_REALTIME, &now);
    strftime(seconds, sizeof seconds, "%FT%T", gmtime_r(&now.tv_sec, &parts));
    snprintf(stamp, sizeof stamp, "%s.%03ldZ", seconds, now.tv_nsec / 1000000);
    cJSON_AddStringToObject(line, "time", stamp);
}

static cJSON *log_describe(const LogEntry *entry, const char *message) {
    cJSON *line = cJSON_CreateObject();
    log_add_time(line);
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

// Each line is one call to stdio, whose lock keeps the lines of several threads apart. A plain
// message needs no memory, so it can report that there is none.
__attribute__((format(printf, 2, 0))) static void log_entry(const LogEntry *entry,
                                                            const char *format, va_list arguments) {
    char message[1024];
    vsnprintf(message, sizeof message, format, arguments);
    for (char *at = message; *at; at++) {
        if (iscntrl((unsigned char)*at)) *at = '?';
    }
    Buffer json = {0};
    if (uses_json || entry->text)
        json_print(uses_json ? log_describe(entry, message) : json_create_text(*entry->text),
                   &json);
    if (json.size && !json.failed) {
        if (uses_json) {
            fprintf(stderr, "%s\n", json.data);
        } else {
            fprintf(stderr, "pagoda: %s: %s\n", message, json.data);
        }
    } else if (entry->level == LOG_INFO) {
        fprintf(stderr, "pagoda: %s\n", message);
    } else {
        fprintf(stderr, "pagoda: %s: %s\n", LEVEL_NAMES[entry->level], message);
    }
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
