#include "server/api/conversation.h"

#include <xxhash.h>

#include "base/common.h"
#include "engine/text/grammar/interner.h"
#include "server/api/generic_tools.h"
#include "server/api/template_tools.h"

enum { SHORT_ID_BYTES = 9, MAX_SPLIT_CALLS = 256 };

// Messages are written one after another, and the last stays open for more text. A failure is
// recorded in `error`, and looked for at the end.
typedef struct {
    const ChatTraits *traits;
    bool knows_developer, shows_system;
    bool writes_calls, writes_results; // as text, since the template will not
    bool asks_for_answer;              // after results, for a model that was not taught tools
    const Json *last_user;             // among the query's messages, or NULL
    Arena *arena;
    ApiError *error;

    Buffer messages;  // Json
    const char *role; // of the open message, or NULL before the first
    Json source;      // its other members
    Buffer content;
    bool awaits_user; // it was made from another role's text, so the user's next words join it

    // For a template that wants named ids.
    size_t call_count;
    Interner given_ids;
    Buffer named_ids; // a Text for each of those, from the last call that had it
} Shaper;

static Json string(Text text) {
    return (Json){JSON_STRING, .text = text};
}

static Text text_member(const Json *object, const char *key) {
    return json_text(json_get(object, key));
}

static void set(const Shaper *shaper, Json *object, const char *key, Json value) {
    api_set_member(shaper->arena, object, key, value, shaper->error);
}

static Json keep_string(const Shaper *shaper, const Buffer *text) {
    const char *copy = text->failed ? NULL : arena_copy(shaper->arena, buffer_text(text));
    if (!copy) api_error_memory(shaper->error);
    return string(copy ? (Text){copy, text->size} : TEXT(""));
}

// The items are copies, for the caller to change. There are none if memory ran out.
static Json copy_list(const Shaper *shaper, const Json *items, size_t count, Json **copies) {
    const Json *list = api_copy_list(shaper->arena, items, count, copies, shaper->error);
    return list ? *list : (Json){JSON_ARRAY};
}

// ---- The members of a message ----

// The same id always gives the same short one, so a call keeps its result and a prompt its prefix.
static void shorten_id(const Shaper *shaper, Json *object, const char *key) {
    static const char digits[] = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
    Text id = text_member(object, key);
    if (!shaper->traits->wants_short_ids ||
        (id.size == SHORT_ID_BYTES && strspn(id.data, digits) == id.size))
        return;
    Buffer spelled = {0};
    uint64_t hash = XXH3_64bits(id.data, id.size);
    for (int i = 0; i < SHORT_ID_BYTES; i++, hash /= sizeof digits - 1)
        buffer_append(&spelled, &digits[hash % (sizeof digits - 1)], 1);
    set(shaper, object, key, keep_string(shaper, &spelled));
    buffer_free(&spelled);
}

static void name_call_id(Shaper *shaper, Json *call, Text name) {
    if (!shaper->traits->wants_named_ids) return;
    Text given = text_member(call, "id");
    const char *id = arena_printf(shaper->arena, NAMED_ID, TEXT_ARGS(name), shaper->call_count++);
    uint32_t number = interner_add(&shaper->given_ids, given.data, given.size);
    if (number == BUFFER_COUNT(&shaper->named_ids, Text))
        buffer_extend(&shaper->named_ids, sizeof(Text));
    if (!id || shaper->given_ids.failed || shaper->named_ids.failed) {
        api_error_memory(shaper->error);
        return;
    }
    BUFFER_ITEMS(&shaper->named_ids, Text)[number] = text_of(id);
    set(shaper, call, "id", string(text_of(id)));
}

static void name_result_id(Shaper *shaper, Json *result) {
    Text given = text_member(result, "tool_call_id");
    uint32_t number;
    if (!shaper->error->status &&
        interner_find(&shaper->given_ids, given.data, given.size, &number))
        set(shaper, result, "tool_call_id", string(BUFFER_ITEMS(&shaper->named_ids, Text)[number]));
}

// Arguments that are no object, as when an answer was cut short, must not end the conversation.
static Json arguments_of(const Shaper *shaper, const Json *call) {
    const Json *given = json_get(json_get(call, "function"), "arguments");
    if (json_is(given, JSON_OBJECT)) return *given;
    Json arguments = {JSON_OBJECT};
    if (given) set(shaper, &arguments, "malformed_arguments", *given);
    return arguments;
}

