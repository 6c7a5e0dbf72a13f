#include "server/slot.h"

#include <malloc.h>
#include <stdio.h>

#include "base/common.h"
#include "base/log.h"
#include "server/hub.h"

// The alias, or the repository, or the last part of the path.
static Text slot_choose_name(const Settings *settings) {
    if (settings->alias) return text_of(settings->alias);
    if (settings->hf_repo) return text_of(settings->hf_repo);
    Text path = text_of(settings->model);
    while (text_ends_with(path, TEXT("/"))) path.size--;
    const char *slash = memrchr(path.data, '/', path.size);
    return slash ? text_slice(path, (size_t)(slash + 1 - path.data), path.size) : path;
}

// A model without a usable template of its own still serves completions.
static bool slot_load_template(Slot *slot, const Checkpoint *checkpoint, Error *error) {
    const Tokenizer *tokenizer = slot->tokenizer;
    const char *path = slot->settings->chat_template_file;
    Text bos = tokenizer_piece(tokenizer, tokenizer_bos(tokenizer));
    Text eos = tokenizer_piece(tokenizer, tokenizer_eos(tokenizer));
    slot->chat = chat_template_load(checkpoint, path, bos, eos, path ? error : &slot->chat_error);
    return slot->chat || !path;
}

static bool slot_open(Slot *slot, const char *path, Error *error) {
    double start_seconds = clock_seconds();
    EngineOptions options = settings_engine_options(slot->settings);
    Checkpoint *checkpoint = checkpoint_open(path, error);
    if (checkpoint && defaults_load(&slot->defaults, checkpoint, slot->settings, error))
        slot->tokenizer = tokenizer_load(checkpoint, error);
    if (slot->tokenizer && slot_load_template(slot, checkpoint, error))
        slot->engine = engine_open(checkpoint, slot->tokenizer, slot->workers, &options, error);
    checkpoint_close(checkpoint);
    malloc_trim(0); // the parsed metadata was tens of megabytes, which malloc would keep
    slot->load_seconds = clock_seconds() - start_seconds;
    return slot->engine != NULL;
}

static void slot_run_loader(void *context) {
    Slot *slot = context;
    const Settings *settings = slot->settings;
    Buffer fetched = {0};
    if (settings->model) {
        slot_open(slot, settings->model, &slot->error);
    } else if (hub_fetch(settings->hf_repo, false, &fetched, &slot->error)) {
        slot_open(slot, fetched.data, &slot->error);
    }
    buffer_free(&fetched);
    uv_async_send(&slot->loaded);
}

static void slot_on_loaded(uv_async_t *loaded) {
    Slot *slot = loaded->data;
    uv_thread_join(&slot->loader);
    uv_close((uv_handle_t *)loaded, NULL);
    slot->state = slot->engine ? SLOT_READY : SLOT_FAILED;
    if (slot->engine && !slot->chat)
        log_warning("only completions are served, not chat: %s", slot->chat_error.message);
    slot->on_loaded(slot);
}

bool slot_load(Slot *slot, uv_loop_t *loop, Error *error) {
    Text name = slot_choose_name(slot->settings);
    snprintf(slot->name, sizeof slot->name, "%.*s", (int)name.size, name.data);
    slot->created = time(NULL);
    slot->loaded.data = slot;
    int status = uv_async_init(loop, &slot->loaded, slot_on_loaded);
    if (!status) {
        status = uv_thread_create(&slot->loader, slot_run_loader, slot);
        if (status) uv_close((uv_handle_t *)&slot->loaded, NULL);
    }
    if (status)
        return error_set(error, ERROR_SYSTEM, "cannot start a load: %s", uv_strerror(status));
    slot->state = SLOT_LOADING;
    return true;
}

Prompter slot_prompter(const Slot *slot) {
    return (Prompter){slot->tokenizer, slot->chat, slot->chat_error.message};
}

void slot_close(Slot *slot) {
    if (slot->engine) engine_close(slot->engine);
    if (slot->chat) chat_template_free(slot->chat);
    if (slot->tokenizer) tokenizer_free(slot->tokenizer);
    defaults_free(&slot->defaults);
    slot->engine = NULL;
    slot->chat = NULL;
    slot->tokenizer = NULL;
    slot->state = SLOT_EMPTY;
}
