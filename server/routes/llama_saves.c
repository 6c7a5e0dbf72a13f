// A saved slot is FOLDER/NAME.tokens, so that no other file is ever read or replaced:
//
//   {"version": 1, "erased_us": 0, "tokens": [1, 450, 7483]}
#include "server/routes/llama_saves.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <sys/time.h>

#include "base/common.h"
#include "base/files.h"
#include "server/api/llama.h"
#include "server/api/options.h"
#include "server/routes/controls.h"
#include "server/routes/kinds.h"
#include "server/routes/reply.h"

enum { FILE_VERSION = 1, MAX_NAME_BYTES = 200, MAX_FILE_BYTES = 16 << 20 };
enum { MAX_BODY_BYTES = 4096 }; // it is parsed on the loop

typedef enum { ACTION_SAVE, ACTION_RESTORE, ACTION_ERASE, ACTION_COUNT } Action;
static const char *const ACTIONS[ACTION_COUNT] = {"save", "restore", "erase"};

// ---- Requests, which fill slots ----

static HistoryKey history_key(const Call *call, int slot_id) {
    HistoryKey key = {caller_id(&call->caller), slot_id};
    snprintf(key.model, sizeof key.model, "%s", call->entry->name);
    return key;
}

// It starts with 0xfe, which no UTF-8 holds, so no client can spell it.
static bool add_slot_salt(Call *call, const History *history, Text *salt, Arena *scratch) {
    if (!history->erased_us) return true;
    Buffer joined = {0};
    buffer_printf(&joined, "\xfe%" PRId64 ":", history->erased_us);
    buffer_append_text(&joined, *salt);
    *salt = (Text){joined.failed ? NULL : arena_copy(scratch, buffer_text(&joined)), joined.size};
    buffer_free(&joined);
    return salt->data || api_error_memory(&call->error);
}

bool slot_use_start(SlotUse *use, Call *call, const Json *body, TokenList prompt, Request *request,
                    Arena *scratch) {
    if (!call->catalog->settings.slot_save_path || !call->caller.may_control) return true;
    int slot_id = fields_limit(&(Fields){body, &call->error}, "id_slot", -1, 0);
    if (call->error.status) return false;
    HistoryKey key = history_key(call, MAX(slot_id, 0)); // the one that its reply names
    *use = (SlotUse){true, key, histories_get(&call->calls->histories, &key), prompt.count};
    History *history = &use->history;
    history->has_pictures = request->picture_count > 0;
    buffer_free(&history->tokens);
    buffer_append(&history->tokens, prompt.items, prompt.count * sizeof(int32_t));
    return add_slot_salt(call, history, &request->cache_salt, scratch);
}

void slot_use_follow(SlotUse *use, const Progress *progress) {
    Buffer *tokens = &use->history.tokens;
    if (!use->is_on || tokens->failed) return;
    size_t new_count =
        use->prompt_count + progress->generated_count - BUFFER_COUNT(tokens, int32_t);
    size_t count = BUFFER_COUNT(&progress->samples, Sample);
    for (size_t i = count - MIN(new_count, count); i < count; i++)
        buffer_append(tokens, &BUFFER_ITEMS(&progress->samples, Sample)[i].token, sizeof(int32_t));
}

void slot_use_finish(SlotUse *use, Call *call) {
    Buffer *tokens = &use->history.tokens;
    if (!use->is_on || tokens->failed) return;
    // An answer's last token has not been through the model.
    if (BUFFER_COUNT(tokens, int32_t) > use->prompt_count)
        buffer_truncate(tokens, tokens->size - sizeof(int32_t));
    histories_set_unless_erased(&call->calls->histories, &use->key, &use->history);
}

void slot_use_free(SlotUse *use) {
    buffer_free(&use->history.tokens);
}

// ---- Files ----

typedef struct {
    Action action;
    HistoryKey key;
    History history;
    Text name, salt;
    const char *path;
    size_t file_bytes;
    double start_seconds;
    Progress progress; // of a restore
} SlotCommand;

static bool read_name(Call *call, const Fields *body, SlotCommand *command) {
    Text name = json_text(fields_require(body, "filename", JSON_STRING));
    bool is_plain = name.size && name.size <= MAX_NAME_BYTES && *name.data != '.';
    for (size_t i = 0; is_plain && i < name.size; i++)
        is_plain = name.data[i] != '/' && !iscntrl((uint8_t)name.data[i]);
    if (!is_plain) {
        return fields_refuse(body, "filename", "invalid_value",
                             "must have 1 to %d bytes, with no slash, no control character and no "
                             "dot at the start",
                             MAX_NAME_BYTES);
    }
    command->name = name;
    command->path = arena_printf(&call->arena, "%s/%s.tokens",
                                 call->catalog->settings.slot_save_path, name.data);
    return (command->path && arena_keep(&call->arena, &command->name)) ||
           api_error_memory(&call->error);
}

