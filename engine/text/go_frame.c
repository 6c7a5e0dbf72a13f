#include "engine/text/go_frame.h"

#include "base/common.h"

// ---- Fields ----

// Below the root these are OpenAI's keys, so messages and tools need no translation.
static const struct {
    const char *field, *key;
} FIELDS[] = {
    {"System", "system"},
    {"Prompt", "prompt"},
    {"Suffix", "suffix"},
    {"Response", "response"},
    {"Messages", "messages"},
    {"Tools", "tools"},
    {"Think", "thinks"},
    {"IsThinkSet", "has_switch"},
    {"ThinkLevel", "level"},
    {"First", "is_first"},
    {"Role", "role"},
    {"Content", "content"},
    {"Thinking", "reasoning_content"},
    {"Images", "images"},
    {"ToolCalls", "tool_calls"},
    {"ToolName", "name"},
    {"ToolCallID", "tool_call_id"},
    {"ID", "id"},
    {"Index", "index"},
    {"Function", "function"},
    {"Name", "name"},
    {"Arguments", "arguments"},
    {"Description", "description"},
    {"Parameters", "parameters"},
    {"Type", "type"},
    {"Properties", "properties"},
    {"Required", "required"},
    {"Items", "items"},
    {"Enum", "enum"},
    {"AnyOf", "anyOf"},
    {"Defs", "$defs"},
};

const char *go_frame_key(Text field, GoUses *uses) {
    uses->messages |= text_is(field, "Messages");
    uses->response |= text_is(field, "Response");
    uses->think |= text_is(field, "Think");
    uses->think_level |= text_is(field, "ThinkLevel");
    for (size_t i = 0; i < COUNT_OF(FIELDS); i++) {
        if (text_is(field, FIELDS[i].field)) return FIELDS[i].key;
    }
    return NULL;
}

// ---- Functions ----

static const GoFunction FUNCTIONS[] = {
    {"and", 2, 0, "(", " and ", " and ", ")"},
    {"or", 2, 0, "(", " or ", " or ", ")"},
    {"not", 1, 1, "(not ", "", "", ")"},
    {"eq", 2, 0, "(", " in [", ", ", "])"},
    {"ne", 2, 2, "(", " != ", "", ")"},
    {"lt", 2, 2, "(", " < ", "", ")"},
    {"le", 2, 2, "(", " <= ", "", ")"},
    {"gt", 2, 2, "(", " > ", "", ")"},
    {"ge", 2, 2, "(", " >= ", "", ")"},
    {"len", 1, 1, "((", "", "", " or '') | length)"},
    {"index", 2, 0, "(", "[", "][", "])"},
    {"slice", 2, 3, "(", "[", ":", "])"},
    {"print", 1, 0, "([", ", ", ", ", "] | join)"},
    {"printf", 1, 0, "(", " | replace('%v', '%s') | format(", ", ", "))"},
    {"json", 1, 1, "(", "", "", " | tojson(separators=(',', ':')))"},
    {"toTypeScriptType", 1, 1, "script_type(", "", "", ")"},
    {"currentDate", 0, 1, "date(0, ", "", "", ")"},
    {"yesterdayDate", 0, 1, "date(1, ", "", "", ")"},
};

const GoFunction *go_frame_function(Text name) {
    for (size_t i = 0; i < COUNT_OF(FUNCTIONS); i++) {
        if (text_is(name, FUNCTIONS[i].name)) return &FUNCTIONS[i];
    }
    return NULL;
}

void go_frame_write_call(const GoFunction *function, const char **arguments, int count,
                         Buffer *out) {
    buffer_printf(out, "%s%s%s", function->open, count ? arguments[0] : "none",
                  function->after_first);
    for (int i = 1; i < count; i++)
        buffer_printf(out, "%s%s", i > 1 ? function->between : "", arguments[i]);
    if (count == 2 && !strcmp(function->name, "slice")) buffer_printf(out, ":"); // to the end
    buffer_printf(out, "%s", function->close);
}

// ---- The frame ----

