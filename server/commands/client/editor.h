// The line editor, which is libedit. It reads standard input and draws on standard error. Its
// history lasts as long as it does, and is never written to a file. For the main thread.
#pragma once

#include "base/buffer.h"

typedef struct Editor Editor;

typedef enum {
    EDITOR_LINE,
    EDITOR_CANCELLED, // by Ctrl-C
    EDITOR_ENDED,     // by Ctrl-D, or because the terminal is gone
} EditorResult;

// Makes UTF-8 the process's character set.
Editor *editor_open(Error *error);
// Appends one line without its line break. What was pasted into it may hold line breaks.
EditorResult editor_read(Editor *editor, const char *prompt, Buffer *line);
void editor_close(Editor *editor);
