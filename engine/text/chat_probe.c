#include "engine/text/chat_probe.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <utf8proc.h>

#include "base/common.h"
#include "engine/text/turn/derive.h"

// The probes are JSON with single quotes, for the eye's sake. Each of their texts is a word that no
// template has, which is then looked for in the prompt.
#define SYSTEM "{'role': 'system', 'content': 'SYSTEM_PROBE'}"
#define USER "{'role': 'user', 'content': 'USER_PROBE'}"
#define ANSWER "{'role': 'assistant', 'content': 'ANSWER_PROBE'}"
#define TOOLS                                                                                      \
    "'tools': [{'type': 'function', 'function': {'name': 'tool_probe', 'description': "            \
    "'TOOL_PROBE', 'parameters': {'type': 'object', 'required': ['key'], 'properties': {'key': "   \
    "{'type': 'string', 'description': 'A key'}}}}}]"
#define OBJECT_ARGUMENTS "{'key': 'ARGUMENT_PROBE'}"
#define TEXT_ARGUMENTS "'{\\'key\\': \\'ARGUMENT_PROBE\\'}'"

// Far more than a real template takes, but a runaway one must not hold the load up.
enum { MAX_STEPS = 1 << 18, MAX_SAMPLE_BYTES = 1 << 14 };
enum { MAX_MARKER_BYTES = 64, MAX_SEARCHED_BYTES = 1 << 17 };

typedef struct {
    const ChatTemplate *chat;
    ChatTraits *traits;
    Arena arena;
    bool refuses_tools;
    bool is_out_of_memory;
} Probe;

// The prompt for an object with the members of a ChatInput; empty if the template refuses it.
static const char *render_source(Probe *probe, Arena *arena, const char *source) {
    Error error = {0};
    ChatPrompt prompt = {0};
    const Json *json = json_parse(arena, text_of(source), &error);
    ChatInput input = {json_get(json, "messages"),
                       probe->refuses_tools ? NULL : json_get(json, "tools"),
                       json_get(json, "variables"), !json_get(json, "closed"), MAX_STEPS};
    bool ok = json && chat_template_render(probe->chat, &input, &prompt, &error);
    const char *text = ok ? arena_copy(arena, buffer_text(&prompt.text)) : "";
    probe->is_out_of_memory |= !text || error.kind == ERROR_MEMORY;
    buffer_free(&prompt.text);
    buffer_free(&prompt.from_user);
    return text ? text : "";
}

static void double_quotes(char *source) {
    for (char *quote = source; (quote = strchr(quote, '\''));) *quote = '"';
}

