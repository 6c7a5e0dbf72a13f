#include "server/commands/client/chat.h"

#include <math.h>
#include <unistd.h>

#include "base/common.h"
#include "base/log.h"
#include "server/commands/client/screen.h"

// ---- Options ----

void chat_set_option(Chat *chat, const char *field, cJSON *value) {
    cJSON_DeleteItemFromObjectCaseSensitive(chat->options, field);
    if (value) json_add(chat->options, text_of(field), value);
}

bool chat_set_format(Chat *chat, Text format, Error *error) {
    cJSON *schema = cJSON_ParseWithLength(format.data, format.size);
    if (!cJSON_IsObject(schema) && !text_is(format, "json")) {
        cJSON_Delete(schema);
        return error_set(error, ERROR_INVALID, "the format must be json, or a JSON schema");
    }
    cJSON *value = cJSON_CreateObject();
    cJSON_AddStringToObject(value, "type", schema ? "json_schema" : "json_object");
    if (schema) {
        cJSON *named = cJSON_AddObjectToObject(value, "json_schema");
        cJSON_AddStringToObject(named, "name", "answer");
        json_add(named, TEXT("schema"), schema);
    }
    chat_set_option(chat, "response_format", value);
    return true;
}

static void chat_take_text(Chat *chat, const char *field, const char *text) {
    if (text) chat_set_option(chat, field, json_create_text(text_of(text)));
}

static void chat_take_number(Chat *chat, const char *field, double value) {
    if (!isnan(value)) chat_set_option(chat, field, cJSON_CreateNumber(value));
}

static void chat_take_texts(Chat *chat, const char *field, const SettingTexts *texts) {
    cJSON *list = texts->is_given ? cJSON_CreateArray() : NULL;
    for (size_t i = 0; list && i < texts->count; i++)
        cJSON_AddItemToArray(list, json_create_text(texts->items[i]));
    chat_set_option(chat, field, list);
}

bool chat_open(Chat *chat, const Settings *settings, Error *error) {
    *chat = (Chat){.is_verbose = settings->verbose,
                   .hides_thinking = settings->hide_thinking,
                   .messages = cJSON_CreateArray(),
                   .options = cJSON_CreateObject()};
    buffer_append_text(&chat->system, text_of(settings->system_prompt ?: ""));
    if (!chat->messages || !chat->options || chat->system.failed) return error_memory(error);
    for (int i = 0; i < SAMPLING_FIELD_COUNT; i++)
        chat_take_number(chat, SAMPLING_FIELDS[i].name, settings->sampling[i]);
    chat_take_text(chat, "samplers", settings->samplers);
    chat_take_texts(chat, "dry_sequence_breakers", &settings->dry_breakers);
    chat_take_number(chat, "seed", settings->seed);
    if (settings->max_tokens > 0) chat_take_number(chat, "max_tokens", settings->max_tokens);
    if (settings->reasoning_budget >= 0)
        chat_take_number(chat, "thinking_budget", settings->reasoning_budget);
    if (settings->ignore_eos) chat_set_option(chat, "ignore_eos", cJSON_CreateTrue());
    if (strcasecmp(settings->reasoning, "auto") != 0)
        chat_set_option(chat, "think", cJSON_CreateBool(!strcasecmp(settings->reasoning, "on")));
    chat_take_text(chat, "think", settings->think);
    chat_take_text(chat, "keep_alive", settings->keep_alive);
    if (settings->answer_format && !chat_set_format(chat, text_of(settings->answer_format), error))
        return false;
    if (!settings->template_variables) return true;
    cJSON *variables = cJSON_Parse(settings->template_variables);
    chat_set_option(chat, "chat_template_kwargs", variables);
    return variables || error_set(error, ERROR_INVALID, "--chat-template-kwargs is not JSON");
}

void chat_close(Chat *chat) {
    buffer_free(&chat->system);
    cJSON_Delete(chat->messages);
    cJSON_Delete(chat->options);
}

// ---- Showing an answer ----

typedef struct {
    FILE *thinking_file; // NULL if thinking is not shown
    Buffer content, thinking;
    double start_seconds;
    char timings[512];
    bool is_finished, is_cut_off;
} Answer;

static void end_line(FILE *file, const Buffer *printed) {
    if (printed->size && !text_ends_with(buffer_text(printed), TEXT("\n")))
        screen_print(file, TEXT("\n"));
}

static void answer_add_thinking(Answer *answer, Text text) {
    if (answer->thinking_file && !answer->thinking.size)
        screen_print_dimmed(answer->thinking_file, TEXT("Thinking...\n"));
    if (answer->thinking_file) screen_print_dimmed(answer->thinking_file, text);
    buffer_append_text(&answer->thinking, text);
}

static void answer_end_thinking(const Answer *answer) {
    if (!answer->thinking_file || !answer->thinking.size) return;
    end_line(answer->thinking_file, &answer->thinking);
    screen_print_dimmed(answer->thinking_file, TEXT("...done thinking.\n\n"));
}

static void answer_add_content(Answer *answer, Text text) {
    if (!answer->content.size) answer_end_thinking(answer);
    screen_print(stdout, text);
    buffer_append_text(&answer->content, text);
}

static double number_in(const Json *object, const char *key) {
    const Json *value = json_get(object, key);
    return json_is(value, JSON_NUMBER) ? value->number : 0;
}

