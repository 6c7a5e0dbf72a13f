#include "engine/text/renderer_templates.h"

#include "base/common.h"

// clang-format off

// ---- Parts of every format ----

// Sets `system`, `turns` (the other messages), and `asked.at`, the index of the user's last turn.
#define OPENING \
    "{% set has_system = messages and messages[0].role == 'system' %}" \
    "{% set system = messages[0].content if has_system else '' %}" \
    "{% set turns = messages[1:] if has_system else messages %}" \
    "{% set asked = namespace(at=-1) %}" \
    "{% for m in turns %}" \
        "{% if m.role == 'user' %}{% set asked.at = loop.index0 %}{% endif %}" \
    "{% endfor %}"

// These are expressions. As in Ollama, a model thinks unless it is told not to.
#define THINKS "(enable_thinking is undefined or enable_thinking)"
#define IS_CURRENT "loop.index0 > asked.at"
#define OPENS_RESULTS "(loop.first or loop.previtem.role != 'tool')"
#define CLOSES_RESULTS "(loop.last or loop.nextitem.role != 'tool')"

// Each of these sets `text`, from the message `m`.
#define PLAIN_TEXT "{% set text = m.content or '' %}"
#define PICTURED_TEXT(mark, part_filter, filter) \
    "{% set text %}" \
        "{% if m.content is string %}{{ m.content }}{% else %}{% for part in m.content or [] %}" \
            "{{ '" mark "' if part.type == 'image' else part.text" part_filter " }}" \
        "{% endfor %}{% endif %}" \
    "{% endset %}{% set text = text" filter " %}"

// These set `thought`. The second also finds one that a client has left in the text.
#define GIVEN_THOUGHT "{% set thought = m.reasoning_content or '' %}"
#define TAKE_THOUGHT GIVEN_THOUGHT \
    "{% if not thought and '</think>' in text %}" \
        "{% set thought = text.split('</think>')[0].split('<think>')[-1] %}" \
        "{% set text = text.split('</think>')[-1].lstrip('\n') %}" \
    "{% endif %}"

#define EACH_CALL(body) \
    "{% for call in (m.tool_calls or []) | map(attribute='function') %}" body "{% endfor %}"
#define EACH_ARGUMENT(body) "{% for key, value in call.arguments | items %}" body "{% endfor %}"
#define TOOL_LINES "{% for tool in tools %}{{ tool | tojson }}{{ '\n' }}{% endfor %}"
#define SIGNATURES \
    "{{ '# Tools\n\nYou may call one or more functions to assist with the user query.\n\n" \
    "You are provided with function signatures within <tools></tools> XML tags:\n<tools>\n' }}" \
    TOOL_LINES "{{ '</tools>\n\nFor each function call, ' }}"

// ---- ChatML ----

#define CHATML_TURN(role, body) "<|im_start|>{{ " role " ~ '\n' }}" body "{{ '<|im_end|>\n' }}"
#define CHATML_SYSTEM(condition, body) \
    "{% if " condition " %}" CHATML_TURN("'system'", body) "{% endif %}"
// `reply` is an expression: what the next answer starts with.
#define CHATML(head, set_text, answer, result, reply) \
    OPENING head \
    "{% for m in turns %}" set_text \
        "{% if m.role == 'assistant' %}" CHATML_TURN("m.role", answer) \
        "{% elif m.role == 'tool' %}" result \
        "{% else %}" CHATML_TURN("m.role", "{{ text }}") "{% endif %}" \
    "{% endfor %}" \
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' ~ (" reply ") }}{% endif %}"

// Results that follow each other share one turn of the user's.
#define RESULTS_AS_USER(end) \
    "{{ '<|im_start|>user' if " OPENS_RESULTS " }}" \
    "{{ '\n<tool_response>\n' ~ text ~ '\n</tool_response>' }}" \
    "{{ '" end "<|im_end|>\n' if " CLOSES_RESULTS " }}"

// ---- Qwen and Nemotron ----

#define QWEN_PICTURE "<|vision_start|><|image_pad|><|vision_end|>"

