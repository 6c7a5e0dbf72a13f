#include "server/api/infill.h"

#include "base/common.h"
#include "server/api/openai.h"

enum { MAX_RESPONSE_FIELDS = 64, MAX_FILES = 1024 };

// llama-server's sampler "infill" drops the tokens that are less likely than this. Editors count on
// it, and so set no temperature.
static const float INFILL_MIN_P = 0.2f;

// ---- The request ----

static void read_files(const Fields *body, Arena *arena, Infill *infill) {
    const char *key = "input_extra";
    const Json *given = fields_get(body, key, JSON_ARRAY);
    if (!given) return;
    if (given->count > MAX_FILES) {
        fields_refuse(body, key, "invalid_value", "may hold at most %d items", MAX_FILES);
        return;
    }
    InfillFile *files = ARENA_NEW(arena, InfillFile, given->count);
    if (!files) api_error_memory(body->error);
    for (size_t i = 0; files && i < given->count; i++) {
        Fields item = fields_item(body, given, i);
        files[infill->file_count++] =
            (InfillFile){json_text(fields_get(&item, "filename", JSON_STRING)),
                         json_text(fields_require(&item, "text", JSON_STRING))};
    }
    infill->files = files;
}

// `prompt` is the cursor's line, as far as it goes.
static void read_prompt(const Fields *body, Arena *arena, Query *query) {
    Text before = json_text(fields_require(body, "input_prefix", JSON_STRING));
    Text line = json_text(fields_get(body, "prompt", JSON_STRING));
    RawPrompt *prompt = ARENA_NEW(arena, RawPrompt, 1);
    Infill *infill = ARENA_NEW(arena, Infill, 1);
    char *prefix = ARENA_NEW(arena, char, before.size + line.size + 1);
    if (!prompt || !infill || !prefix) {
        api_error_memory(body->error);
        return;
    }
    memcpy(mempcpy(prefix, before.data, before.size), line.data, line.size);
    *infill = (Infill){json_text(fields_require(body, "input_suffix", JSON_STRING)),
                       .field = "input_suffix"};
    read_files(body, arena, infill);
    *prompt = (RawPrompt){.text = {prefix, before.size + line.size}, .infill = infill};
    query->prompts = prompt;
}

static void read_samplers(const Fields *body, Sampling *sampling) {
    const Json *names = json_get(body->object, "samplers");
    for (size_t i = 0; names && i < names->count; i++) {
        if (text_is(json_text(&names->items[i]), "infill")) sampling->min_p = INFILL_MIN_P;
    }
}

static const Json *read_response_fields(const Fields *body) {
    const char *key = "response_fields";
    const Json *paths = fields_get(body, key, JSON_ARRAY);
    bool ok = !paths || paths->count <= MAX_RESPONSE_FIELDS;
    for (size_t i = 0; ok && paths && i < paths->count; i++)
        ok = paths->items[i].kind == JSON_STRING;
    if (!ok) {
        fields_refuse(body, key, "invalid_value", "must be an array of at most %d strings",
                      MAX_RESPONSE_FIELDS);
    }
    return paths;
}

static bool read_request(const Json *json, Arena *arena, Query *query, ApiError *error) {
    const Fields body = {.object = json, .error = error};
    read_prompt(&body, arena, query);
    read_samplers(&body, &query->request.sampling);
    openai_read_common(&body, 0, arena, query);
    options_read_lines(&body, &query->request);
    fields_refuse_unsupported(&body, &(Unsupported){.name = "return_tokens"}, 1);
    query->choice_count =
        fields_integer(&body, "n_cmpl", 1, QUERY_MAX_CHOICES, query->choice_count);
    query->repeated = read_response_fields(&body);
    query->truncates = true;
    return fields_ok(&body);
}

// ---- The reply ----

static cJSON *create_piece(const Reply *reply, size_t index, Text content, bool is_last) {
    cJSON *tree = cJSON_CreateObject();
    cJSON_AddNumberToObject(tree, "index", (double)index);
    json_add_text(tree, "content", content);
    cJSON_AddBoolToObject(tree, "stop", is_last);
    cJSON_AddNumberToObject(tree, "tokens_evaluated", (double)reply->usage.prompt_count);
    return tree;
}

