#include "server/slots/ollama_template.h"

#include <stdlib.h>

#include "base/log.h"
#include "engine/text/go_template.h"
#include "engine/text/renderer_templates.h"

// Ollama's placeholder, which passes a prompt on as it is.
static bool is_placeholder(Text go_template) {
    return text_is_listed(text_trim(go_template), "{{ .Prompt }}|{{.Prompt}}", '|');
}

static bool has_word(Text text, const char *word) {
    return memmem(text.data, text.size, word, strlen(word));
}

// One name stands for both of Gemma 4's formats. The small models have up to "8.0B" parameters.
static const char *find_built_in(Text renderer, const Json *config) {
    Text size = json_text(json_get(config, "model_type"));
    bool is_large = text_ends_with(size, TEXT("B")) && strtod(size.data, NULL) >= 10;
    return renderer_template_find(is_large && text_is(renderer, "gemma4") ? TEXT("gemma4-large")
                                                                          : renderer);
}

// The manifest's comes first, as in Ollama. But tools and thinking are best shown by the template
// that the model was trained with: the Go ones of Ollama's library lose calls or tools. So that one
// wins, unless somebody has plainly replaced the manifest's on purpose.
bool ollama_template_choose(const CatalogEntry *entry, const Checkpoint *checkpoint, Buffer *jinja,
                            Error *error) {
    Text go = entry->go_template, renderer = json_text(json_get(entry->config, "renderer"));
    Text own = json_text(json_get(checkpoint->metadata, "tokenizer.chat_template"));
    bool is_bare = !go.size || is_placeholder(go);
    if (own.size && (is_bare || renderer.size)) return true;
    if (!entry->replaces_template && (has_word(own, "tools") || has_word(own, "think"))) {
        log_info("%s uses the chat template of its GGUF file, and not its TEMPLATE", entry->name);
        return true;
    }
    const char *built_in = find_built_in(renderer, entry->config);
    if (built_in) {
        buffer_append_text(jinja, text_of(built_in));
        return !jinja->failed || error_memory(error);
    }
    if (is_bare && renderer.size)
        return error_set(error, ERROR_UNSUPPORTED,
                         "%s has no template, since Ollama has its format \"%.*s\" built in; give "
                         "one with --chat-template-file",
                         entry->name, TEXT_ARGS(renderer));
    if (!go.size || go_template_to_jinja(go, jinja, error)) return true;
    buffer_free(jinja);
    error_prefix(error, "the Go template of %s", entry->name);
    if (own.size) log_warning("%s; the file's own is used", error->message);
    return own.size;
}
