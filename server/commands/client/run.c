#include "server/commands/client/run.h"

#include <signal.h>
#include <unistd.h>

#include "base/cancel.h"
#include "base/log.h"
#include "config/settings_table.h"
#include "server/commands/client/chat_commands.h"
#include "server/commands/client/editor.h"
#include "server/commands/client/private_server.h"
#include "server/commands/client/running_server.h"
#include "server/commands/client/screen.h"
#include "server/hub/hub.h"

enum { MAX_PROMPT_BYTES = 16 << 20 };

#define QUOTES "\"\"\""

typedef struct {
    const Settings *settings;
    const char *name; // of the model, as it was typed
    Connection connection;
    PrivateServer private_server;
    Chat chat;
} Session;

// ---- Choosing a server ----

// A running server would pass over such a flag, since it loads its models in its own way.
static bool settings_allow_sharing(const Settings *settings, Error *error) {
    for (size_t i = 0; i < SETTING_COUNT; i++) {
        if (settings->is_given[i] && SETTINGS[i].scope == SCOPE_LOAD)
            return error_set(error, ERROR_UNSUPPORTED, "%s does not apply to a running server",
                             SETTINGS[i].flag);
    }
    return true;
}

// A server on this machine is not asked for what is on the disk already: a pull needs the network,
// and may fetch a newer version.
static bool session_wants_pull(const Session *session) {
    Settings settings = *session->settings;
    Error miss;
    if (settings.offline || settings.models_dir ||
        !settings_name_model(&settings, session->name, &miss) || !settings.hf_repo)
        return false;
    HubModel model = {0};
    bool is_here = session->connection.is_loopback &&
                   hub_fetch_model(&settings, HUB_CACHE_ONLY, NULL, &model, &miss);
    hub_model_free(&model);
    return !is_here;
}

// `*is_final` is set for a failure that a server of its own should not paper over: a wrong key for
// the server that was asked for, or a download that the server began.
static bool session_join_server(Session *session, bool *is_final, Error *error) {
    Connection *connection = &session->connection;
    if (!settings_allow_sharing(session->settings, error)) return false;
    if (!running_server_open(connection, session->settings, error)) {
        *is_final = session->settings->url && connection->status == HTTP_UNAUTHORIZED;
        if (!connection->status && error->kind == ERROR_SYSTEM)
            error_set(error, ERROR_NOT_FOUND, "no server answers at %s", connection->url);
        return false;
    }
    if (running_server_has(connection, session->name, error)) return true;
    if (error->kind != ERROR_NOT_FOUND || !session_wants_pull(session)) return false;
    bool is_pulled = running_server_pull(connection, session->name, error);
    *is_final = !is_pulled && connection->status == HTTP_OK;
    return is_pulled && running_server_has(connection, session->name, error);
}

static bool session_connect(Session *session, Error *error) {
    bool is_final = false;
    if (session_join_server(session, &is_final, error)) {
        session->chat.model = session->name;
        return true;
    }
    if (is_final) return false;
    if (session->settings->url) log_info("%s; running the model here", error->message);
    connection_close(&session->connection);
    PrivateServer *server = &session->private_server;
    return private_server_start(server, session->settings, session->name, error) &&
           connection_open(&session->connection, server->url, server->key, error);
}

// Only an admin may ask for a load outright, but anybody's request wakes the model.
static bool session_load(Session *session, Error *error) {
    if (!session->chat.model) return true;
    cJSON *body = connection_name_model(session->chat.model);
    cJSON_AddStringToObject(body, "prompt", "Hi");
    cJSON_AddNumberToObject(body, "max_tokens", 1);
    if (session->settings->keep_alive)
        json_add_text(body, "keep_alive", text_of(session->settings->keep_alive));
    screen_show_status("Loading the model...");
    bool ok =
        connection_ask(&session->connection, (Transfer){"/v1/completions"}, body, NULL, error);
    screen_show_status(NULL);
    return ok;
}

// ---- Chatting ----

static atomic_bool is_interrupted;

static void on_interrupt(int number) {
    (void)number;
    is_interrupted = true;
}

// Where the quotes stand that open a text of several lines, or NULL.
static const char *find_opening_quotes(Text line) {
    const char *quotes = memmem(line.data, line.size, QUOTES, strlen(QUOTES));
    if (!quotes) return NULL;
    Text before = text_trim((Text){line.data, (size_t)(quotes - line.data)});
    return !before.size || text_is(before, "/set system") ? quotes : NULL;
}

