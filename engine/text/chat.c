#include "engine/text/chat.h"

#include <stdlib.h>

#include "engine/text/call_prelude.h"
#include "engine/text/chat_probe.h"
#include "engine/text/jinja/render.h"
#include "engine/text/jinja/strings.h"
#include "engine/text/named_templates.h"
#include "engine/text/tags.h"
#include "engine/text/tekken_template.h"

// A model may have a second template, for conversations with tools.
typedef enum { VARIANT_DEFAULT, VARIANT_TOOL_USE, VARIANT_COUNT } Variant;

static const struct {
    const char *name, *file, *gguf_key;
} variants[VARIANT_COUNT] = {
    {"default", "chat_template.jinja", "tokenizer.chat_template"},
    {"tool_use", "additional_chat_templates/tool_use.jinja", "tokenizer.chat_template.tool_use"},
};

static const struct {
    const char *variable, *gguf_key;
} other_tokens[] = {
    {"unk_token", "tokenizer.ggml.unknown_token_id"},
    {"pad_token", "tokenizer.ggml.padding_token_id"},
    {"sep_token", "tokenizer.ggml.seperator_token_id"}, // as the format spells it
    {"mask_token", "tokenizer.ggml.mask_token_id"},
};

// Templates build control tokens from roles, as in '<|' + message.role + '|>'. So these roles, and
// only these, count as the template's own text.
static const char *const known_roles[] = {"system",    "user",     "assistant", "tool",
                                          "developer", "function", "ipython"};

struct ChatTemplate {
    Jinja parse; // its arena holds the trees, the tokens and the traits' format
    Buffer sources[VARIANT_COUNT];
    Buffer programs[VARIANT_COUNT]; // each source, after its prelude
    const Node *trees[VARIANT_COUNT];
    Interner tags[VARIANT_COUNT];
    Dict tokens; // bos_token and the like
    ChatTraits traits;
};

typedef struct {
    ChatTemplate *chat;
    const Checkpoint *checkpoint;
    const Json *config, *token_map; // a folder's tokenizer_config.json and special_tokens_map.json
    Text bos, eos;
} Load;

typedef struct {
    const ChatTemplate *chat;
    const ChatInput *input;
    Value output;
} Render;

static bool read_source_file(Buffer *source, const char *path, Error *error) {
    if (!buffer_read_file(source, path, JINJA_MAX_SOURCE_BYTES, error)) return false;
    Buffer mended = {0};
    buffer_append_utf8(&mended, buffer_text(source));
    bool is_text = text_equal(buffer_text(&mended), text_of(buffer_text(source).data)) &&
                   text_equal(buffer_text(&mended), buffer_text(source));
    bool ok = mended.failed   ? error_memory(error)
              : !source->size ? error_set(error, ERROR_INVALID, "%s is empty", path)
              : !is_text      ? error_set(error, ERROR_INVALID, "%s is not UTF-8 text", path)
                              : true;
    buffer_free(&mended);
    return ok;
}

// `templates` is one template, or a list of {"name": ..., "template": ...}.
static Text named_source(const Json *templates, Variant variant) {
    if (!json_is(templates, JSON_ARRAY))
        return variant == VARIANT_DEFAULT ? json_text(templates) : TEXT("");
    for (size_t i = 0; i < templates->count; i++)
        if (text_is(json_text(json_get(&templates->items[i], "name")), variants[variant].name))
            return json_text(json_get(&templates->items[i], "template"));
    return TEXT("");
}

static bool read_folder_sources(const Load *load, Arena *scratch, Error *error) {
    Buffer *sources = load->chat->sources;
    for (Variant variant = 0; variant < VARIANT_COUNT; variant++) {
        char *path = arena_printf(scratch, "%s/%s", load->checkpoint->path, variants[variant].file);
        if (!path) return error_memory(error);
        if (!read_source_file(&sources[variant], path, error) && error->kind != ERROR_NOT_FOUND)
            return false;
    }
    if (sources[VARIANT_DEFAULT].size) return true;
    const Json *holder = load->config;
    if (!json_get(holder, "chat_template") &&
        !checkpoint_side_file(load->checkpoint, "chat_template.json", scratch, &holder, error))
        return false;
    for (Variant variant = 0; variant < VARIANT_COUNT; variant++)
        if (!sources[variant].size)
            buffer_append_text(&sources[variant],
                               named_source(json_get(holder, "chat_template"), variant));
    if (sources[VARIANT_DEFAULT].size) return true;
    if (!checkpoint_side_file(load->checkpoint, "tekken.json", scratch, &holder, error))
        return false;
    buffer_append_text(&sources[VARIANT_DEFAULT], tekken_template(holder));
    return true;
}