static bool write_file(Call *call, SlotCommand *command) {
    const History *history = &command->history;
    if (history->has_pictures) {
        return api_error_set(&call->error, STATUS_NOT_IMPLEMENTED, "unsupported_value",
                             "slot %d holds pictures, and only text can be saved",
                             command->key.slot_id);
    }
    TokenList tokens = token_list_of(&history->tokens);
    Buffer file = {0};
    buffer_printf(&file, "{\"version\":%d,\"erased_us\":%" PRId64 ",\"tokens\":[", FILE_VERSION,
                  history->erased_us);
    for (size_t i = 0; i < tokens.count; i++)
        buffer_printf(&file, "%s%d", i ? "," : "", tokens.items[i]);
    buffer_printf(&file, "]}\n");
    Error cause;
    bool ok = ((!file.failed && !history->tokens.failed) || error_memory(&cause)) &&
              files_make_parents(command->path, 0700, &cause) &&
              files_replace(command->path, buffer_text(&file), &cause);
    command->file_bytes = file.size;
    buffer_free(&file);
    return ok || api_error_from(&call->error, &cause, "filename");
}

static bool read_history(const Json *saved, int32_t vocabulary_size, History *history) {
    const Json *ids = json_get(saved, "tokens");
    int64_t version, id;
    if (!json_integer(json_get(saved, "version"), &version) || version != FILE_VERSION ||
        !json_integer(json_get(saved, "erased_us"), &history->erased_us) ||
        !json_is(ids, JSON_ARRAY))
        return false;
    for (size_t i = 0; i < ids->count; i++) {
        if (!json_integer(&ids->items[i], &id) || id < 0 || id >= vocabulary_size) return false;
        buffer_append(&history->tokens, &(int32_t){(int32_t)id}, sizeof(int32_t));
    }
    return true;
}

static bool read_file(Call *call, const Fields *body, SlotCommand *command, Arena *scratch) {
    Buffer file = {0};
    Error cause;
    const Json *saved = buffer_read_file(&file, command->path, MAX_FILE_BYTES, &cause)
                            ? json_parse(scratch, buffer_text(&file), &cause)
                            : NULL;
    command->file_bytes = file.size;
    bool ok = saved && read_history(saved, engine_info(call->model->engine)->vocabulary_size,
                                    &command->history);
    buffer_free(&file);
    if (!ok) {
        return fields_refuse(body, "filename", "invalid_value",
                             "names no slot that pagoda has saved for this model%s%s",
                             saved ? "" : ": ", saved ? "" : cause.message);
    }
    return !command->history.tokens.failed || api_error_memory(&call->error);
}

// ---- The call ----

static void command_write(Call *call) {
    static const struct {
        const char *tokens, *bytes, *time;
    } KEYS[] = {[ACTION_SAVE] = {"n_saved", "n_written", "save_ms"},
                [ACTION_RESTORE] = {"n_restored", "n_read", "restore_ms"},
                [ACTION_ERASE] = {"n_erased"}};
    SlotCommand *command = call->state;
    Action action = command->action;
    cJSON *reply = cJSON_CreateObject();
    cJSON_AddNumberToObject(reply, "id_slot", command->key.slot_id);
    cJSON_AddNumberToObject(reply, KEYS[action].tokens,
                            (double)token_list_of(&command->history.tokens).count);
    if (action != ACTION_ERASE) {
        json_add_text(reply, "filename", command->name);
        cJSON_AddNumberToObject(reply, KEYS[action].bytes, (double)command->file_bytes);
        cJSON_AddNumberToObject(cJSON_AddObjectToObject(reply, "timings"), KEYS[action].time,
                                (clock_seconds() - command->start_seconds) * 1e3);
    }
    json_print(reply, &call->output);
    if (action == ACTION_RESTORE)
        histories_set(&call->calls->histories, &command->key, &command->history);
    call->is_complete = true;
}

static bool command_restore(Call *call, const Fields *body, SlotCommand *command, Arena *scratch) {
    command->salt = json_text(fields_get(body, "cache_salt", JSON_STRING));
    if (!fields_ok(body) || !read_file(call, body, command, scratch) ||
        !add_slot_salt(call, &command->history, &command->salt, scratch) ||
        !call_keep_salt(call, &command->salt))
        return false;
    call->generation_count = command->history.tokens.size > 0;
    call->prompt_field = "filename";
    return true;
}