#define QWEN3_VL(thought, reply) CHATML( \
    CHATML_SYSTEM("has_system or tools", \
        "{{ system }}{% if tools %}{{ '\n\n' if has_system }}" SIGNATURES \
        "{{ 'return a json object with function name and arguments within <tool_call></tool_call>" \
        " XML tags:\n<tool_call>\n{\"name\": <function-name>, \"arguments\": <args-json-object>}" \
        "\n</tool_call>' }}{% endif %}"), \
    PICTURED_TEXT(QWEN_PICTURE, "", ""), \
    thought "{{ text }}" EACH_CALL( \
        "{{ '\n' if text or not loop.first }}{{ '<tool_call>\n{\"name\": \"' ~ call.name }}" \
        "{{ '\", \"arguments\": ' ~ call.arguments | tojson ~ '}\n</tool_call>' }}"), \
    RESULTS_AS_USER(""), reply)
#define QWEN3_VL_THOUGHT \
    TAKE_THOUGHT "{% if " IS_CURRENT " and (thought or loop.last) %}" \
        "{{ '<think>\n' ~ thought.strip('\n') ~ '\n</think>\n\n' }}" \
        "{% set text = text.lstrip('\n') %}" \
    "{% endif %}"

// JSON for lists and objects. Other values are printed as by Python.
#define TAGGED_VALUE "(value | tojson if value is iterable and value is not string else value)"
#define TAGGED_CALL(value) \
    "{{ '<tool_call>\n<function=' ~ call.name ~ '>\n' }}" \
    EACH_ARGUMENT("{{ '<parameter=' ~ key ~ '>\n' ~ " value " ~ '\n</parameter>\n' }}") \
    "{{ '</function>\n</tool_call>' }}"
#define TAGGED_RULES(noun, second_value, nesting) \
    "{{ '</tools>\n\nIf you choose to call a " noun " ONLY reply in the following format with NO " \
    "suffix:\n\n<tool_call>\n<function=example_function_name>\n<parameter=example_parameter_1>\n" \
    "value_1\n</parameter>\n<parameter=example_parameter_2>\n" second_value "\n</parameter>\n" \
    "</function>\n</tool_call>\n\n<IMPORTANT>\nReminder:\n" \
    "- Function calls MUST follow the specified format: " nesting "\n" \
    "- Required parameters MUST be specified\n" \
    "- You may provide optional reasoning for your function call in natural language BEFORE the " \
    "function call, but NOT after\n" \
    "- If there is no function call available, answer the question like normal with your current " \
    "knowledge and do not tell the user about function calls\n</IMPORTANT>' }}"
#define FUNCTIONS(list) \
    "{{ '# Tools\n\nYou have access to the following functions:\n\n<tools>\n' }}" list \
    TAGGED_RULES("function", \
        "This is the value for the second parameter\nthat can span\nmultiple lines", \
        "an inner <function=...></function> block must be nested within <tool_call></tool_call> " \
        "XML tags")

// Each member of a schema is an element. Those in `first` lead, and those in `skipped` are not
// shown.
#define TOOL_ELEMENTS(first_of_parameter) \
    "{% macro elements(schema, first, skipped) %}" \
        "{% for key in first if key in schema %}" \
            "{% set value = schema[key] | tojson if key == 'enum' else schema[key] | string %}" \
            "{{ '<' ~ key ~ '>' ~ value | trim ~ '</' ~ key ~ '>\n' }}" \
        "{% endfor %}" \
        "{% for key, value in schema | items if key not in first + skipped %}" \
            "{{ '<' ~ key ~ '>' ~ " TAGGED_VALUE " ~ '</' ~ key ~ '>\n' }}" \
        "{% endfor %}" \
    "{% endmacro %}" \
    "{% for tool in tools | map(attribute='function') %}" \
        "{% set schema = tool.parameters or {} %}" \
        "{{ '<function>\n' ~ elements(tool, ['name', 'description'], tool | list) }}" \
        "{{ '<parameters>\n' }}" \
        "{% for name, member in (schema.properties or {}) | items %}" \
            "{{ '<parameter>\n<name>' ~ name ~ '</name>\n' }}" \
            "{{ elements(member, [" first_of_parameter "], ['name']) if member is mapping }}" \
            "{{ '</parameter>\n' }}" \
        "{% endfor %}" \
        "{{ elements(schema, [], ['type', 'properties']) ~ '</parameters>\n' }}" \
        "{{ elements(tool, [], ['name', 'description', 'parameters']) ~ '</function>\n' }}" \
    "{% endfor %}"