// The member that a path such as "timings/prompt_n" leads to, or NULL.
static const cJSON *find_member(const cJSON *tree, Text path) {
    do {
        Text key = text_take_until(&path, '/');
        for (tree = tree->child; tree && !text_is(key, tree->string);) tree = tree->next;
    } while (tree && path.size);
    return tree;
}

// Each member that `paths` names, under its whole path. Deletes `tree`.
static cJSON *select_members(cJSON *tree, const Json *paths) {
    cJSON *selected = cJSON_CreateObject();
    for (size_t i = 0; tree && i < paths->count; i++) {
        Text path = paths->items[i].text;
        const cJSON *member = find_member(tree, path);
        if (member && !text_ends_with(path, TEXT("/")) &&
            !cJSON_GetObjectItemCaseSensitive(selected, path.data))
            json_add(selected, path, cJSON_Duplicate(member, true));
    }
    cJSON_Delete(tree);
    return selected;
}

static cJSON *create_result(const Reply *reply, size_t index, Text content) {
    static const char *const stop_types[] = {[ENDING_STOP] = "eos",
                                             [ENDING_STOP_TEXT] = "word",
                                             [ENDING_TOOL_CALLS] = "eos",
                                             [ENDING_LENGTH] = "limit"};
    const Query *query = reply->query;
    const Choice *choice = &reply->choices[index];
    const Usage *usage = &reply->usage;
    cJSON *tree = create_piece(reply, index, content, true);
    json_add_text(tree, "model", text_of(reply->model));
    cJSON_AddStringToObject(tree, "stop_type", stop_types[choice->ending]);
    json_add_text(tree, "stopping_word", choice->stop.size ? choice->stop : TEXT(""));
    cJSON_AddBoolToObject(tree, "has_new_line",
                          memchr(buffer_text(&choice->content).data, '\n', choice->content.size) !=
                              NULL);
    cJSON_AddBoolToObject(tree, "truncated", query->was_truncated);
    cJSON_AddNumberToObject(tree, "tokens_predicted", (double)usage->generated_count);
    // Editors show this as the context's fill: what is in the cache now, not what came from it.
    size_t held = usage->prompt_count + usage->generated_count / reply->choice_count;
    cJSON_AddNumberToObject(tree, "tokens_cached", (double)held);
    cJSON_AddNumberToObject(cJSON_AddObjectToObject(tree, "generation_settings"), "n_ctx",
                            query->context_size);
    openai_add_timings(tree, reply);
    return query->repeated && query->repeated->count ? select_members(tree, query->repeated) : tree;
}

// Several answers make an array.
static void write_whole(const Reply *reply, Buffer *out) {
    if (reply->choice_count > 1) buffer_append_text(out, TEXT("["));
    for (size_t i = 0; i < reply->choice_count; i++) {
        if (i) buffer_append_text(out, TEXT(","));
        json_print(create_result(reply, i, buffer_text(&reply->choices[i].content)), out);
    }
    if (reply->choice_count > 1) buffer_append_text(out, TEXT("]"));
}

static void write_event(const Reply *reply, const Event *event, Buffer *out) {
    if (event->kind == EVENT_ERROR) {
        OPENAI_COMPLETIONS.write_event(reply, event, out);
    } else if (event->kind == EVENT_FINISH) {
        api_write_sse(NULL, create_result(reply, event->choice, TEXT("")), out);
    } else if (event->kind == EVENT_TEXT || event->kind == EVENT_PROGRESS) {
        cJSON *piece = create_piece(reply, event->choice, event->text, false);
        if (event->kind == EVENT_PROGRESS) openai_add_progress(piece, &event->progress);
        api_write_sse(NULL, piece, out);
    }
}

static void write_error(const ApiError *error, Buffer *out) {
    OPENAI_COMPLETIONS.write_error(error, out);
}

const Dialect LLAMA_INFILL = {
    .id_prefix = "infill-",
    .read = read_request,
    .write_event = write_event,
    .write_whole = write_whole,
    .write_error = write_error,
};