static void shape_call(Shaper *shaper, Json *call) {
    Json function = {JSON_OBJECT}, arguments = arguments_of(shaper, call);
    if (shaper->traits->wants_argument_text) {
        Buffer text = {0};
        turn_append_json(&text, &arguments);
        arguments = keep_string(shaper, &text);
        buffer_free(&text);
    }
    set(shaper, &function, "name", string(text_member(json_get(call, "function"), "name")));
    set(shaper, &function, "arguments", arguments);
    set(shaper, call, "type", string(TEXT("function")));
    set(shaper, call, "function", function);
    shorten_id(shaper, call, "id");
    name_call_id(shaper, call, text_member(&function, "name"));
}

static Json content_part(const Shaper *shaper, const char *type, Json text) {
    Json part = {JSON_OBJECT};
    set(shaper, &part, "type", string(text_of(type)));
    set(shaper, &part, type, text);
    return part;
}

// ---- Messages ----

static void close_message(Shaper *shaper) {
    if (!shaper->role) return;
    const ChatTraits *traits = shaper->traits;
    Json message = shaper->source, content = keep_string(shaper, &shaper->content);
    Json thought = string(text_member(&message, "reasoning_content"));
    if (thought.text.size && traits->reasoning_key)
        set(shaper, &message, traits->reasoning_key, thought);
    if (thought.text.size && traits->wants_thinking_part) {
        Json *copies, parts[] = {content_part(shaper, "thinking", thought),
                                 content_part(shaper, "text", content)};
        content = copy_list(shaper, parts, COUNT_OF(parts), &copies);
    } else if (traits->wants_null_content && !content.text.size &&
               json_get(&message, "tool_calls")) {
        content = (Json){JSON_NULL};
    }
    set(shaper, &message, "role", string(text_of(shaper->role)));
    set(shaper, &message, "content", content); // last, since each `set` drops what is null
    buffer_append(&shaper->messages, &message, sizeof message);
}

static void open_message(Shaper *shaper, const char *role, const Json *source) {
    close_message(shaper);
    shaper->role = role;
    shaper->source = source ? *source : (Json){JSON_OBJECT};
    shaper->awaits_user = false;
    buffer_truncate(&shaper->content, 0);
}

static bool is_open(const Shaper *shaper, const char *role) {
    return shaper->role && !strcmp(shaper->role, role);
}

static void start_paragraph(Shaper *shaper) {
    if (shaper->content.size) buffer_append_text(&shaper->content, TEXT("\n\n"));
}

static void add_paragraph(Shaper *shaper, Text text) {
    if (text.size) start_paragraph(shaper);
    buffer_append_text(&shaper->content, text);
}

static void speak_as_user(Shaper *shaper) {
    if (!is_open(shaper, "user")) open_message(shaper, "user", NULL);
    shaper->awaits_user = true;
}

static bool is_instruction(const Json *message) {
    return api_has_role(message, "system|developer");
}

static bool is_result(const Json *message) {
    return api_has_role(message, "tool|function");
}

// A late one never moves to the front, which would cost the whole cached prefix. Nor does it start
// a user's turn after a result, since templates drop the thinking of all that comes before one.
static void add_instruction(Shaper *shaper, const Json *message) {
    const ChatTraits *traits = shaper->traits;
    const char *role =
        shaper->knows_developer && api_has_role(message, "developer") ? "developer" : "system";
    bool follows_first =
        !shaper->messages.size && (is_open(shaper, "system") || is_open(shaper, "developer"));
    if (!shaper->role ? shaper->shows_system : traits->shows_late_system) {
        if (!follows_first || !is_open(shaper, role)) open_message(shaper, role, message);
    } else if (!follows_first && !is_open(shaper, "tool")) {
        speak_as_user(shaper);
    }
    add_paragraph(shaper, text_member(message, "content"));
}

static void add_user(Shaper *shaper, const Json *message) {
    if (!is_open(shaper, "user") || (!shaper->awaits_user && shaper->traits->shows_repeated_roles))
        open_message(shaper, "user", message);
    shaper->awaits_user = false;
    add_paragraph(shaper, text_member(message, "content"));
}

static void add_result(Shaper *shaper, const Json *message) {
    Text content = text_member(message, "content");
    if (shaper->writes_results) {
        speak_as_user(shaper);
        start_paragraph(shaper);
        generic_append_result(&shaper->content, content);
    } else {
        open_message(shaper, "tool", message);
        shorten_id(shaper, &shaper->source, "tool_call_id");
        name_result_id(shaper, &shaper->source);
        buffer_append_text(&shaper->content, content);
    }
}

