#include "engine/text/named_templates.h"

#include "base/buffer.h"
#include "base/common.h"
#include "engine/text/renderer_templates.h"

// The parts that templates are built from. The arguments are Jinja expressions, in which `m` is the
// message and `text` its content.
#define EACH_AS(content, body)                                                                     \
    "{% for m in messages %}{% set text = " content " %}" body "{% endfor %}"
#define EACH(body) EACH_AS("m.content", body)
#define EACH_TRIMMED(body) EACH_AS("m.content | trim", body)
#define WRITE(expression) "{{ " expression " }}"
#define BY_ROLE(system, user, assistant)                                                           \
    "{% if m.role == 'system' %}{{ " system " }}{% elif m.role == 'assistant' %}{{ " assistant     \
    " }}{% else %}{{ " user " }}{% endif %}"
#define REPLY(expression) "{% if add_generation_prompt %}{{ " expression " }}{% endif %}"
// Every turn is `open`, its role, `close`, its text and `end`. These are plain strings.
#define TURNS(each, open, close, end)                                                              \
    each(WRITE("'" open "' + m.role + '" close "' + text + '" end "'"))                            \
        REPLY("'" open "assistant" close "'")
// An instruction opens at the start, and again after each answer.
#define INSTRUCTIONS(each, first, later, system, user, assistant)                                  \
    each("{% if loop.first %}{{ " first " }}{% elif loop.previtem.role == 'assistant' %}{{ " later \
         " }}{% endif %}" BY_ROLE(system, user, assistant))
#define MISTRAL(open, close, assistant)                                                            \
    INSTRUCTIONS(EACH, open, open, "text + '\\n\\n'", "text + " close, assistant " + '</s>'")
#define MISTRAL_7(space)                                                                           \
    EACH(BY_ROLE("'[SYSTEM_PROMPT]" space "' + text + '[/SYSTEM_PROMPT]'",                         \
                 "'[INST]" space "' + text + '[/INST]'", "'" space "' + text + '</s>'"))
#define LLAMA_2(each, later, system)                                                               \
    INSTRUCTIONS(each, "'[INST] '", later, system, "text + ' [/INST]'", "text + '</s>'")
#define LLAMA_2_SYSTEM "'<<SYS>>\\n' + text + '\\n<</SYS>>\\n\\n'"
#define VICUNA(system)                                                                             \
    EACH(BY_ROLE(system, "'USER: ' + text + '\\n'", "'ASSISTANT: ' + text + '</s>\\n'"))           \
    REPLY("'ASSISTANT:'")
#define COMMAND_R(role) "'<|START_OF_TURN_TOKEN|><|" role "_TOKEN|>'"
#define COMMAND_R_TURN(role) COMMAND_R(role) " + text + '<|END_OF_TURN_TOKEN|>'"
#define DEEPSEEK_END "'<｜end▁of▁sentence｜>'"