// `set_lead` sets `lead`, a sentence that opens the system turn.
#define QWEN3_5(set_lead, set_thought, shows_thought, value) CHATML( \
    set_lead "{% set system = system | trim %}" \
    CHATML_SYSTEM("has_system or tools or lead", \
        "{{ lead }}{{ '\n\n' if lead and (tools or system) }}" \
        "{% if tools %}" FUNCTIONS(TOOL_LINES) "{{ '\n\n' if system }}{% endif %}{{ system }}"), \
    PICTURED_TEXT(QWEN_PICTURE, "", " | trim"), \
    set_thought "{{ '<think>\n' ~ thought | trim ~ '\n</think>\n\n' if " shows_thought " }}" \
    "{{ text }}" EACH_CALL("{{ '\n' if not loop.first else '\n\n' if text }}" TAGGED_CALL(value)), \
    RESULTS_AS_USER(""), "'<think>\n' if " THINKS " else '<think>\n\n</think>\n\n'")
#define NO_LEAD "{% set lead = '' %}"
#define EFFORT_LEAD \
    "{% set lead = {'medium': '', " \
        "'low': 'Reasoning effort is set to low. Keep your thinking brief and focused, moving " \
        "directly to the conclusion without unnecessary elaboration.', " \
        "'xhigh': 'Reasoning effort is set to xhigh. Please think carefully through the task, " \
        "validate key assumptions, consider plausible alternatives, and prioritize correctness, " \
        "consistency, and clarity in the final answer.'" \
    "}.get(reasoning_effort or 'xhigh') if " THINKS " else '' %}" \
    "{{ raise_exception('the effort must be low, medium or xhigh') if lead is none }}"
#define JSON_VALUE "(value if value is string else value | tojson)"

#define QWEN3_CODER CHATML( \
    CHATML_SYSTEM("has_system or tools", \
        "{{ system if has_system else 'You are Qwen, a helpful AI assistant that can interact " \
        "with a computer to solve tasks.' }}" \
        "{% if tools %}" \
        "{{ '\n\n# Tools\n\nYou have access to the following tools:\n\n<tools>\n' }}" \
        TOOL_ELEMENTS("'type', 'description'") \
        TAGGED_RULES("tool", "value_2", "the tool calling block MUST begin with an opening " \
                     "<tool_call> tag and end with a closing </tool_call> tag.") "{% endif %}"), \
    PLAIN_TEXT, \
    "{{ text if not m.tool_calls else text | trim ~ '\n\n' if text | trim }}" \
    EACH_CALL("{{ '\n' if not loop.first }}" TAGGED_CALL(TAGGED_VALUE)), \
    RESULTS_AS_USER("\n"), "''")

// `gap` stands on both sides of </think>. An earlier turn's thought is emptied.
#define NEMOTRON(gap) CHATML( \
    CHATML_TURN("'system'", \
        "{{ system }}{% if tools %}{{ '\n\n' if system }}" \
        FUNCTIONS(TOOL_ELEMENTS("'type', 'description', 'enum'")) "{% endif %}"), \
    PLAIN_TEXT, \
    GIVEN_THOUGHT \
    "{% set text = '" gap "' ~ text if thought else text.split('</think>')[-1] %}" \
    "{% set text = text | trim if m.tool_calls and not " IS_CURRENT " else text %}" \
    "{% set thought = '\n' ~ thought ~ '" gap "' if thought and " IS_CURRENT " else '' %}" \
    "{{ ('<think>' ~ thought ~ '</think>' ~ text) | trim }}{{ '\n' if m.tool_calls }}" \
    EACH_CALL(TAGGED_CALL(TAGGED_VALUE) "{{ '\n' }}"), \
    RESULTS_AS_USER("\n"), "'<think>\n' if " THINKS " else '<think></think>'")

// ---- LFM2 and Olmo ----

// call_prelude.c knows it by the words in double quotes, and writes its calls.
#define LFM2(list_open, list_close, result, answer) "{{ bos_token }}" CHATML( \
    CHATML_SYSTEM("system or tools", \
        "{{ system }}{% if tools %}{{ '\n' if system }}" \
        "{{ \"List of tools: " list_open "\" ~ tools | tojson }}" list_close "{% endif %}"), \
    PLAIN_TEXT, "{{ " answer " }}", CHATML_TURN("m.role", result), "''")