static bool read_model_sources(const Load *load, Arena *scratch, Error *error) {
    const Checkpoint *checkpoint = load->checkpoint;
    Buffer *sources = load->chat->sources;
    if (checkpoint->kind == CHECKPOINT_FOLDER) {
        if (!read_folder_sources(load, scratch, error)) return false;
    } else {
        for (Variant variant = 0; variant < VARIANT_COUNT; variant++) {
            const Json *source = json_get(checkpoint->metadata, variants[variant].gguf_key);
            buffer_append_utf8(&sources[variant], json_text(source));
        }
    }
    if (sources[VARIANT_DEFAULT].failed || sources[VARIANT_TOOL_USE].failed)
        return error_memory(error);
    return sources[VARIANT_DEFAULT].size ||
           error_set(error, ERROR_NOT_FOUND, "%s has no chat template", checkpoint->path);
}

// A template that no named one resembles stays as it is.
static bool replace_by_resembling(Buffer sources[VARIANT_COUNT], Error *error) {
    Text named = named_template_resembling(buffer_text(&sources[VARIANT_DEFAULT]));
    if (!named.size) return true;
    for (Variant variant = 0; variant < VARIANT_COUNT; variant++) buffer_free(&sources[variant]);
    buffer_append_text(&sources[VARIANT_DEFAULT], named);
    return !sources[VARIANT_DEFAULT].failed || error_memory(error);
}

static bool read_sources(const Load *load, ChatChoice choice, Arena *scratch, Error *error) {
    Buffer *sources = load->chat->sources;
    if (choice.path) return read_source_file(&sources[VARIANT_DEFAULT], choice.path, error);
    if (!choice.typed)
        return read_model_sources(load, scratch, error) &&
               (!choice.prefers_named || replace_by_resembling(sources, error));
    Text source;
    if (!named_template_resolve(choice.typed, &source, error)) return false;
    buffer_append_utf8(&sources[VARIANT_DEFAULT], source);
    return !sources[VARIANT_DEFAULT].failed || error_memory(error);
}

// Empty if the model's files name no such token.
static Text other_token(const Load *load, const char *variable, const char *gguf_key) {
    const Json *token = json_get(load->config, variable);
    if (!token) token = json_get(load->token_map, variable);
    if (token) return json_text(token->kind == JSON_OBJECT ? json_get(token, "content") : token);
    const Json *pieces = json_get(load->checkpoint->metadata, "tokenizer.ggml.tokens");
    int64_t id;
    if (json_is(pieces, JSON_ARRAY) &&
        json_integer(json_get(load->checkpoint->metadata, gguf_key), &id) &&
        (uint64_t)id < pieces->count)
        return json_text(&pieces->items[id]);
    return TEXT("");
}

static void define(Jinja *jinja, Dict *variables, const char *name, Value value) {
    jinja_dict_put(jinja, variables, jinja_string(text_of(name), false), value);
}

static void define_token(Jinja *jinja, ChatTemplate *chat, const char *variable, Text spelling) {
    Value copy = JINJA_LITERAL("");
    if (spelling.size) jinja_append_text(jinja, &copy, spelling, false);
    define(jinja, &chat->tokens, variable, jinja_string(copy.text, false));
}