static bool command_carry_out(Call *call, const Fields *body, SlotCommand *command,
                              Arena *scratch) {
    Histories *histories = &call->calls->histories;
    if (command->action != ACTION_ERASE && !read_name(call, body, command)) return false;
    if (command->action == ACTION_RESTORE) return command_restore(call, body, command, scratch);
    command->history = histories_get(histories, &command->key);
    if (command->action == ACTION_SAVE) return write_file(call, command);
    struct timeval now;
    gettimeofday(&now, NULL);
    histories_set(histories, &command->key,
                  &(History){.erased_us = now.tv_sec * INT64_C(1000000) + now.tv_usec});
    return true;
}

static void command_prepare(Call *call, const Json *json, Arena *scratch) {
    if (!call_check_purpose(call, READOUT_NONE) || !call_has_reached(call, LANE_ARCHIVE)) return;
    const Fields body = {json, &call->error};
    SlotCommand *command = call->state = ARENA_NEW(&call->arena, SlotCommand, 1);
    if (!command) {
        api_error_memory(&call->error);
        return;
    }
    int last_id = engine_info(call->model->engine)->parallel - 1;
    command->start_seconds = clock_seconds();
    command->action = fields_keyword(&body, "action", ACTIONS, ACTION_COUNT);
    command->key = history_key(call, fields_integer(&body, "id_slot", 0, last_id, 0));
    if (fields_ok(&body) && command_carry_out(call, &body, command, scratch) &&
        !call->generation_count)
        command_write(call);
}

static Request command_request(const Call *call, size_t index) {
    (void)index;
    const SlotCommand *command = call->state;
    TokenList tokens = token_list_of(&command->history.tokens);
    return (Request){tokens.items, tokens.count, .cache_salt = command->salt};
}

static size_t command_take(Call *call) {
    Progress *progress = &((SlotCommand *)call->state)->progress;
    generation_take(call->generations[0], progress);
    if (progress->finish == FINISH_ERROR) api_error_from(&call->error, &progress->error, "");
    return progress->finish ? MAX_NAME_BYTES : 0;
}

static size_t command_held_bytes(const void *state) {
    return ((const SlotCommand *)state)->history.tokens.size;
}

static void command_describe(const void *state, Buffer *note) {
    const SlotCommand *command = state;
    buffer_printf(note, "%s of slot %d", ACTIONS[command->action], command->key.slot_id);
}

static void command_free(void *state) {
    SlotCommand *command = state;
    buffer_free(&command->history.tokens);
    progress_free(&command->progress);
}

static const CallKind SLOT_CALL = {command_prepare,
                                   LIMIT_QUEUE,
                                   command_request,
                                   command_take,
                                   command_write,
                                   .write_factor = 1,
                                   .held_bytes = command_held_bytes,
                                   command_describe,
                                   command_free};

// A call's job sees only the body, so this puts what the URL says there.
static bool complete_body(Exchange *exchange, ApiError *error) {
    static const char *const KEYS[] = {"model", "filename", "cache_salt"};
    Buffer *body = &exchange_request(exchange)->body;
    Text id = text_of(strrchr(exchange_request(exchange)->path, '/') + 1);
    Arena arena = {0};
    Fields given = {controls_parse_body(exchange, MAX_BODY_BYTES, &arena, error), error};
    cJSON *whole = cJSON_CreateObject();
    const Json *number = json_parse(&arena, id, &(Error){0});
    cJSON_AddNumberToObject(whole, "id_slot", json_is(number, JSON_NUMBER) ? number->number : -1);
    json_add_text(whole, "action", text_of(exchange_query(exchange, "action") ?: "none"));
    for (size_t i = 0; i < COUNT_OF(KEYS); i++) {
        const char *asked = exchange_query(exchange, KEYS[i]);
        const Json *value = fields_get(&given, KEYS[i], JSON_STRING);
        if (value || asked) json_add_text(whole, KEYS[i], value ? value->text : text_of(asked));
    }
    buffer_truncate(body, 0);
    json_print(whole, body);
    arena_free(&arena);
    return fields_ok(&given);
}

void llama_saves_start(Calls *calls, Exchange *exchange, const Caller *caller) {
    ApiError error = {0};
    if (!calls->slots->catalog->settings.slot_save_path) {
        api_error_set(&error, STATUS_NOT_IMPLEMENTED, "route_is_off",
                      "to save, restore or erase slots, start the server with --slot-save-path");
    } else if (complete_body(exchange, &error)) {
        call_start(calls, exchange, caller, &LLAMA_COMPLETION, &SLOT_CALL);
        return;
    }
    reply_error(exchange, &LLAMA_COMPLETION, &error);
}