#define LFM2_LATEST_THOUGHT \
    "text.split('</think>')[-1] | trim if '</think>' in text and loop.revindex > 2 else text"

#define OLMO_NAME \
    "You are Olmo, a helpful AI assistant built by Ai2. Your date cutoff is December 2024, and " \
    "your model weights are available at https://huggingface.co/allenai."
#define OLMO_NO_TOOLS " You do not currently have access to any functions. <functions></functions>"
#define OLMO(introduction) CHATML( \
    CHATML_TURN("'system'", \
        "{{ system if has_system else '" introduction "' ~ " \
        "('" OLMO_NO_TOOLS "' if not tools else " \
        "' You are provided with function signatures within <functions></functions> XML tags. " \
        "You may call one or more functions to assist with the user query. Output any function " \
        "calls within <function_calls></function_calls> XML tags. Do not make assumptions about " \
        "what values to plug into functions.') }}" \
        "{{ '<functions>' ~ tools | tojson ~ '</functions>' if tools }}"), \
    PLAIN_TEXT, \
    "{{ text }}" EACH_CALL( \
        "{{ '<function_calls>' if loop.first else '\n' }}{{ call.name }}(" \
        EACH_ARGUMENT("{{ key }}={{ value | tojson }}{{ ', ' if not loop.last }}") \
        "){{ '</function_calls>' if loop.last }}"), \
    CHATML_TURN("'environment'", "{{ text }}"), "''")
#define OLMO_THINK(introduction) CHATML( \
    CHATML_TURN("'system'", \
        "{{ system ~ '" OLMO_NO_TOOLS "' if has_system else '" introduction "' }}"), \
    PLAIN_TEXT, "{{ text.split('</think>')[-1] }}", "", "'<think>'")

// ---- Gemma ----

// `write` is JSON with `quote` around strings, and `declare` shows a tool in that notation. The
// members of a schema are sorted, and those that Gemma was not trained on are left out.
#define GEMMA_MACROS(quote) \
    "{% set q = '" quote "' %}" \
    "{% macro write(x, key_quote='') %}" \
        "{% if x is string %}{{ q ~ x ~ q }}" \
        "{% elif x is mapping %}{{ '{' }}{% for key, value in x | dictsort %}" \
            "{{ key_quote ~ key ~ key_quote }}:{{ write(value, key_quote) }}" \
            "{{ ',' if not loop.last }}{% endfor %}}" \
        "{% elif x is iterable %}[{% for value in x %}" \
            "{{ write(value, key_quote) }}{{ ',' if not loop.last }}{% endfor %}]" \
        "{% else %}{{ x | tojson }}{% endif %}" \
    "{% endmacro %}" \
    "{% macro item_schema(s) %}{{ '{' }}{% for key, value in s | dictsort if value is not none %}" \
        "{{ key }}:{{ members(value) if key == 'properties' else write(value, q) if key != 'type'" \
        " else write(value | upper if value is string else value | map('upper') | list) }}" \
        "{{ ',' if not loop.last }}{% endfor %}}" \
    "{% endmacro %}" \
    "{% macro members(properties) %}{{ '{' }}{% for name, s in (properties or {}) | dictsort %}" \
        "{% set type = s.type | upper %}{{ name ~ ':{' }}" \
        "{{ 'description:' ~ write(s.description) ~ ',' if s.description }}" \
        "{{ 'enum:' ~ write(s.enum, q) ~ ',' if s.enum and type == 'STRING' }}" \
        "{% set item = s.get('items') if type == 'ARRAY' else none %}" \
        "{{ 'items:' ~ item_schema(item) ~ ',' if item and item is mapping }}" \
        "{{ 'nullable:true,' if s.nullable }}" \
        "{{ 'properties:' ~ members(s.properties) ~ ',' if type == 'OBJECT' }}" \
        "{{ 'required:' ~ write(s.required) ~ ',' if s.required and type == 'OBJECT' }}" \
        "type:{{ write(type) }}}{{ ',' if not loop.last }}{% endfor %}}" \
    "{% endmacro %}" \
    "{% macro declare(tool) %}{% set s = tool.parameters %}" \
        "declaration:{{ tool.name }}{description:{{ write(tool.description or '') }}" \
        "{% if s %}{{ ',parameters:{' }}" \
            "{{ 'properties:' ~ members(s.properties) ~ ',' if s.properties }}" \
            "{{ 'required:' ~ write(s.required) ~ ',' if s.required }}" \
            "type:{{ write((s.type or 'object') | upper) }}}" \
        "{% endif %}}" \
    "{% endmacro %}{% set latest = namespace(calls=[]) %}{{ bos_token }}" OPENING