__attribute__((format(printf, 2, 3))) static const char *render(Probe *probe, const char *format,
                                                                ...) {
    char source[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(source, sizeof source, format, arguments);
    va_end(arguments);
    double_quotes(source);
    return render_source(probe, &probe->arena, source);
}

// The variable to set for thinking, even if the template has none.
static const char *switch_name(const Probe *probe) {
    return probe->traits->thinking_switch ?: "enable_thinking";
}

// A call and its result, written as the traits say. `more` is further members of the message,
// whose `content` is NULL for none.
static const char *render_call(Probe *probe, bool twice, const char *content, const char *more) {
    const ChatTraits *traits = probe->traits;
    const char *id = traits->wants_short_ids ? "abcdef123" : "call_0123456789abcdef";
    char call[256];
    snprintf(
        call, sizeof call,
        "{'id': '%s', 'type': 'function', 'function': {'name': 'tool_probe', 'arguments': %s}}", id,
        traits->wants_argument_text ? TEXT_ARGUMENTS : OBJECT_ARGUMENTS);
    return render(probe,
                  "{" TOOLS ", 'variables': {'%s': true}, 'messages': [" USER ", "
                  "{'role': 'assistant', 'content': %s, 'tool_calls': [%s%s%s]%s}, "
                  "{'role': 'tool', 'tool_call_id': '%s', 'name': 'tool_probe', "
                  "'content': 'RESULT_PROBE'}]}",
                  switch_name(probe),
                  content                      ? content
                  : traits->wants_null_content ? "null"
                                               : "''",
                  call, twice ? ", " : "", twice ? call : "", more, id);
}

static bool has_in_order(const char *text, const char *first, const char *second) {
    const char *found = strstr(text, first);
    return found && strstr(found + strlen(first), second);
}

// Tries each way to write a call, the usual one first, until the template shows one.
static void probe_calls(Probe *probe) {
    enum { SHORT_IDS = 1, NULL_CONTENT = 2, ARGUMENT_TEXT = 4, WAY_COUNT = 8 };
    ChatTraits *traits = probe->traits;
    for (int tried = 0; tried <= WAY_COUNT && !traits->shows_calls; tried++) {
        int way = tried % WAY_COUNT; // if none works, the usual one is what remains
        traits->wants_short_ids = way & SHORT_IDS;
        traits->wants_null_content = way & NULL_CONTENT;
        traits->wants_argument_text = way & ARGUMENT_TEXT;
        const char *text = render_call(probe, false, NULL, "");
        // An object that is printed where text is expected comes out as Python writes it.
        traits->shows_calls =
            strstr(text, "ARGUMENT_PROBE") && !strstr(text, "{'key': 'ARGUMENT_PROBE");
        traits->shows_results = strstr(text, "RESULT_PROBE");
        const char *call = strstr(text, "USER_PROBE") ?: "";
        traits->wants_named_ids = has_in_order(call, "abcdef", "ARGUMENT_PROBE") &&
                                  !has_in_order(call, "tool_probe", "ARGUMENT_PROBE");
    }
    traits->shows_parallel_calls =
        has_in_order(render_call(probe, true, NULL, ""), "ARGUMENT_PROBE", "ARGUMENT_PROBE");
    traits->hides_calls_with_content =
        traits->shows_calls &&
        !strstr(render_call(probe, false, "'ANSWER_PROBE'", ""), "ARGUMENT_PROBE");
}

// Some templates show thinking only in the last message, and others only beside a call.
static void probe_thinking(Probe *probe) {
    static const char *const keys[] = {"reasoning_content", "thinking", "reasoning"};
    ChatTraits *traits = probe->traits;
    for (size_t i = 0; i < COUNT_OF(keys) && !traits->reasoning_key; i++) {
        char member[64];
        snprintf(member, sizeof member, ", '%s': 'THOUGHT_PROBE'", keys[i]);
        const char *last = render(probe,
                                  "{'closed': true, 'variables': {'%s': true}, 'messages': [" USER
                                  ", {'role': 'assistant', 'content': 'ANSWER_PROBE'%s}]}",
                                  switch_name(probe), member);
        if (strstr(last, "THOUGHT_PROBE") ||
            strstr(render_call(probe, false, NULL, member), "THOUGHT_PROBE"))
            traits->reasoning_key = keys[i];
    }
    const char *parts =
        render(probe, "{'closed': true, 'messages': [" USER ", {'role': 'assistant', 'content': "
                      "[{'type': 'thinking', 'thinking': 'THOUGHT_PROBE'}]}]}");
    // A template that expects text prints the whole list, with its keys.
    traits->wants_thinking_part = !traits->reasoning_key && strstr(parts, "THOUGHT_PROBE") &&
                                  !strstr(parts, "thinking': ") && !strstr(parts, "thinking\":");
}

// ---- The format ----

// Appends JSON that is written with single quotes.
__attribute__((format(printf, 2, 3))) static void add(Buffer *source, const char *format, ...) {
    char part[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(part, sizeof part, format, arguments);
    va_end(arguments);
    double_quotes(part);
    buffer_append_text(source, text_of(part));
}

static void add_message(Buffer *source, const ChatTraits *traits, const TurnSample *sample) {
    add(source, ", {'role': 'assistant', 'content': ");
    bool has_parts = sample->has_thought && traits->wants_thinking_part;
    if (has_parts)
        add(source, "[{'type': 'thinking', 'thinking': '" MARK_THOUGHT "'}, {'type': 'text', "
                    "'text': ");
    if (sample->content || has_parts || !traits->wants_null_content) {
        json_print(json_create_text(text_of(sample->content ?: "")), source);
    } else {
        add(source, "null");
    }
    if (has_parts) add(source, "}]");
    if (sample->has_thought && traits->reasoning_key)
        add(source, ", '%s': '" MARK_THOUGHT "'", traits->reasoning_key);
    for (int i = 0; i < sample->call_count; i++) {
        char name[] = MARK_TOOL "a";
        name[strlen(MARK_TOOL)] = (char)('a' + i);
        add(source, i ? ", {'id': " : ", 'tool_calls': [{'id': ");
        if (traits->wants_named_ids) {
            add(source, "'" NAMED_ID "'", TEXT_ARGS(text_of(name)), (size_t)i);
        } else {
            add(source, "'" MARK_ID "%c'", 'a' + i);
        }
        add(source, ", 'type': 'function', 'function': {'name': '%s', 'arguments': ", name);
        if (traits->wants_argument_text) {
            json_print(json_create_text(text_of(sample->arguments)), source);
        } else {
            buffer_append_text(source, text_of(sample->arguments));
        }
        add(source, "}}");
    }
    add(source, sample->call_count ? "]}" : "}");
}

static Text render_sample(void *context, const TurnSample *sample) {
    Probe *probe = context;
    Buffer source = {0};
    add(&source, "{" TOOLS ", %s'variables': {'%s': %s}, 'messages': [" USER,
        sample->place == SAMPLE_PROMPT ? "" : "'closed': true, ", switch_name(probe),
        sample->turns_thinking_off ? "false" : "true");
    if (sample->place != SAMPLE_PROMPT && sample->place != SAMPLE_ABSENT)
        add_message(&source, probe->traits, sample);
    if (sample->place == SAMPLE_BEFORE_USER) add(&source, ", " USER);
    if (sample->place == SAMPLE_BEFORE_RESULT)
        add(&source, ", {'role': 'tool', 'tool_call_id': '" MARK_ID "a', 'name': '" MARK_TOOL
                     "a', 'content': 'RESULT_PROBE'}");
    add(&source, "]}");
    probe->is_out_of_memory |= source.failed;
    Arena scratch = {0};
    const char *user =
        strstr(render_source(probe, &scratch, buffer_text(&source).data), "USER_PROBE");
    Text rest = text_of(user ? user + strlen("USER_PROBE") : "");
    if (rest.size > MAX_SAMPLE_BYTES) rest = TEXT("");
    probe->is_out_of_memory |= !arena_keep(&probe->arena, &rest);
    arena_free(&scratch);
    buffer_free(&source);
    return rest.data ? rest : TEXT("");
}

static void probe_format(Probe *probe, Text source_with_tools, const Tokenizer *tokenizer,
                         Arena *arena) {
    ChatTraits *traits = probe->traits;
    TurnSampler sampler = {render_sample, probe, chat_template_source(probe->chat),
                           source_with_tools, traits->wants_short_ids};
    probe->is_out_of_memory |=
        !turn_derive(&traits->format, &sampler, tokenizer, arena, &(Error){0});
    traits->wants_thinking_part &= traits->format.thinking.close.size > 0;
    if (traits->shows_calls) return;
    // A template may ask for the generic format's calls, and leave it to the client to show them.
    const char *tools = render(probe, "{" TOOLS ", 'messages': [" USER "]}");
    bool asks = traits->shows_tools && has_in_order(tools, "<tool_call>", "\"arguments\": ");
    traits->format.calls = asks ? turn_generic_calls() : NULL;
}

// ---- Markers ----

// It starts with a sign and holds a letter. Other added tokens are blanks, digits or words.
static bool looks_like_marker(Text piece) {
    utf8proc_int32_t first;
    if (piece.size > MAX_MARKER_BYTES ||
        utf8proc_iterate((const uint8_t *)piece.data, (utf8proc_ssize_t)piece.size, &first) <= 0)
        return false;
    bool has_letter = false;
    for (size_t i = 0; i < piece.size; i++) has_letter |= isalpha((uint8_t)piece.data[i]) != 0;
    return has_letter && strchr("PS", *utf8proc_category_string(first));
}

static void collect_markers(Probe *probe, const char *prompt, const Tokenizer *tokenizer,
                            Arena *arena) {
    ChatTraits *traits = probe->traits;
    Buffer tokens = {0};
    Error error = {0};
    TokenizerInput input = {{prompt, strnlen(prompt, MAX_SEARCHED_BYTES)}, .parse_control = true};
    if (!tokenizer_encode(tokenizer, &input, &tokens, &error))
        probe->is_out_of_memory |= error.kind == ERROR_MEMORY;
    for (size_t i = 0; i < BUFFER_COUNT(&tokens, int32_t); i++) {
        int32_t token = BUFFER_ITEMS(&tokens, int32_t)[i];
        Text piece = tokenizer_piece(tokenizer, token);
        bool is_new = tokenizer_is_added(tokenizer, token) &&
                      !tokenizer_is_control(tokenizer, token) && looks_like_marker(piece);
        for (size_t known = 0; is_new && known < traits->marker_count; known++)
            is_new = !text_equal(traits->markers[known], piece);
        if (!is_new || traits->marker_count == CHAT_MAX_MARKERS) continue;
        probe->is_out_of_memory |= !arena_keep(arena, &piece);
        traits->markers[traits->marker_count++] = piece;
    }
    buffer_free(&tokens);
}

static void probe_markers(Probe *probe, const Tokenizer *tokenizer, Arena *arena) {
    const ChatTraits *traits = probe->traits;
    const char *prompts[] = {
        render(probe, "{'messages': [" SYSTEM ", " USER ", " ANSWER ", " USER "]}"),
        render_call(probe, traits->shows_parallel_calls, NULL, ""),
        traits->format.thinking.open.data ?: "", traits->format.thinking.close.data ?: ""};
    for (size_t i = 0; i < COUNT_OF(prompts); i++)
        collect_markers(probe, prompts[i], tokenizer, arena);
}

// ---- The rest ----

static void probe_content_with_calls(Probe *probe) {
    ChatTraits *traits = probe->traits;
    if (!traits->reasoning_key) return;
    char member[64];
    snprintf(member, sizeof member, ", '%s': 'THOUGHT_PROBE'", traits->reasoning_key);
    if (!strstr(render_call(probe, false, NULL, member), "THOUGHT_PROBE")) return;
    const char *both = render_call(probe, false, "'ANSWER_PROBE'", member);
    traits->refuses_content_with_thought = !*both;
    traits->shows_content_late = has_in_order(both, "RESULT_PROBE", "ANSWER_PROBE");
}

static void probe_thinking_switch(Probe *probe) {
#define SWITCH "{'messages': [" USER "], 'variables': {'%s': %s}}"
    static const char *const names[] = {"enable_thinking", "thinking"};
    for (size_t i = 0; i < COUNT_OF(names) && !probe->traits->thinking_switch; i++) {
        if (strcmp(render(probe, SWITCH, names[i], "true"),
                   render(probe, SWITCH, names[i], "false")) != 0)
            probe->traits->thinking_switch = names[i];
    }
}

static void probe_expected_thinking(Probe *probe) {
    const ThinkingMarkers *markers = &probe->traits->format.thinking;
    if (!markers->open.size) return;
    const char *text = render(probe, "{'messages': [" USER ", " ANSWER ", " USER "]}");
    probe->traits->expects_thinking = turn_has_headers(markers) || strstr(text, markers->open.data);
}

// Some templates look at the effort only while thinking is on.
static const char *render_effort(Probe *probe, const char *word) {
    return render(probe,
                  "{'messages': [" USER "], 'variables': {'%s': true, 'reasoning_effort': '%s'}}",
                  switch_name(probe), word);
}

static bool has_whole_word(const char *text, const char *word) {
    for (const char *at = text; (at = strcasestr(at, word)); at++)
        if ((at == text || !isalpha((uint8_t)at[-1])) && !isalpha((uint8_t)at[strlen(word)]))
            return true;
    return false;
}

static EffortSet efforts_named_in(const char *text) {
    EffortSet named = 0;
    for (size_t i = 0; effort_word(i); i++)
        if (has_whole_word(text, effort_word(i))) named |= 1u << i;
    return named;
}

// A template either refuses an unknown effort, or writes a default in its place, or writes the
// unknown word too. gpt-oss's does that, but the model was taught three.
static void probe_efforts(Probe *probe) {
    ChatTraits *traits = probe->traits;
    if (turn_has_headers(&traits->format.thinking)) {
        traits->efforts = effort_set_of(TEXT("low")) | effort_set_of(TEXT("medium")) |
                          effort_set_of(TEXT("high"));
        return;
    }
    const char *unknown = render_effort(probe, "EFFORT_PROBE"), *other = unknown;
    EffortSet taken = 0, defaults = efforts_named_in(unknown);
    if (strcasestr(unknown, "EFFORT_PROBE") || (*unknown && !defaults)) return;
    for (size_t i = 0; effort_word(i); i++) {
        const char *text = render_effort(probe, effort_word(i));
        if (!*text || !strcmp(text, unknown)) continue;
        taken |= 1u << i;
        other = text;
    }
    defaults &= ~efforts_named_in(other);
    // If the default has no name, there is no telling which efforts lie nearer to it.
    if (!*unknown || defaults) traits->efforts = taken | defaults;
}

// A template that refuses the plainest conversation, for want of a variable perhaps, tells nothing
// about itself. It is then given conversations as they come.
static void probe_roles(Probe *probe) {
    ChatTraits *traits = probe->traits;
    bool is_mute = !*render(probe, "{'messages': [" USER "]}");
    const char *first = render(probe, "{'messages': [" SYSTEM ", " USER "]}");
    const char *late =
        render(probe, "{'messages': [" SYSTEM ", " USER ", " ANSWER ", " SYSTEM ", " USER "]}");
    const char *repeated = render(probe, "{'messages': [" USER ", " USER "]}");
    traits->shows_system = is_mute || strstr(first, "SYSTEM_PROBE");
    const char *answered = render(probe, "{'messages': [" SYSTEM ", " USER ", " ANSWER "]}");
    traits->forgets_system = *answered && !strstr(answered, "SYSTEM_PROBE");
    traits->shows_late_system = is_mute || has_in_order(late, "ANSWER_PROBE", "SYSTEM_PROBE");
    traits->shows_repeated_roles = is_mute || has_in_order(repeated, "USER_PROBE", "USER_PROBE");
}

static void probe_tools(Probe *probe) {
    ChatTraits *traits = probe->traits;
    const char *text = render(probe, "{" TOOLS ", 'messages': [" USER "]}");
    probe->refuses_tools = !*text && *render(probe, "{'messages': [" USER "]}");
    bool is_mute = !*text && !probe->refuses_tools;
    traits->shows_tools = is_mute || strstr(text, "TOOL_PROBE");
    if (!is_mute) {
        probe_calls(probe);
    } else {
        traits->shows_calls = traits->shows_parallel_calls = traits->shows_results = true;
    }
}

bool chat_probe(const ChatTemplate *chat, Text source_with_tools, const Tokenizer *tokenizer,
                Arena *arena, ChatTraits *traits, Error *error) {
    Probe probe = {chat, traits, .is_out_of_memory = false};
    probe_roles(&probe);
    probe_thinking_switch(&probe);
    probe_tools(&probe);
    probe_thinking(&probe);
    probe_content_with_calls(&probe);
    probe_format(&probe, source_with_tools, tokenizer, arena);
    probe_markers(&probe, tokenizer, arena);
    probe_expected_thinking(&probe);
    probe_efforts(&probe);
    arena_free(&probe.arena);
    return !probe.is_out_of_memory || error_memory(error);
}