// A model's template resembles the first row whose markers it has.
static const struct {
    const char *names; // apart by spaces
    const char *source;
    const char *markers[3];
} TEMPLATES[] = {
    // clang-format off
    {"phi4", TURNS(EACH, "<|im_start|>", "<|im_sep|>", "<|im_end|>"),
     {"<|im_start|>", "<|im_sep|>"}},
    {"smolvlm",
     WRITE("'<|im_start|>'")
     EACH(BY_ROLE("text + '\\n\\n'",
                  "'User: ' + text + '<end_of_utterance>\\n'",
                  "'Assistant: ' + text + '<end_of_utterance>\\n'"))
     REPLY("'Assistant:'"),
     {"<|im_start|>", "<end_of_utterance>"}},
    {"chatml", TURNS(EACH, "<|im_start|>", "\\n", "<|im_end|>\\n"), {"<|im_start|>"}},
    {"mistral-v7", MISTRAL_7(" "), {"[INST]", "[SYSTEM_PROMPT]"}},
    {"mistral-v7-tekken", MISTRAL_7("")},
    {"mistral-v1", MISTRAL("' [INST] '", "' [/INST]'", "' ' + text"),
     {"' [INST] ' + system_message"}},
    {"mistral-v3-tekken", MISTRAL("'[INST]'", "'[/INST]'", "text"),
     {"[AVAILABLE_TOOLS]", "\"[INST]\""}},
    {"mistral-v3", MISTRAL("'[INST] '", "'[/INST]'", "' ' + text | trim"),
     {"[AVAILABLE_TOOLS]", "[INST]"}},
    {"llama2-sys-strip", LLAMA_2(EACH_TRIMMED, "'[INST] '", LLAMA_2_SYSTEM),
     {"[INST]", "content.strip()"}},
    {"llama2-sys-bos", LLAMA_2(EACH, "'<s>[INST] '", LLAMA_2_SYSTEM), {"bos_token + '[INST]"}},
    {"llama2-sys", LLAMA_2(EACH, "'[INST] '", LLAMA_2_SYSTEM), {"[INST]", "<<SYS>>"}},
    {"llama2", LLAMA_2(EACH, "'[INST] '", "text + '\\n'"), {"[INST]"}},
    {"phi3", TURNS(EACH, "<|", "|>\\n", "<|end|>\\n"), {"<|assistant|>", "<|end|>"}},
    {"chatglm4", WRITE("'[gMASK]<sop>'") TURNS(EACH, "<|", "|>\\n", ""), {"[gMASK]<sop>"}},
    {"falcon3", TURNS(EACH, "<|", "|>\\n", "\\n"), {"<|assistant|>", "<|user|>", "</s>"}},
    {"zephyr", TURNS(EACH, "<|", "|>\\n", "<|endoftext|>\\n"), {"<|user|>", "<|endoftext|>"}},
    {"monarch",
     EACH(WRITE("('' if loop.first else '<s>') + m.role + '\\n' + text + '</s>\\n'"))
     REPLY("'<s>assistant\\n'"),
     {"bos_token + message['role']"}},
    // Gemma has no system turn: that text opens the next turn of the user's.
    {"gemma",
     "{% set held = namespace(text='') %}"
     EACH_TRIMMED("{% if m.role == 'system' %}{% set held.text = held.text + text %}"
                  "{% elif m.role == 'assistant' %}"
                  WRITE("'<start_of_turn>model\\n' + text + '<end_of_turn>\\n'")
                  "{% else %}"
                  WRITE("'<start_of_turn>user\\n' + (held.text + '\\n\\n' if held.text else '')")
                  WRITE("text + '<end_of_turn>\\n'")
                  "{% set held.text = '' %}{% endif %}")
     REPLY("'<start_of_turn>model\\n'"),
     {"<start_of_turn>"}},
    {"openchat",
     EACH(BY_ROLE("text", "'GPT4 Correct User: ' + text", "'GPT4 Correct Assistant: ' + text")
          WRITE("'<|end_of_turn|>'"))
     REPLY("'GPT4 Correct Assistant:'"),
     {"GPT4 Correct "}},
    {"vicuna-orca", VICUNA("'SYSTEM: ' + text + '\\n'"), {"USER: ", "ASSISTANT: ", "SYSTEM: "}},
    {"vicuna", VICUNA("text + '\\n\\n'"), {"USER: ", "ASSISTANT: "}},
    {"deepseek",
     EACH(BY_ROLE("text",
                  "'### Instruction:\\n' + text + '\\n'",
                  "'### Response:\\n' + text + '\\n<|EOT|>\\n'"))
     REPLY("'### Response:\\n'"),
     {"### Instruction:", "<|EOT|>"}},
    {"command-r",
     EACH_TRIMMED(BY_ROLE(COMMAND_R_TURN("SYSTEM"), COMMAND_R_TURN("USER"),
                          COMMAND_R_TURN("CHATBOT")))
     REPLY(COMMAND_R("CHATBOT")),
     {"<|START_OF_TURN_TOKEN|>", "<|USER_TOKEN|>"}},
    {"llama3",
     TURNS(EACH_TRIMMED, "<|start_header_id|>", "<|end_header_id|>\\n\\n", "<|eot_id|>"),
     {"<|start_header_id|>", "<|end_header_id|>"}},
    {"llama4", TURNS(EACH_TRIMMED, "<|header_start|>", "<|header_end|>\\n\\n", "<|eot|>"),
     {"<|header_start|>", "<|header_end|>"}},
    {"deepseek2",
     EACH(BY_ROLE("text + '\\n\\n'",
                  "'User: ' + text + '\\n\\n'",
                  "'Assistant: ' + text + " DEEPSEEK_END))
     REPLY("'Assistant:'"),
     {"'Assistant: ' + message['content'] + eos_token"}},
    {"deepseek3",
     EACH(BY_ROLE("text + '\\n\\n'",
                  "'<｜User｜>' + text",
                  "'<｜Assistant｜>' + text + " DEEPSEEK_END))
     REPLY("'<｜Assistant｜>'"),
     {"<｜User｜>", "<｜Assistant｜>"}},
    {"exaone3 exaone4",
     EACH_TRIMMED(WRITE("'[|' + m.role + '|]' + text")
                  WRITE("'\\n' if m.role == 'user' else '[|endofturn|]\\n'"))
     REPLY("'[|assistant|]'"),
     {"[|assistant|]", "[|endofturn|]"}},
    {"granite granite-4.0 granite-4.1",
     TURNS(EACH, "<|start_of_role|>", "<|end_of_role|>", "<|end_of_text|>\\n"),
     {"<|start_of_role|>"}},
    // clang-format on
};

static const char *named_template_find(const char *name) {
    for (size_t i = 0; i < COUNT_OF(TEMPLATES); i++) {
        if (text_is_listed(text_of(name), TEMPLATES[i].names, ' ')) return TEMPLATES[i].source;
    }
    return renderer_template_find(text_of(name));
}

bool named_template_is_known(const char *name) {
    return named_template_find(name);
}

bool named_template_resolve(const char *typed, Text *source, Error *error) {
    *source = text_of(named_template_find(typed) ?: typed);
    if (strstr(source->data, "{{") || strstr(source->data, "{%")) return true;
    Buffer names = {0};
    for (size_t i = 0; i < COUNT_OF(TEMPLATES); i++)
        buffer_printf(&names, " %s", TEMPLATES[i].names);
    error_set(error, ERROR_INVALID, "expected Jinja, or one of%s, or a renderer of Ollama's",
              buffer_text(&names).data);
    buffer_free(&names);
    return false;
}

Text named_template_resembling(Text source) {
    for (size_t i = 0; i < COUNT_OF(TEMPLATES); i++) {
        const char *const *markers = TEMPLATES[i].markers;
        bool has_all = markers[0];
        for (size_t j = 0; j < COUNT_OF(TEMPLATES[i].markers) && markers[j]; j++)
            has_all &= memmem(source.data, source.size, markers[j], strlen(markers[j])) != NULL;
        if (has_all) return text_of(TEMPLATES[i].source);
    }
    return TEXT("");
}
