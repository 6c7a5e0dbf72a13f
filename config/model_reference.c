#include "config/model_reference.h"

#include <stdio.h>
#include <stdlib.h>

#include "config/ollama_store.h"
#include "engine/load/whisper_cpp.h"

enum { HUB_MAX_NAME_BYTES = 96 };

static const char HUB_HOSTS[] = "huggingface.co www.huggingface.co hf.co www.hf.co";
static const char OLLAMA_HOSTS[] =
    "ollama.com www.ollama.com ollama.ai registry.ollama.ai registry.ollama.com";

// False if the text does not fit.
#define COPY(field, text)                                                                          \
    ((size_t)snprintf(field, sizeof(field), "%.*s", (int)(text).size, (text).data) < sizeof(field))

// ---- Parts ----

// Whether `text` has only letters, digits and `marks`, and at least one.
static bool is_made_of(Text text, const char *marks) {
    for (size_t i = 0; i < text.size; i++) {
        if (!isalnum((unsigned char)text.data[i]) && !strchr(marks, text.data[i])) return false;
    }
    return text.size;
}

static bool has_byte(Text text, char byte) {
    return memchr(text.data, byte, text.size);
}

// Whether `path` stays below the folder that it is joined to.
static bool is_inner_path(Text path) {
    if (text_ends_with(path, TEXT("/"))) return false;
    while (path.size) {
        Text part = text_take_until(&path, '/');
        if (!part.size || text_is(part, ".") || text_is(part, "..")) return false;
    }
    return true;
}

static bool is_hub_name(Text name) {
    return is_made_of(name, "-_.") && name.size <= HUB_MAX_NAME_BYTES && name.data[0] != '.' &&
           !memmem(name.data, name.size, "--", 2);
}

static bool is_among(Text host, const char *hosts) {
    for (Text rest = text_of(hosts); rest.size;) {
        if (text_equal_in_any_case(text_take_until(&rest, ' '), host)) return true;
    }
    return false;
}

// Undoes an address's %XX, in place. False if that gives a control character.
static bool unescape(char *text) {
    char *out = text;
    for (; *text; text++, out++) {
        *out = *text;
        if (*text != '%' || !isxdigit((unsigned char)text[1]) || !isxdigit((unsigned char)text[2]))
            continue;
        *out = (char)strtol((char[]){text[1], text[2], 0}, NULL, 16);
        if (iscntrl((unsigned char)*out)) return false;
        text += 2;
    }
    *out = 0;
    return true;
}

// ---- The hub ----

// What follows the repository in an address, such as "blob/main/FILE".
static bool hub_read_page(Text page, ModelReference *reference) {
    if (!text_is_listed(text_take_until(&page, '/'), "tree blob resolve raw commit", ' '))
        return false;
    // Of the revisions with slashes, the hub leaves only those of pull requests unescaped.
    size_t start_size = text_starts_with(page, TEXT("refs/pr/")) ? strlen("refs/pr/") : 0;
    Text path = text_slice(page, start_size, page.size);
    Text revision = text_slice(page, 0, start_size + text_take_until(&path, '/').size);
    if (!revision.size || !COPY(reference->revision, revision) ||
        !COPY(reference->selector, path) || !unescape(reference->revision) ||
        !unescape(reference->selector))
        return false;
    // Any other file, such as config.json, stands for its repository. A folder stands for a quant.
    const char *ending = strrchr(reference->selector, '.');
    if (ending && strcasecmp(ending, ".gguf") != 0 &&
        !whisper_cpp_has_usual_name(reference->selector))
        *reference->selector = 0;
    return true;
}