static void compile(Jinja *jinja, void *context) {
    const Load *load = context;
    ChatTemplate *chat = load->chat;
    define_token(jinja, chat, "bos_token", load->bos);
    define_token(jinja, chat, "eos_token", load->eos);
    for (size_t i = 0; i < COUNT_OF(other_tokens); i++) {
        Text spelling = other_token(load, other_tokens[i].variable, other_tokens[i].gguf_key);
        if (spelling.size) define_token(jinja, chat, other_tokens[i].variable, spelling);
    }
    for (Variant variant = 0; variant < VARIANT_COUNT; variant++)
        chat->trees[variant] = jinja_parse(jinja, buffer_text(&chat->programs[variant]));
}

static bool add_preludes(ChatTemplate *chat, Error *error) {
    for (Variant variant = 0; variant < VARIANT_COUNT; variant++) {
        Buffer *program = &chat->programs[variant];
        Text source = buffer_text(&chat->sources[variant]);
        buffer_append_text(program, call_prelude_for(source));
        buffer_append_text(program, program->size ? text_without_byte_order_mark(source) : source);
        if (program->failed) return error_memory(error);
    }
    return true;
}

static bool find_traits(ChatTemplate *chat, const Tokenizer *tokenizer, Error *error) {
    for (Variant variant = 0; variant < VARIANT_COUNT; variant++)
        if (!tags_collect(&chat->tags[variant], buffer_text(&chat->programs[variant])))
            return error_memory(error);
    Text with_tools = buffer_text(&chat->sources[VARIANT_TOOL_USE]);
    return chat_probe(chat, with_tools.size ? with_tools : chat_template_source(chat), tokenizer,
                      &chat->parse.arena, &chat->traits, error);
}

ChatTemplate *chat_template_load(const Checkpoint *checkpoint, ChatChoice choice, Text bos,
                                 Text eos, const Tokenizer *tokenizer, Error *error) {
    ChatTemplate *chat = calloc(1, sizeof *chat);
    if (!chat) {
        (void)error_memory(error);
        return NULL;
    }
    chat->parse.step_limit = JINJA_MAX_STEPS;
    Load load = {.chat = chat, .checkpoint = checkpoint, .bos = bos, .eos = eos};
    Arena scratch = {0};
    bool ok =
        checkpoint_side_file(checkpoint, "tokenizer_config.json", &scratch, &load.config, error) &&
        checkpoint_side_file(checkpoint, "special_tokens_map.json", &scratch, &load.token_map,
                             error) &&
        read_sources(&load, choice, &scratch, error) && add_preludes(chat, error) &&
        jinja_run(&chat->parse, compile, &load, error) && find_traits(chat, tokenizer, error);
    arena_free(&scratch);
    if (ok) return chat;
    // ERROR_NOT_FOUND says that the model has no template, which a caller may put up with.
    if (choice.path && error->kind == ERROR_NOT_FOUND) error->kind = ERROR_INVALID;
    chat_template_free(chat);
    return NULL;
}

void chat_template_free(ChatTemplate *chat) {
    if (!chat) return;
    for (Variant variant = 0; variant < VARIANT_COUNT; variant++) {
        buffer_free(&chat->sources[variant]);
        buffer_free(&chat->programs[variant]);
        interner_free(&chat->tags[variant]);
    }
    arena_free(&chat->parse.arena);
    free(chat);
}

size_t chat_template_bytes(const ChatTemplate *chat) {
    return chat ? chat->parse.arena.used_bytes + 2 * chat->programs[VARIANT_DEFAULT].size : 0;
}

const ChatTraits *chat_template_traits(const ChatTemplate *chat) {
    return &chat->traits;
}

const CallFormat *chat_template_calls(const ChatTemplate *chat) {
    return chat->traits.format.calls ?: turn_generic_calls();
}

bool chat_template_has_prelude(const ChatTemplate *chat) {
    Variant variant = chat->sources[VARIANT_TOOL_USE].size ? VARIANT_TOOL_USE : VARIANT_DEFAULT;
    return chat->programs[variant].size > chat->sources[variant].size;
}

// Only a word in quotes counts: a system prompt may well speak of developers.
static bool quotes_word(Text source, Text word) {
    for (size_t at = 0; at + word.size + 1 < source.size; at++) {
        char quote = source.data[at];
        if ((quote == '\'' || quote == '"') && source.data[at + word.size + 1] == quote &&
            text_starts_with(text_slice(source, at + 1, source.size), word))
            return true;
    }
    return false;
}