#define GEMMA_TOOLS(open, close) \
    "{% for tool in tools or [] %}" open "{{ declare(tool.function) }}" close "{% endfor %}"
#define GEMMA_CALLS(open, close) \
    "{% set latest.calls = m.tool_calls or [] %}" \
    EACH_CALL(open "call:{{ call.name }}{{ write(call.arguments) }}" close)
// A result is shown under its tool's name, which OpenAI's clients give only with the call.
#define GEMMA_RESULT_HEAD \
    "response:{% for call in latest.calls if call.id == m.tool_call_id %}" \
    "{{ call.function.name if loop.first }}{% else %}{{ m.name or 'unknown' }}{% endfor %}"
// Calls, their results and the answer to those are all one turn of the model's.
#define FOLLOWS_MODEL "not loop.first and loop.previtem.role in ['assistant', 'tool']"

// What the model said beside its calls is held back until after their results.
#define GEMMA4(no_thought) \
    GEMMA_MACROS("<|\"|>") \
    "{% if has_system or tools or " THINKS " %}" \
        "{{ '<|turn>system\n' }}{{ '<|think|>\n' if " THINKS " }}{{ system | trim }}" \
        GEMMA_TOOLS("<|tool>", "<tool|>") "{{ '<turn|>\n' }}" \
    "{% endif %}" \
    "{% set turn = namespace(text='', is_open=false) %}" \
    "{% for m in turns %}" PICTURED_TEXT("<|image|>", " | trim", "") \
        "{% set next = none if loop.last else loop.nextitem.role %}" \
        "{% if m.role == 'tool' %}" \
            "<|tool_response>" GEMMA_RESULT_HEAD "{{ write({'value': text}) }}<tool_response|>" \
        "{% elif m.role == 'assistant' %}" \
            "{{ '<|turn>model\n' if not (" FOLLOWS_MODEL ") }}" \
            "{% if m.reasoning_content and " IS_CURRENT " %}" \
                "{{ '<|channel>thought\n' ~ m.reasoning_content ~ '\n<channel|>' }}" \
            "{% endif %}" \
            GEMMA_CALLS("<|tool_call>", "<tool_call|>") \
            "{% set turn.text = text.split('<channel|>')[-1] | trim %}" \
        "{% else %}{{ '<|turn>' ~ m.role ~ '\n' }}{% set turn.text = text | trim %}{% endif %}" \
        "{% if next != 'tool' %}" \
            "{% set turn.is_open = m.tool_calls or (m.role == 'tool' and not (next or turn.text))" \
            " or (next == 'assistant' and m.role in ['assistant', 'tool']) %}" \
            "{{ turn.text }}{{ '<|tool_response>' if m.tool_calls }}" \
            "{{ '<turn|>\n' if not turn.is_open }}" \
        "{% endif %}" \
    "{% endfor %}" \
    "{% if add_generation_prompt and not turn.is_open %}" \
        "{{ '<|turn>model\n' }}{{ '" no_thought "' if not " THINKS " }}" \
    "{% elif add_generation_prompt and turns[-1].role == 'tool' and " THINKS " %}" \
        "{{ '<|channel>thought\n' }}" \
    "{% endif %}"

#define FUNCTION_GEMMA \
    GEMMA_MACROS("<escape>") \
    "{% set lead = 'You can do function calling with the following functions:' %}" \
    "{% if system or tools %}{{ '<start_of_turn>developer\n' ~ system | trim }}" \
        "{{ ('\n' if system else '') ~ lead if tools and system | trim != lead }}" \
        GEMMA_TOOLS("<start_function_declaration>", "<end_function_declaration>") \
        "{{ '<end_of_turn>\n' }}" \
    "{% endif %}" \
    "{% for m in turns %}" PLAIN_TEXT \
        "{% if m.role == 'tool' %}" \
            "<start_function_response>" GEMMA_RESULT_HEAD "{{ '{' ~ write(text) }}}" \
            "<end_function_response>" \
        "{% else %}" \
            "{% set role = 'model' if m.role == 'assistant' else m.role %}" \
            "{{ '<start_of_turn>' ~ role ~ '\n' if " OPENS_RESULTS " }}{{ text | trim }}" \
            GEMMA_CALLS("<start_function_call>", "<end_function_call>") \
            "{{ '<end_of_turn>\n' if " CLOSES_RESULTS " }}" \
        "{% endif %}" \
    "{% endfor %}" \
    "{{ '<start_of_turn>model\n' if add_generation_prompt and messages[-1].role != 'tool' }}"

