#include "server/commands/client/editor.h"

#include <errno.h>
#include <histedit.h>
#include <langinfo.h>
#include <locale.h>
#include <signal.h>
#include <stdlib.h>
#include <termios.h>
#include <unistd.h>
#include <wchar.h>

#include "base/common.h"
#include "server/commands/client/screen.h"

enum { HISTORY_LINES = 1000 };

// On request a terminal brackets what is pasted, so that its line breaks do not count as Enter.
#define BRACKET_PASTES "\033[?2004h"
#define STOP_BRACKETING "\033[?2004l"
#define PASTE_START "\033[200~"
#define PASTE_END L"\033[201~"

struct Editor {
    EditLine *library;
    History *history;
    const char *prompt;
    bool is_cancelled;
};

static Editor *editor_of(EditLine *library) {
    Editor *editor = NULL;
    el_get(library, EL_CLIENTDATA, &editor);
    return editor;
}

static struct termios shell_modes; // the terminal's, before the editor took it

static void on_termination(int number) {
    tcsetattr(STDIN_FILENO, TCSANOW, &shell_modes);
    raise(number);
}

// libedit has just set its signal handlers. It needs those for Ctrl-Z and for resizing, but these
// two would end the whole process group, such as a script that started pagoda.
static char *editor_prompt(EditLine *library) {
    struct sigaction once = {.sa_handler = on_termination, .sa_flags = SA_RESETHAND};
    sigaction(SIGTERM, &once, NULL);
    sigaction(SIGHUP, &once, NULL);
    return (char *)editor_of(library)->prompt;
}

// ---- Keys ----

static unsigned char editor_on_cancel(EditLine *library, wint_t key) {
    (void)key;
    editor_of(library)->is_cancelled = true;
    return CC_EOF;
}

static unsigned char editor_on_paste(EditLine *library, wint_t key) {
    (void)key;
    Buffer pasted = {0};
    size_t end_bytes = wcslen(PASTE_END) * sizeof(wchar_t);
    bool has_ended = false;
    for (wchar_t next, last = 0; !has_ended && el_wgetc(library, &next) == 1; last = next) {
        if (!next || (last == L'\r' && next == L'\n')) continue;
        buffer_append(&pasted, &(wchar_t){next == L'\r' ? L'\n' : next}, sizeof next);
        has_ended = pasted.size >= end_bytes &&
                    !memcmp(pasted.data + pasted.size - end_bytes, PASTE_END, end_bytes);
    }
    if (has_ended) {
        BUFFER_ITEMS(&pasted, wchar_t)[(pasted.size - end_bytes) / sizeof(wchar_t)] = L'\0';
        el_winsertstr(library, BUFFER_ITEMS(&pasted, wchar_t));
    }
    buffer_free(&pasted);
    return CC_REFRESH;
}

// Beside libedit's own: those that people know from their shells.
static void editor_bind_keys(EditLine *library) {
    static const char *const KEYS[][2] = {
        {"^C", "pagoda-cancel"},
        {PASTE_START, "pagoda-paste"},
        {"^W", "ed-delete-prev-word"},
        {"^R", "em-inc-search-prev"},
        {"\033[3~", "ed-delete-next-char"},
        {"\033[1~", "ed-move-to-beg"},
        {"\033[4~", "ed-move-to-end"},
        {"\033[1;5C", "em-next-word"},
        {"\033[1;5D", "ed-prev-word"},
        {"^I", "ed-insert"},
    };
    el_wset(library, EL_ADDFN, L"pagoda-cancel", L"Drop the line", editor_on_cancel);
    el_wset(library, EL_ADDFN, L"pagoda-paste", L"Insert pasted text", editor_on_paste);
    for (size_t i = 0; i < COUNT_OF(KEYS); i++)
        el_set(library, EL_BIND, KEYS[i][0], KEYS[i][1], NULL);
}

// While a line is edited Ctrl-C is a key, since a signal between two reads would be missed. libedit
// puts the terminal's settings back at the line's end.
static void editor_take_terminal(Editor *editor) {
    el_resize(editor->library); // the window may have changed during an answer
    el_set(editor->library, EL_PREP_TERM, 1);
    int is_editing = 0;
    struct termios modes;
    el_get(editor->library, EL_EDITMODE, &is_editing);
    if (!is_editing || tcgetattr(STDIN_FILENO, &modes) || modes.c_lflag & ICANON) return;
    modes.c_cc[VINTR] = _POSIX_VDISABLE;
    tcsetattr(STDIN_FILENO, TCSANOW, &modes);
}

// ---- Reading ----

Editor *editor_open(Error *error) {
    // Models speak UTF-8, and so does the terminal of a container that sets no locale.
    if (!setlocale(LC_CTYPE, "") || strcmp(nl_langinfo(CODESET), "UTF-8") != 0)
        setlocale(LC_CTYPE, "C.UTF-8");
    tcgetattr(STDIN_FILENO, &shell_modes);
    Editor *editor = calloc(1, sizeof *editor);
    if (editor) *editor = (Editor){el_init("pagoda", stdin, stderr, stderr), history_init()};
    if (!editor || !editor->library || !editor->history) {
        editor_close(editor);
        error_memory(error);
        return NULL;
    }
    history(editor->history, &(HistEvent){0}, H_SETSIZE, HISTORY_LINES);
    history(editor->history, &(HistEvent){0}, H_SETUNIQUE, 1);
    el_set(editor->library, EL_CLIENTDATA, editor);
    el_set(editor->library, EL_PROMPT, editor_prompt);
    el_set(editor->library, EL_HIST, history, editor->history);
    el_set(editor->library, EL_EDITOR, "emacs");
    el_set(editor->library, EL_SIGNAL, 1);
    editor_bind_keys(editor->library);
    el_source(editor->library, NULL); // the user's ~/.editrc
    return editor;
}

EditorResult editor_read(Editor *editor, const char *prompt, Buffer *line) {
    editor->prompt = prompt;
    editor->is_cancelled = false;
    editor_take_terminal(editor);
    if (screen_is_capable(stderr)) fputs(BRACKET_PASTES, stderr);
    int size;
    const char *typed = el_gets(editor->library, &size);
    editor->is_cancelled |= size < 0 && errno == EINTR;
    if (screen_is_capable(stderr)) fputs(STOP_BRACKETING, stderr);
    if (!typed) {
        fputs("\n", stderr);
        return editor->is_cancelled ? EDITOR_CANCELLED : EDITOR_ENDED;
    }
    Text text = text_of(typed);
    text.size -= text_ends_with(text, TEXT("\n"));
    buffer_append_text(line, text);
    if (text.size && !line->failed)
        history(editor->history, &(HistEvent){0}, H_ENTER, line->data + line->size - text.size);
    return EDITOR_LINE;
}

void editor_close(Editor *editor) {
    if (editor && editor->library) el_end(editor->library);
    if (editor && editor->history) history_end(editor->history);
    free(editor);
}
