#include "server/commands/client/chat_commands.h"

#include <math.h>
#include <stdlib.h>

#include "base/common.h"
#include "base/log.h"
#include "server/commands/client/screen.h"

static const char HELP[] =
    "Commands:\n"
    "  /set system TEXT           Set the system prompt\n"
    "  /set parameter NAME VALUE  Set temperature, top_p, seed, num_predict, stop and so on\n"
    "  /set think, /set nothink   Have the model think before it answers, or not\n"
    "  /set format json           Get answers in JSON, until /set noformat\n"
    "  /set verbose, /set quiet   Show the speed of each answer, or not\n"
    "  /show                      Show what is set\n"
    "  /clear                     Forget the conversation\n"
    "  /help, /?                  Show this\n"
    "  /bye                       Leave, as Ctrl-D does\n"
    "\n"
    "Ctrl-C stops an answer. A message of several lines starts and ends with \"\"\".\n";

static Text take_word(Text *rest) {
    size_t size = 0;
    while (size < rest->size && !isspace((unsigned char)rest->data[size])) size++;
    Text word = {rest->data, size};
    *rest = text_trim(text_slice(*rest, size, rest->size));
    return word;
}

static Text without_quotes(Text text) {
    bool is_quoted = text.size >= 2 && *text.data == '"' && text.data[text.size - 1] == '"' &&
                     !memchr(text.data + 1, '"', text.size - 2);
    return is_quoted ? text_slice(text, 1, text.size - 1) : text;
}

// ---- /set parameter ----

typedef struct {
    const char *field; // in a request; NULL if there is no such parameter
    double minimum, maximum;
    bool is_whole;
} Parameter;

static Parameter parameter_find(Text name) {
    if (text_is(name, "num_predict") || text_is(name, "max_tokens"))
        return (Parameter){"max_tokens", -1, INT_MAX, true};
    if (text_is(name, "seed")) return (Parameter){"seed", -1, 0x1p53 - 1, true};
    for (int i = 0; i < SAMPLING_FIELD_COUNT; i++) {
        const SamplingField *field = &SAMPLING_FIELDS[i];
        if (text_is(name, field->name) || text_is(name, field->alias ?: field->name))
            return (Parameter){field->name, field->minimum, field->maximum,
                               field->type != SAMPLING_REAL};
    }
    return (Parameter){0};
}

static void set_stops(Chat *chat, Text words) {
    cJSON *stops = words.size ? cJSON_CreateArray() : NULL;
    while (words.size)
        cJSON_AddItemToArray(stops, json_create_text(without_quotes(take_word(&words))));
    chat_set_option(chat, "stop", stops);
}

// Without a value, the parameter is the server's again.
static bool set_parameter(Chat *chat, Text rest, Error *error) {
    Text name = take_word(&rest);
    if (text_is(name, "stop")) {
        set_stops(chat, rest);
        return true;
    }
    if (text_is(name, "num_ctx"))
        return error_set(error, ERROR_INVALID, "the context is fixed at the start, by --ctx-size");
    Parameter parameter = parameter_find(name);
    if (!parameter.field)
        return error_set(error, ERROR_INVALID, "there is no parameter '%.*s'; /help names some",
                         TEXT_ARGS(name));
    char *end;
    double value = strtod(rest.data, &end);
    if (rest.size &&
        !(end == rest.data + rest.size && value >= parameter.minimum &&
          value <= parameter.maximum && (!parameter.is_whole || value == trunc(value))))
        return error_set(error, ERROR_INVALID, "%.*s takes a %snumber from %.16g to %.16g",
                         TEXT_ARGS(name), parameter.is_whole ? "whole " : "", parameter.minimum,
                         parameter.maximum);
    chat_set_option(chat, parameter.field, rest.size ? cJSON_CreateNumber(value) : NULL);
    return true;
}

// ---- The commands ----

static bool command_set(Chat *chat, Text rest, Error *error) {
    Text what = take_word(&rest);
    if (text_is(what, "parameter")) return set_parameter(chat, rest, error);
    if (text_is(what, "format")) return chat_set_format(chat, rest, error);
    if (text_is(what, "system")) {
        buffer_free(&chat->system);
        buffer_append_text(&chat->system, without_quotes(rest));
    } else if (text_is(what, "think") && text_is_listed(rest, "low medium high", ' ')) {
        chat_set_option(chat, "think", json_create_text(rest));
    } else if ((text_is(what, "think") && !rest.size) || text_is(what, "nothink")) {
        chat_set_option(chat, "think", cJSON_CreateBool(text_is(what, "think")));
    } else if (text_is(what, "noformat")) {
        chat_set_option(chat, "response_format", NULL);
    } else if (text_is(what, "verbose") || text_is(what, "quiet")) {
        chat->is_verbose = text_is(what, "verbose");
    } else {
        return error_set(error, ERROR_INVALID, "that cannot be set; /help lists what can");
    }
    return !chat->system.failed || error_memory(error);
}

static void command_show(const Chat *chat) {
    Buffer text = {0};
    buffer_printf(&text, "system: %s\n", chat->system.size ? chat->system.data : "the model's own");
    const cJSON *option;
    cJSON_ArrayForEach(option, chat->options) {
        buffer_printf(&text, "%s: ", option->string);
        json_print(cJSON_Duplicate(option, true), &text);
        buffer_printf(&text, "\n");
    }
    screen_print(stderr, buffer_text(&text));
    buffer_free(&text);
}

bool chat_commands_match(Text line) {
    Text word = take_word(&line);
    for (size_t i = 1; i < word.size; i++) {
        if (!isalpha((unsigned char)word.data[i]) && word.data[i] != '?') return false;
    }
    return text_starts_with(word, TEXT("/"));
}

bool chat_commands_run(Chat *chat, Text line) {
    Text name = take_word(&line);
    Error error;
    if (text_is(name, "/bye") || text_is(name, "/exit")) return false;
    if (text_is_listed(name, "/help /? /", ' ') || (text_is(name, "/set") && !line.size)) {
        fputs(HELP, stderr);
    } else if (text_is(name, "/clear")) {
        chat_clear(chat);
        fputs("The conversation is cleared.\n", stderr);
    } else if (text_is(name, "/show")) {
        command_show(chat);
    } else if (!text_is(name, "/set")) {
        log_error("there is no command %.*s; /help lists them", TEXT_ARGS(name));
    } else if (command_set(chat, line, &error)) {
        fputs("Set.\n", stderr);
    } else {
        log_error("%s", error.message);
    }
    return true;
}