// ---- GLM and DeepSeek ----

#define GLM \
    OPENING "[gMASK]<sop>" \
    "{% if tools %}{{ '<|system|>\n' }}" SIGNATURES \
        "{{ 'output the function name and arguments within the following XML format:\n" \
        "<tool_call>{function-name}<arg_key>{arg-key-1}</arg_key><arg_value>{arg-value-1}" \
        "</arg_value><arg_key>{arg-key-2}</arg_key><arg_value>{arg-value-2}</arg_value>..." \
        "</tool_call>' }}" \
    "{% endif %}" \
    "{{ '<|system|>' ~ system if has_system }}" \
    "{% for m in turns %}" PLAIN_TEXT \
        "{% if m.role == 'assistant' %}" TAKE_THOUGHT \
            "<|assistant|>{{ '<think>' ~ thought | trim if thought and " IS_CURRENT " }}</think>" \
            "{{ text | trim }}" EACH_CALL("<tool_call>{{ call.name }}" EACH_ARGUMENT( \
                "<arg_key>{{ key }}</arg_key><arg_value>{{ " JSON_VALUE " }}</arg_value>") \
                "</tool_call>") \
        "{% elif m.role == 'tool' %}" \
            "{{ '<|observation|>' if " OPENS_RESULTS " }}" \
            "<tool_response>{{ text }}</tool_response>" \
        "{% else %}{{ '<|system|>' if m.role == 'system' else '<|user|>' }}{{ text }}{% endif %}" \
    "{% endfor %}" \
    "{% if add_generation_prompt %}" \
        "<|assistant|>{{ '<think>' if " THINKS " else '</think>' }}" \
    "{% endif %}"

// `header` opens an answer. A later system message is not shown, so pagoda moves it to the start.
#define DEEPSEEK(head, header, call, result, reply) \
    OPENING "{{ bos_token }}" head \
    "{% for m in turns %}" PLAIN_TEXT \
        "{% if m.role == 'user' %}<｜User｜>{{ text }}" \
        "{% elif m.role == 'assistant' %}" header "{{ text.split('</think>')[-1] }}" \
            EACH_CALL("{{ '<｜tool▁calls▁begin｜>' if loop.first }}" call \
                      "{{ '<｜tool▁calls▁end｜>' if loop.last }}") \
            "<｜end▁of▁sentence｜>" \
        "{% elif m.role == 'tool' %}" result "{% endif %}" \
    "{% endfor %}" \
    "{% if add_generation_prompt %}" reply "{% endif %}"
#define DEEPSEEK_CALL(body) "<｜tool▁call▁begin｜>" body "<｜tool▁call▁end｜>"
#define DEEPSEEK_RESULT "<｜tool▁output▁begin｜>{{ text }}<｜tool▁output▁end｜>"
#define FOLLOWS_USER "not loop.first and loop.previtem.role == 'user'"

