// The log: one line on standard error for each call, from any thread. Nobody's text can forge a
// line, drive a terminal or turn the writing around: in a message, ASCII's control characters are
// written as '?', other control and format characters as in \u202e, and stray bytes as in \x9b.
#pragma once

#include <stdint.h>

#include "base/error.h"
#include "base/text.h"

typedef enum { LOG_INFO, LOG_WARNING, LOG_ERROR } LogLevel;

typedef struct {
    const char *key;
    const char *string; // NULL for a number
    double number;
} LogField;

// From now on each line is a JSON object. Call it before other threads start.
void log_use_json(void);
// From now on each line is also appended to this file. Call it once, before other threads start.
bool log_use_file(const char *path, Error *error);

// For a process that serves others. From now on plain lines start with the time, and no call waits
// for the log's reader: lines queue up, and past a limit they are dropped and counted. Call it
// once, after the two above and before other threads start.
bool log_start_service(Error *error);
// Gives queued lines up to a second to be read. It runs by itself at exit, but not at _exit.
void log_flush(void);
uint64_t log_dropped_count(void);

// A message is cut at about a kilobyte.
void log_write(LogLevel level, const char *format, ...) __attribute__((format(printf, 2, 3)));
// A JSON log also gets `fields`, which repeat the message's facts for programs.
void log_fields(const LogField *fields, size_t count, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
// The message, and then all of `text`, however long, as a JSON string: for prompts.
void log_text(Text text, const char *format, ...) __attribute__((format(printf, 2, 3)));

#define log_info(...) log_write(LOG_INFO, __VA_ARGS__)
#define log_warning(...) log_write(LOG_WARNING, __VA_ARGS__)
#define log_error(...) log_write(LOG_ERROR, __VA_ARGS__)