static bool hub_read(Text path, bool has_host, ModelReference *reference) {
    size_t size = 0;
    for (int slashes = 0; size < path.size && !strchr(":@", path.data[size]); size++) {
        if (path.data[size] == '/' && ++slashes == 2) break;
    }
    Text name = text_slice(path, 0, size), rest = text_slice(path, size, path.size), model = name;
    if (!is_hub_name(text_take_until(&model, '/')) || !is_hub_name(model) ||
        !COPY(reference->repository, name))
        return false;
    if (text_starts_with(rest, TEXT("/"))) {
        if (!has_host || !hub_read_page(text_slice(rest, 1, rest.size), reference)) return false;
    } else {
        Text revision = text_take_until(&rest, ':');
        if (revision.size == 1) return false;
        if (revision.size) revision = text_slice(revision, 1, revision.size);
        if (!COPY(reference->revision, revision) || !COPY(reference->selector, rest)) return false;
    }
    // Ollama's clients add this tag to a name that has none.
    if (strcmp(reference->selector, OLLAMA_DEFAULT_TAG) == 0) *reference->selector = 0;
    if (strcmp(reference->revision, "main") == 0) *reference->revision = 0;
    Text revision = text_of(reference->revision), selector = text_of(reference->selector);
    if ((revision.size && !is_made_of(revision, "-_.+=/")) || !is_inner_path(revision) ||
        !is_inner_path(selector))
        return false;
    snprintf(reference->hub_name, sizeof reference->hub_name, "%s%s%s%s%s", reference->repository,
             revision.size ? "@" : "", reference->revision, selector.size ? ":" : "",
             reference->selector);
    return true;
}

// ---- Ollama ----

// `host` is empty for Ollama's own. `path` is [NAMESPACE/]MODEL[:TAG], and only Ollama's own host
// has a default namespace.
static bool ollama_read(Text host, Text path, ModelReference *reference) {
    Text after_space = path;
    text_take_until(&after_space, '/');
    OllamaName name;
    if (has_byte(after_space, '/') || (host.size && !has_byte(path, '/')) ||
        !ollama_name_parse(path, &name, &(Error){0}))
        return false;
    if (!host.size && text_equal_in_any_case(name.space, TEXT(OLLAMA_DEFAULT_NAMESPACE)))
        name.space.size = 0;
    snprintf(reference->ollama_name, sizeof reference->ollama_name, "%.*s%s%.*s%s%.*s:%.*s",
             TEXT_ARGS(host), host.size ? "/" : "", TEXT_ARGS(name.space),
             name.space.size ? "/" : "", TEXT_ARGS(name.model), TEXT_ARGS(name.tag));
    return true;
}

// ---- Either ----

// Takes the scheme and the host off `*rest`, and then the query and final slashes too. The result
// is empty if there is no host.
static Text take_host(Text *rest) {
    Text path = *rest;
    bool has_scheme = text_starts_with(path, TEXT("https://")) || //
                      text_starts_with(path, TEXT("http://"));
    if (has_scheme) path = text_slice(path, path.data[4] == 's' ? 8 : 7, path.size);
    Text host = text_take_until(&path, '/'), name = path;
    name = text_take_until(&name, ':');
    name = text_take_until(&name, '@');
    bool looks_like_host = has_byte(host, '.') || has_byte(host, ':') || text_is(host, "localhost");
    if (!has_scheme && !is_among(host, HUB_HOSTS) && !is_among(host, OLLAMA_HOSTS) &&
        !(looks_like_host && has_byte(name, '/')))
        return TEXT("");
    path = text_take_until(&path, '#');
    path = text_take_until(&path, '?');
    while (text_ends_with(path, TEXT("/"))) path.size--;
    if (host.size) *rest = path;
    return host;
}

static bool reference_read(Text text, ModelReference *reference) {
    for (size_t i = 0; i < text.size; i++) {
        if (iscntrl((unsigned char)text.data[i])) return false;
    }
    Text host = take_host(&text);
    if (is_among(host, OLLAMA_HOSTS))
        return reference->fits_ollama = ollama_read(TEXT(""), text, reference);
    bool is_hub = is_among(host, HUB_HOSTS);
    if (host.size && !is_hub &&
        (!is_made_of(host, "-_.:") || !isalnum((unsigned char)*host.data) || host.size > 200 ||
         !COPY(reference->host, host)))
        return false;
    reference->fits_hub = hub_read(text, host.size, reference);
    if (!reference->fits_hub)
        *reference->repository = *reference->revision = *reference->selector = 0;
    reference->fits_ollama = ollama_read(host, text, reference) && !is_hub;
    return reference->fits_hub || reference->fits_ollama;
}

bool model_reference_parse(Text text, ModelReference *reference, Error *error) {
    *reference = (ModelReference){0};
    return (text.size && text.size < MODEL_REFERENCE_BYTES && reference_read(text, reference)) ||
           error_set(error, ERROR_INVALID,
                     "\"%.*s\" is not of the form OWNER/REPO[@REVISION][:QUANT], nor a model's "
                     "address on the hub, nor a name of Ollama's such as qwen3:8b",
                     TEXT_ARGS(text));
}