// Where the template has no place for content beside calls, the thought is the nearest one. But
// thoughts before the user's last message are not shown, so there a late place is better.
static void move_content_to_thought(Shaper *shaper, const Json *message) {
    const ChatTraits *traits = shaper->traits;
    Text thought = text_member(&shaper->source, "reasoning_content");
    bool is_current = !shaper->last_user || message > shaper->last_user;
    if (!(traits->refuses_content_with_thought && thought.size) &&
        !(traits->shows_content_late && is_current))
        return;
    Text content = keep_string(shaper, &shaper->content).text;
    buffer_truncate(&shaper->content, 0);
    add_paragraph(shaper, thought);
    add_paragraph(shaper, content);
    set(shaper, &shaper->source, "reasoning_content", keep_string(shaper, &shaper->content));
    buffer_truncate(&shaper->content, 0);
}

// `message` gives all but the calls, and may be NULL.
static void add_assistant(Shaper *shaper, const Json *message, const Json *calls, size_t count) {
    if (!is_open(shaper, "assistant") || shaper->traits->shows_repeated_roles ||
        json_get(&shaper->source, "tool_calls"))
        open_message(shaper, "assistant", message);
    add_paragraph(shaper, text_member(message, "content"));
    // Such content becomes a message of its own, if the template takes two of one role.
    if (count && shaper->content.size && shaper->traits->hides_calls_with_content &&
        !shaper->writes_calls) {
        set(shaper, &shaper->source, "tool_calls", (Json){JSON_NULL});
        if (shaper->traits->shows_repeated_roles) open_message(shaper, "assistant", NULL);
        buffer_truncate(&shaper->content, 0);
    }
    Json *shaped, list = {JSON_NULL};
    if (count && !shaper->writes_calls) list = copy_list(shaper, calls, count, &shaped);
    for (size_t i = 0; i < list.count; i++) shape_call(shaper, &shaped[i]);
    set(shaper, &shaper->source, "tool_calls", list);
    if (list.count && message && shaper->content.size) move_content_to_thought(shaper, message);
    for (size_t i = 0; shaper->writes_calls && i < count; i++) {
        Json arguments = arguments_of(shaper, &calls[i]);
        if (shaper->content.size) buffer_append_text(&shaper->content, TEXT("\n"));
        turn_append_generic_call(&shaper->content,
                                 text_member(json_get(&calls[i], "function"), "name"), &arguments);
    }
}

// For a template that shows one call in a turn: each call becomes a turn, followed by its result.
// Gives the number of messages after `message` that it has used.
static size_t add_calls_singly(Shaper *shaper, const Json *message, const Json *end) {
    const Json *calls = json_get(message, "tool_calls"), *results = message + 1;
    if (calls->count > MAX_SPLIT_CALLS) {
        Error cause;
        error_set(&cause, ERROR_INVALID, "with this model a message may hold at most %d tool calls",
                  MAX_SPLIT_CALLS);
        api_error_from(shaper->error, &cause, "messages");
        return 0;
    }
    Text ids[MAX_SPLIT_CALLS];
    bool is_used[MAX_SPLIT_CALLS] = {0};
    size_t count = 0;
    for (; count < calls->count && results + count < end && is_result(&results[count]); count++)
        ids[count] = text_member(&results[count], "tool_call_id");
    for (size_t i = 0; i < calls->count; i++) {
        add_assistant(shaper, i ? NULL : message, &calls->items[i], 1);
        Text id = text_member(&calls->items[i], "id");
        size_t found = 0;
        while (found < count && (is_used[found] || !text_equal(ids[found], id))) found++;
        if (found == count) continue;
        is_used[found] = true;
        add_result(shaper, &results[found]);
    }
    for (size_t i = 0; i < count; i++)
        if (!is_used[i]) add_result(shaper, &results[i]);
    return count;
}

static void add_messages(Shaper *shaper, const Json *message, const Json *end) {
    for (; message < end && !shaper->error->status; message++) {
        const Json *calls = json_get(message, "tool_calls") ?: &(Json){JSON_ARRAY};
        if (is_instruction(message)) {
            add_instruction(shaper, message);
        } else if (is_result(message)) {
            add_result(shaper, message);
            const Json *next = message + 1;
            // Once for all results of a turn, and not over the user's own next words.
            if (shaper->asks_for_answer &&
                (next == end || !(is_result(next) || api_has_role(next, "user"))))
                add_paragraph(shaper, generic_request_for_answer());
        } else if (!api_has_role(message, "assistant")) {
            add_user(shaper, message);
        } else if (calls->count < 2 || shaper->writes_calls ||
                   shaper->traits->shows_parallel_calls) {
            add_assistant(shaper, message, calls->items, calls->count);
        } else {
            message += add_calls_singly(shaper, message, end);
        }
    }
}