Text chat_template_source(const ChatTemplate *chat) {
    return buffer_text(&chat->sources[VARIANT_DEFAULT]);
}

bool chat_template_knows_role(const ChatTemplate *chat, const char *role) {
    for (Variant variant = 0; variant < VARIANT_COUNT; variant++) {
        Text source = buffer_text(&chat->sources[variant]);
        if (source.size && !quotes_word(source, text_of(role))) return false;
    }
    return true;
}

static void adopt_known_role(Jinja *jinja, Value message) {
    if (message.kind != VALUE_DICT) return;
    Value *role = jinja_dict_find(jinja, message.dict, JINJA_LITERAL("role"));
    for (size_t i = 0; role && i < COUNT_OF(known_roles); i++) {
        Value known = jinja_string(text_of(known_roles[i]), false);
        if (jinja_equal(jinja, *role, known)) *role = known;
    }
}

// The model wrote its markers as tokens, so they are those again when its words come back.
static void mark_model_words(Jinja *jinja, Value message) {
    if (message.kind != VALUE_DICT) return;
    Value *role = jinja_dict_find(jinja, message.dict, JINJA_LITERAL("role"));
    Value *content = jinja_dict_find(jinja, message.dict, JINJA_LITERAL("content"));
    if (role && content && jinja_equal(jinja, *role, JINJA_LITERAL("assistant")))
        content->from_user = ORIGIN_MODEL;
}

static Variant variant_for(const ChatTemplate *chat, const ChatInput *input) {
    return input->tools && chat->sources[VARIANT_TOOL_USE].size ? VARIANT_TOOL_USE
                                                                : VARIANT_DEFAULT;
}

static void define_all(Jinja *jinja, Dict *variables, const Dict *more) {
    for (size_t i = 0; i < more->count; i++)
        jinja_dict_put(jinja, variables, more->keys[i], more->values[i]);
}

static void render_input(Jinja *jinja, void *context) {
    Render *render = context;
    const ChatTemplate *chat = render->chat;
    const ChatInput *input = render->input;
    Value messages = jinja_expect(jinja, jinja_from_json(jinja, input->messages, true), VALUE_LIST);
    for (size_t i = 0; i < messages.count; i++) {
        adopt_known_role(jinja, messages.items[i]);
        mark_model_words(jinja, messages.items[i]);
    }

    Dict variables = {0};
    define_all(jinja, &variables, &chat->tokens);
    define(jinja, &variables, "documents", JINJA_NONE);
    if (json_is(input->variables, JSON_OBJECT))
        define_all(jinja, &variables, jinja_from_json(jinja, input->variables, true).dict);
    define(jinja, &variables, "messages", messages);
    define(jinja, &variables, "tools", jinja_from_json(jinja, input->tools, true));
    define(jinja, &variables, "add_generation_prompt", jinja_boolean(input->add_generation_prompt));

    render->output = jinja_render(jinja, chat->trees[variant_for(chat, input)], variables);
}

bool chat_template_render(const ChatTemplate *chat, const ChatInput *input, ChatPrompt *prompt,
                          Error *error) {
    Jinja jinja = {.step_limit = input->step_limit ?: JINJA_MAX_STEPS};
    Render render = {.chat = chat, .input = input};
    bool ok = jinja_run(&jinja, render_input, &render, error);
    if (ok) {
        buffer_append_text(&prompt->text, render.output.text);
        uint8_t *from_user = buffer_extend(&prompt->from_user, render.output.text.size);
        if (from_user) {
            jinja_copy_origins(render.output, from_user);
            tags_mark_quoted(&chat->tags[variant_for(chat, input)], render.output.text, from_user);
            for (size_t i = 0; i < chat->traits.marker_count; i++)
                tags_mark_marker(chat->traits.markers[i], render.output.text, from_user);
        }
        ok = (from_user && !prompt->text.failed) || error_memory(error);
    }
    arena_free(&jinja.arena);
    return ok;
}