#define DEEPSEEK3_1 DEEPSEEK( \
    "{{ system }}{% if tools %}{{ '\n\n## Tools\nYou have access to the following tools:\n' }}" \
    "{% for tool in tools | map(attribute='function') %}" \
        "{{ '\n### ' ~ tool.name ~ '\nDescription: ' ~ tool.description ~ '\n\nParameters: ' }}" \
        "{{ (tool.parameters or {}) | tojson(separators=(',', ':')) ~ '\n' }}" \
    "{% endfor %}" \
    "{{ '\nIMPORTANT: ALWAYS adhere to this exact format for tool use:\n<｜tool▁calls▁begin｜>" \
    DEEPSEEK_CALL("tool_call_name<｜tool▁sep｜>tool_call_arguments") \
    "{{additional_tool_calls}}<｜tool▁calls▁end｜>\n\nWhere:\n\n" \
    "- `tool_call_name` must be an exact match to one of the available tools\n" \
    "- `tool_call_arguments` must be valid JSON that strictly follows the tool\\'s Parameters " \
    "Schema\n- For multiple tool calls, chain them directly without separators or spaces\n' }}" \
    "{% endif %}", \
    "{{ '<｜Assistant｜><think></think>' if " FOLLOWS_USER " }}", \
    DEEPSEEK_CALL("{{ call.name }}<｜tool▁sep｜>{{ call.arguments | tojson }}"), DEEPSEEK_RESULT, \
    "{% if messages[-1].role == 'user' %}" \
        "<｜Assistant｜><think>{{ '</think>' if not " THINKS " }}" \
    "{% endif %}")

#define COGITO DEEPSEEK( \
    "{{ 'Enable deep thinking subroutine.\n\n' if " THINKS " }}You are Cogito, an AI assistant " \
    "created by Deep Cogito, which is an AI research lab based in San Francisco." \
    "{{ '\n\n' ~ system ~ ('\n\n' if " THINKS " else '') if system }}" \
    "{% for tool in tools or [] %}" \
        "{{ '\nYou have the following functions available:\n' if loop.first }}" \
        "{{ '```json\n' ~ tool | tojson(indent=4) ~ '\n```\n' }}" \
    "{% endfor %}", \
    "{{ '<｜Assistant｜>' if " FOLLOWS_USER " }}", \
    "{{ '\n' if not loop.first }}" DEEPSEEK_CALL( \
        "function<｜tool▁sep｜>{{ call.name ~ '\n```json\n' }}" \
        "{{ call.arguments | tojson(separators=(',', ':')) ~ '\n```' }}"), \
    "{{ '<｜tool▁outputs▁begin｜>' if " OPENS_RESULTS " else '\n' }}" DEEPSEEK_RESULT \
    "{{ '<｜tool▁outputs▁end｜>' if " CLOSES_RESULTS " }}", \
    "<｜Assistant｜>{{ '<think>\n' if " THINKS " }}")

// clang-format on

static const struct {
    const char *names; // apart by spaces
    const char *source;
} TEMPLATES[] = {
    {"qwen3.5", QWEN3_5(NO_LEAD, TAKE_THOUGHT, IS_CURRENT, TAGGED_VALUE)},
    {"qwen3.8", QWEN3_5(EFFORT_LEAD, GIVEN_THOUGHT, "true", JSON_VALUE)},
    {"ornith", QWEN3_5(NO_LEAD, TAKE_THOUGHT, "true", JSON_VALUE)},
    {"qwen3-coder", QWEN3_CODER},
    {"qwen3-vl-instruct", QWEN3_VL("", "''")},
    {"qwen3-vl-thinking", QWEN3_VL(QWEN3_VL_THOUGHT, "'<think>\n'")},
    {"gemma4 gemma4-small", GEMMA4("")},
    {"gemma4-large", GEMMA4("<|channel>thought\n<channel|>")},
    {"functiongemma", FUNCTION_GEMMA},
    {"nemotron-3-nano", NEMOTRON("\n")},
    {"nemotron-3.5-nano", NEMOTRON("")},
    {"glm-4.7", GLM},
    {"lfm2", LFM2("<|tool_list_start|>", "<|tool_list_end|>",
                  "<|tool_response_start|>{{ text }}<|tool_response_end|>", "text")},
    {"lfm2-thinking", LFM2("", "", "{{ text }}", LFM2_LATEST_THOUGHT)},
    {"olmo3", OLMO("You are a helpful function-calling AI assistant.")},
    {"olmo3.1", OLMO(OLMO_NAME)},
    {"olmo3-think", OLMO_THINK(OLMO_NAME)},
    {"olmo3-32b-think", OLMO_THINK("You are a helpful AI assistant.")},
    {"deepseek3.1", DEEPSEEK3_1},
    {"cogito", COGITO},
};

const char *renderer_template_find(Text name) {
    for (size_t i = 0; i < COUNT_OF(TEMPLATES); i++) {
        if (text_is_listed(name, TEMPLATES[i].names, ' ')) return TEMPLATES[i].source;
    }
    return NULL;
}