static const char MACROS[] =
    "{% set v = namespace() %}"
    "{% macro show(x) %}"
    "{{ x if x is string else '' if x is none or x is undefined"
    " else x | tojson(separators=(',', ':')) }}"
    "{% endmacro %}"
    "{% macro script_type(p) %}"
    "{% set names = {'integer': 'number', 'array': 'any[]', 'object': 'Record<string, any>',"
    " 'string': 'string', 'number': 'number', 'boolean': 'boolean', 'null': 'null'} %}"
    "{% for part in p.get('anyOf') or [] %}{{ script_type(part) }}{{ ' | ' if not loop.last }}"
    "{% else %}{% set type = p.get('type') or '' %}"
    "{% for name in ([type] if type is string else type) %}"
    "{{ names.get(name, 'any') }}{{ ' | ' if not loop.last }}"
    "{% endfor %}{% endfor %}"
    "{% endmacro %}"
    "{% macro date(back, format) %}"
    "{% set y, m, d = strftime_now('%Y %m %d').split() | map('int') | list %}"
    "{% if d <= back %}"
    "{% set d = 1 + [31, 31, 28 + (y % 4 == 0) | int, 31, 30, 31, 30, 31, 31, 30, 31, 30][m - 1] %}"
    "{% set y, m = (y - 1, 12) if m == 1 else (y, m - 1) %}"
    "{% endif %}"
    "{{ y }}-{{ '0' if m < 10 }}{{ m }}-{{ '0' if d - back < 10 }}{{ d - back }}"
    "{% endmacro %}";

// Ollama joins all system prompts, and makes one message of those that follow each other in a role.
// A result has its tool's name, which OpenAI's clients give only with the call.
static const char COLLATE[] =
    "{% set all = namespace(system=[], turns=[], last=none, calls=[]) %}"
    "{% for m in messages %}"
    "{% set all.calls = m.tool_calls or all.calls %}"
    "{% set call = all.calls | selectattr('id', 'eq', m.tool_call_id) | first if m.tool_call_id %}"
    "{% set m = dict(m, name=call.function.name) if call else m %}"
    "{% if m.role == 'system' %}{% set _ = all.system.append(m.content) %}{% endif %}"
    "{% if all.last and all.last.role == m.role and m.role != 'tool' %}"
    "{% set all.last = {'role': m.role, 'content': all.last.content ~ '\\n\\n' ~ m.content,"
    " 'tool_calls': (all.last.tool_calls or []) + (m.tool_calls or [])} %}"
    "{% else %}"
    "{% if all.last %}{% set _ = all.turns.append(all.last) %}{% endif %}"
    "{% set all.last = m %}"
    "{% endif %}"
    "{% endfor %}"
    "{% if all.last %}{% set _ = all.turns.append(all.last) %}{% endif %}";

static const char CALL_ONCE[] =
    "{{ body({'system': all.system | join('\\n\\n'), 'messages': all.turns, 'tools': tools or '',"
    " 'thinks': thinks, 'has_switch': true, 'level': level}, false) }}";

// A template that does not read the messages renders one exchange, and is called for each.
static const char CALL_FOR_EACH_TURN[] =
    "{% set t = namespace(system='', prompt='', response='') %}"
    "{% macro turn(is_last) %}"
    "{{ body({'system': t.system, 'prompt': t.prompt, 'response': t.response, 'thinks': thinks,"
    " 'has_switch': true, 'level': level}, is_last) }}"
    "{% set t.system = '' %}{% set t.prompt = '' %}{% set t.response = '' %}"
    "{% endmacro %}"
    "{% for m in all.turns %}"
    "{% if m.role == 'system' %}"
    "{{ turn(false) if t.prompt or t.response }}{% set t.system = m.content %}"
    "{% elif m.role == 'user' %}{{ turn(false) if t.response }}{% set t.prompt = m.content %}"
    "{% elif m.role == 'assistant' %}{% set t.response = m.content %}"
    "{% endif %}"
    "{% endfor %}"
    "{{ turn(true) }}";

// The variables for thinking are named only if they are used, since a template's words tell which
// switches it has.
void go_frame_write(Text body, GoUses uses, Buffer *out) {
    buffer_printf(out, "%s%s{%% set thinks = %s %%}{%% set level = %s %%}", MACROS, COLLATE,
                  uses.think ? "enable_thinking is undefined or enable_thinking" : "true",
                  uses.think_level ? "reasoning_effort | default('')" : "''");
    buffer_printf(out, "{%% macro body(root, is_last) %%}{%% set v.s0 = root %%}");
    buffer_append_text(out, body);
    buffer_printf(out, "%s{%% endmacro %%}%s",
                  uses.messages || uses.response ? "" : "{{ root.response }}",
                  uses.messages ? CALL_ONCE : CALL_FOR_EACH_TURN);
}