// ---- Tools and variables ----

static void describe_tools(Shaper *shaper, const Json *tools, const CallFormat *format) {
    if (!shaper->role) add_instruction(shaper, NULL);
    start_paragraph(shaper);
    generic_append_tools(&shaper->content, tools, format);
}

static Json shape_variables(const Shaper *shaper, const Query *query) {
    Json variables = query->template_variables ? *query->template_variables : (Json){JSON_OBJECT};
    bool is_off = conversation_forbids_thinking(query);
    if (shaper->traits->thinking_switch && (is_off || query->thinking == THINKING_ON))
        set(shaper, &variables, shaper->traits->thinking_switch,
            (Json){JSON_BOOL, .boolean = !is_off});
    const Json *own = json_get(&variables, "reasoning_effort");
    Text effort = own ? json_text(own) : query->reasoning_effort;
    if (is_off && !own && shaper->traits->efforts) effort = TEXT("none");
    if (effort.size)
        set(shaper, &variables, "reasoning_effort",
            string(effort_nearest(shaper->traits->efforts, effort)));
    return variables;
}

// ---- The conversation ----

const Json *conversation_prefill(const Query *query) {
    const Json *messages = query->messages;
    if (!query->add_generation_prompt || query->opens_new_turn || messages->count < 2) return NULL;
    const Json *last = &messages->items[messages->count - 1];
    return api_has_role(last, "assistant") && !json_get(last, "tool_calls") ? last : NULL;
}

bool conversation_shape(Conversation *conversation, const ChatTemplate *chat, const Query *query,
                        Arena *arena, ApiError *error) {
    struct Parts {
        Json messages, tools, variables;
    } *parts = ARENA_NEW(arena, struct Parts, 1);
    if (!parts) return api_error_memory(error);
    const ChatTraits *traits = chat_template_traits(chat);
    bool is_generic = !traits->format.calls && (query->rules.tools || !traits->shows_calls);
    bool shows_tools = turn_may_call(&query->rules);
    bool describes_tools = shows_tools && (is_generic || !traits->shows_tools);
    *conversation =
        (Conversation){{&parts->messages, shows_tools && !describes_tools ? &parts->tools : NULL,
                        &parts->variables, query->add_generation_prompt},
                       traits->format,
                       conversation_prefill(query)};
    conversation->format.calls = chat_template_calls(chat);
    Shaper shaper = {traits,
                     .knows_developer = chat_template_knows_role(chat, "developer"),
                     .writes_calls = is_generic || !traits->shows_calls,
                     .writes_results = is_generic || !traits->shows_results,
                     .asks_for_answer = is_generic && shows_tools,
                     .arena = arena,
                     .error = error};
    parts->variables = shape_variables(&shaper, query);
    if (shows_tools) parts->tools = template_tools_complete(query->rules.tools, arena, error);
    if (conversation->input.tools)
        parts->tools = template_tools_fit(chat, &parts->tools, &parts->variables, arena, error);

    const Json *first = query->messages->items, *body = first;
    const Json *end = conversation->prefill ?: first + query->messages->count;
    for (const Json *message = first; message < end; message++)
        if (api_has_role(message, "user")) shaper.last_user = message;
    shaper.shows_system =
        traits->shows_system && (!traits->forgets_system || shaper.last_user == end - 1);
    while (body < end && is_instruction(body)) body++;
    add_messages(&shaper, first, body);
    if (describes_tools) describe_tools(&shaper, &parts->tools, conversation->format.calls);
    add_messages(&shaper, body, end);
    close_message(&shaper);

    Json *copies;
    if (shaper.messages.failed) api_error_memory(error);
    parts->messages = copy_list(&shaper, BUFFER_ITEMS(&shaper.messages, Json),
                                BUFFER_COUNT(&shaper.messages, Json), &copies);
    buffer_free(&shaper.messages);
    buffer_free(&shaper.content);
    interner_free(&shaper.given_ids);
    buffer_free(&shaper.named_ids);
    return !error->status;
}
