#include "server/commands/client/screen.h"

#include <stdarg.h>
#include <stdlib.h>
#include <unistd.h>
#include <utf8proc.h>

#include "base/common.h"

enum {
    CONTROL_PICTURES = 0x2400, // Unicode's symbols for ASCII's control characters, in their order
    REPLACEMENT = 0xfffd,
    MAX_COLUMNS = 8,
    MAX_CELL_BYTES = 512,
    COLUMN_GAP = 3,
};

// Appends `text`, of whose control characters only those in `kept` stay what they are.
static void append_harmless(Buffer *out, Text text, const char *kept) {
    while (text.size) {
        utf8proc_int32_t code_point;
        utf8proc_ssize_t size =
            utf8proc_iterate((const uint8_t *)text.data, (utf8proc_ssize_t)text.size, &code_point);
        text = text_slice(text, size > 0 ? (size_t)size : 1, text.size);
        if (size <= 0 || (code_point >= 0x7f && code_point < 0xa0)) {
            code_point = REPLACEMENT;
        } else if (code_point < ' ' && !(code_point && strchr(kept, code_point))) {
            code_point += CONTROL_PICTURES;
        }
        uint8_t bytes[4];
        buffer_append(out, bytes, (size_t)utf8proc_encode_char(code_point, bytes));
    }
}

static void screen_write(FILE *file, Text text, const char *before, const char *after) {
    Buffer out = {0};
    bool is_terminal = isatty(fileno(file));
    while (is_terminal && text.size) append_harmless(&out, text_take_until(&text, '\r'), "\n\t");
    append_harmless(&out, text, "\n\t\r");
    if (out.size) fprintf(file, "%s%s%s", before, out.data, after);
    fflush(file);
    buffer_free(&out);
}

void screen_print(FILE *file, Text text) {
    screen_write(file, text, "", "");
}

// Each piece ends its own style, so that a program that is killed leaves none behind.
void screen_print_dimmed(FILE *file, Text text) {
    bool is_styled = screen_is_capable(file) && !*(getenv("NO_COLOR") ?: "");
    screen_write(file, text, is_styled ? "\033[2m" : "", is_styled ? "\033[0m" : "");
}

bool screen_is_capable(FILE *file) {
    return isatty(fileno(file)) && strcmp(getenv("TERM") ?: "dumb", "dumb") != 0;
}

void screen_show_status(const char *status) {
    static bool is_shown;
    if (is_shown) fputs("\r\033[K", stderr);
    is_shown = status && screen_is_capable(stderr);
    if (is_shown) screen_print_dimmed(stderr, text_of(status));
}

// ---- Tables ----

Table table_start(const char *heads) {
    Table table = {0};
    for (Text rest = text_of(heads); rest.size; table.column_count++) {
        Text head = text_take_until(&rest, ' ');
        table_add(&table, "%.*s", TEXT_ARGS(head));
    }
    return table;
}

void table_add(Table *table, const char *format, ...) {
    char cell[MAX_CELL_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cell, sizeof cell, format, arguments);
    va_end(arguments);
    append_harmless(&table->cells, text_of(cell), "");
    buffer_append(&table->cells, "\t", 1);
}

bool table_print(Table *table, Error *error) {
    size_t widths[MAX_COLUMNS] = {0};
    Text rest = buffer_text(&table->cells);
    for (size_t i = 0; rest.size; i = (i + 1) % table->column_count) {
        size_t width = text_character_count(text_take_until(&rest, '\t'));
        widths[i] = MAX(widths[i], width);
    }
    rest = table->cells.failed ? TEXT("") : buffer_text(&table->cells);
    for (size_t i = 0; rest.size; i = (i + 1) % table->column_count) {
        Text cell = text_take_until(&rest, '\t');
        fwrite(cell.data, 1, cell.size, stdout);
        if (i + 1 == table->column_count) {
            putchar('\n');
        } else {
            printf("%*s", (int)(widths[i] - text_character_count(cell) + COLUMN_GAP), "");
        }
    }
    bool ok = !table->cells.failed || error_memory(error);
    buffer_free(&table->cells);
    return ok;
}