// Reads one line, or all up to the closing quotes. The quotes are left out.
static EditorResult read_input(Editor *editor, Buffer *input, bool *is_command) {
    EditorResult result = editor_read(editor, ">>> ", input);
    *is_command = chat_commands_match(text_trim(buffer_text(input)));
    const char *quotes = find_opening_quotes(buffer_text(input));
    if (!quotes) return result;
    size_t start = (size_t)(quotes - input->data), mark_size = strlen(QUOTES);
    memmove(input->data + start, quotes + mark_size, input->size - start - mark_size);
    buffer_truncate(input, input->size - mark_size);
    while (result == EDITOR_LINE && !input->failed) {
        Text text = text_trim(buffer_text(input));
        if (text_ends_with(text, TEXT(QUOTES))) {
            buffer_truncate(input, (size_t)(text.data - input->data) + text.size - mark_size);
            break;
        }
        if (input->size) buffer_append(input, "\n", 1);
        result = editor_read(editor, "... ", input);
    }
    return result;
}

// A request that fails does not end the chat.
static void session_answer(Session *session, Text prompt) {
    Error error;
    is_interrupted = false;
    if (!chat_ask(&session->chat, prompt, &error) && !is_interrupted)
        log_error("%s", error.message);
    fputs("\n", stderr);
}

static bool session_converse(Session *session, Editor *editor, Error *error) {
    bool ok = true;
    for (bool goes_on = true; ok && goes_on;) {
        Buffer input = {0};
        bool is_command;
        EditorResult result = read_input(editor, &input, &is_command);
        Text text = text_trim(buffer_text(&input));
        if (input.failed) {
            ok = error_memory(error);
        } else if (result == EDITOR_ENDED) {
            goes_on = false;
        } else if (result == EDITOR_CANCELLED) {
            fputs("Ctrl-D or /bye leaves.\n", stderr);
        } else if (is_command) {
            goes_on = chat_commands_run(&session->chat, text);
        } else if (text.size) {
            ok = private_server_check(&session->private_server, error);
            if (ok) session_answer(session, buffer_text(&input));
        }
        buffer_free(&input);
    }
    return ok;
}

static bool session_chat(Session *session, Error *error) {
    Editor *editor = session_load(session, error) ? editor_open(error) : NULL;
    if (!editor) return false;
    signal(SIGINT, on_interrupt);
    cancel_watch(&is_interrupted);
    screen_print_dimmed(stderr, TEXT("Send a message, or /help for the commands.\n"));
    bool ok = session_converse(session, editor, error);
    cancel_watch(NULL);
    editor_close(editor);
    return ok;
}

// ---- One prompt ----

// What is piped in, and then the arguments.
static bool prompt_read(const Settings *settings, Buffer *prompt, Error *error) {
    char chunk[65536];
    for (size_t size; !isatty(STDIN_FILENO) && (size = fread(chunk, 1, sizeof chunk, stdin));) {
        buffer_append(prompt, chunk, size);
        if (prompt->size > MAX_PROMPT_BYTES || prompt->failed)
            return error_set(error, ERROR_INVALID, "the prompt is larger than the limit of %d MiB",
                             MAX_PROMPT_BYTES >> 20);
    }
    if (ferror(stdin)) return error_errno(error, "cannot read the prompt");
    while (text_ends_with(buffer_text(prompt), TEXT("\n")))
        buffer_truncate(prompt, prompt->size - 1);
    for (int i = 1; i < settings->operand_count; i++) {
        const char *gap = i > 1 ? " " : prompt->size ? "\n\n" : "";
        buffer_printf(prompt, "%s%s", gap, settings->operands[i]);
    }
    return !prompt->failed || error_memory(error);
}

bool run_model(const Settings *settings, Error *error) {
    Session session = {settings, settings->operands[0]};
    Buffer prompt = {0};
    bool ok = chat_open(&session.chat, settings, error) && prompt_read(settings, &prompt, error) &&
              session_connect(&session, error);
    session.chat.connection = &session.connection;
    if (ok && settings->operand_count == 1 && isatty(STDIN_FILENO)) {
        ok = session_chat(&session, error);
    } else if (ok && text_trim(buffer_text(&prompt)).size) {
        ok = chat_ask(&session.chat, buffer_text(&prompt), error);
    } else if (ok) {
        ok = session_load(&session, error);
    }
    buffer_free(&prompt);
    chat_close(&session.chat);
    connection_close(&session.connection);
    private_server_stop(&session.private_server);
    return ok;
}