static void answer_note_timings(Answer *answer, const Json *timings) {
    snprintf(answer->timings, sizeof answer->timings,
             "\nprompt: %.0f tokens in %.2f s, %.1f tokens/s, and %.0f more from the cache\n"
             "answer: %.0f tokens in %.2f s, %.1f tokens/s\n"
             "total:  %.2f s\n",
             number_in(timings, "prompt_n"), number_in(timings, "prompt_ms") / 1e3,
             number_in(timings, "prompt_per_second"), number_in(timings, "cache_n"),
             number_in(timings, "predicted_n"), number_in(timings, "predicted_ms") / 1e3,
             number_in(timings, "predicted_per_second"), clock_seconds() - answer->start_seconds);
}

static bool answer_on_chunk(void *context, const Json *chunk, Error *error) {
    Answer *answer = context;
    const Json *choices = json_get(chunk, "choices");
    const Json *choice = json_is(choices, JSON_ARRAY) && choices->count ? choices->items : NULL;
    Text thinking = json_text(json_get(json_get(choice, "delta"), "reasoning_content"));
    Text content = json_text(json_get(json_get(choice, "delta"), "content"));
    Text ending = json_text(json_get(choice, "finish_reason"));
    if (thinking.size) answer_add_thinking(answer, thinking);
    if (content.size) answer_add_content(answer, content);
    answer->is_finished |= ending.size > 0;
    answer->is_cut_off |= text_is(ending, "length");
    if (json_get(chunk, "timings")) answer_note_timings(answer, json_get(chunk, "timings"));
    if (answer->content.failed || answer->thinking.failed) return error_memory(error);
    return !ferror(stdout) || error_errno(error, "cannot write the answer");
}

// ---- Asking ----

static cJSON *message_create(const char *role, Text content) {
    cJSON *message = cJSON_CreateObject();
    cJSON_AddStringToObject(message, "role", role);
    json_add_text(message, "content", content);
    return message;
}

static bool chat_send(Chat *chat, Text prompt, Answer *answer, Error *error) {
    cJSON *body = cJSON_Duplicate(chat->options, true);
    if (!body) return error_memory(error);
    if (chat->model) json_add_text(body, "model", text_of(chat->model));
    cJSON_AddTrueToObject(body, "stream");
    cJSON *messages = cJSON_AddArrayToObject(body, "messages"), *message;
    if (chat->system.size)
        cJSON_AddItemToArray(messages, message_create("system", buffer_text(&chat->system)));
    cJSON_ArrayForEach(message, chat->messages) cJSON_AddItemReferenceToArray(messages, message);
    cJSON_AddItemToArray(messages, message_create("user", prompt));

    Events events = {answer_on_chunk, answer};
    bool ok = connection_ask(chat->connection, (Transfer){"/v1/chat/completions", &events}, body,
                             NULL, error);
    events_free(&events);
    return ok && (answer->is_finished ||
                  error_set(error, ERROR_SYSTEM, "the server broke off the answer"));
}

static void chat_forget_oldest(Chat *chat, int count) {
    for (int i = 0; i < count; i++) cJSON_DeleteItemFromArray(chat->messages, 0);
}

void chat_clear(Chat *chat) {
    chat_forget_oldest(chat, cJSON_GetArraySize(chat->messages));
}

// Half of the turns go at once, since each such change has the model read the rest anew. A prompt
// that does not fit by itself costs the conversation nothing.
static bool chat_send_what_fits(Chat *chat, Text prompt, Answer *answer, Error *error) {
    bool ok = chat_send(chat, prompt, answer, error);
    if (ok || error->kind != ERROR_CONTEXT_FULL) return ok;
    cJSON *all = cJSON_Duplicate(chat->messages, true);
    if (!all) return error_memory(error);
    for (int count; !ok && error->kind == ERROR_CONTEXT_FULL &&
                    (count = cJSON_GetArraySize(chat->messages));) {
        chat_forget_oldest(chat, 2 * DIVIDE_UP(count / 2, 2));
        ok = chat_send(chat, prompt, answer, error);
    }
    bool never_fits = !ok && error->kind == ERROR_CONTEXT_FULL;
    cJSON_Delete(never_fits ? chat->messages : all);
    if (never_fits) chat->messages = all;
    return ok;
}

static void chat_keep_turn(Chat *chat, Text prompt, const Answer *answer) {
    cJSON *message = message_create("assistant", buffer_text(&answer->content));
    if (answer->thinking.size)
        json_add_text(message, "reasoning_content", buffer_text(&answer->thinking));
    cJSON_AddItemToArray(chat->messages, message_create("user", prompt));
    cJSON_AddItemToArray(chat->messages, message);
}

bool chat_ask(Chat *chat, Text prompt, Error *error) {
    Answer answer = {.thinking_file =
                         isatty(STDERR_FILENO) && !chat->hides_thinking ? stderr : NULL,
                     .start_seconds = clock_seconds()};
    int earlier_count = cJSON_GetArraySize(chat->messages);
    bool ok = chat_send_what_fits(chat, prompt, &answer, error);
    if (!answer.content.size && answer.thinking_file)
        end_line(answer.thinking_file, &answer.thinking);
    end_line(stdout, &answer.content);
    int forgotten_count = earlier_count - cJSON_GetArraySize(chat->messages);
    if (forgotten_count)
        log_info("the oldest %d messages no longer fit the context, and are forgotten",
                 forgotten_count);
    if (answer.is_cut_off && !cJSON_HasObjectItem(chat->options, "max_tokens"))
        log_warning("the answer is cut off, since it reached the context's end or a token limit");
    if (chat->is_verbose) screen_print_dimmed(stderr, text_of(answer.timings));
    if (answer.content.size) chat_keep_turn(chat, prompt, &answer);
    buffer_free(&answer.content);
    buffer_free(&answer.thinking);
    return ok;
}
