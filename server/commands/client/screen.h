// Writing to a terminal what others wrote: a model's text, or a server's names. Only pagoda itself
// sends escape sequences. For the main thread.
#pragma once

#include <stdio.h>

#include "base/buffer.h"

// Control characters but the line break and the tab are shown as symbols, such as ␛, also in a
// pipe, which may end in a terminal. A terminal gets no carriage return.
void screen_print(FILE *file, Text text);
// The same, and dimmed where the file takes styles.
void screen_print_dimmed(FILE *file, Text text);
// Whether the file is a terminal that understands escape sequences.
bool screen_is_capable(FILE *file);
// Shows on standard error what is being waited for, until the next call. NULL just wipes it.
void screen_show_status(const char *status);

// ---- Tables ----

typedef struct {
    Buffer cells; // row by row, with a tab after each
    size_t column_count;
} Table;

// `heads` are at most 8 words.
Table table_start(const char *heads);
void table_add(Table *table, const char *format, ...) __attribute__((format(printf, 2, 3)));
// Prints it to standard output in aligned columns, and frees it.
bool table_print(Table *table, Error *error);
