// Decides which source a name is fetched from.
#include "server/hub/hub.h"

#include <stdio.h>

#include "base/log.h"
#include "config/hub_variables.h"
#include "server/hub/hugging_face.h"
#include "server/hub/registry.h"
#include "server/hub/repository.h"

// Its host and port.
static Text endpoint_host(const char *endpoint) {
    const char *scheme_end = strstr(endpoint, "://");
    Text rest = text_of(scheme_end ? scheme_end + strlen("://") : endpoint);
    return text_take_until(&rest, '/');
}

bool hub_narrow_sources(const Settings *settings, ModelReference *reference, Error *error) {
    const char *hub = hub_variable("HF_ENDPOINT", HUB_DEFAULT_ENDPOINT);
    Text host = text_of(reference->host);
    if (!host.size) {
        // Whoever has a mirror of the hub alone does not expect its names to go anywhere else.
        if (reference->fits_hub && !settings->ollama_registry &&
            !text_equal(endpoint_host(hub), endpoint_host(HUB_DEFAULT_ENDPOINT)))
            reference->fits_ollama = false;
        return true;
    }
    reference->fits_hub &= text_equal_in_any_case(host, endpoint_host(hub));
    reference->fits_ollama &=
        text_equal_in_any_case(host, endpoint_host(registry_endpoint(settings)));
    return reference->fits_hub || reference->fits_ollama ||
           error_set(error, ERROR_INVALID,
                     "%s is not a configured hub: models come only from the hosts of HF_ENDPOINT "
                     "and --ollama-registry",
                     reference->host);
}

bool hub_read_reference(const Settings *settings, const char *name, ModelReference *reference,
                        Error *error) {
    return model_reference_parse(text_of(name), reference, error) &&
           hub_narrow_sources(settings, reference, error);
}

static bool hub_try_both(HubFetch *fetch, const ModelReference *reference, HubModel *model,
                         Error *error) {
    __auto_type first = fetch->prefers_ollama ? registry_fetch : hugging_face_fetch;
    __auto_type second = fetch->prefers_ollama ? hugging_face_fetch : registry_fetch;
    if (first(fetch, reference, model, error)) return true;
    if (!fetch->is_unknown) return false;
    const char *other = fetch->prefers_ollama ? "the Hugging Face hub" : "Ollama's registry";
    log_info("%s; trying %s", error->message, other);
    Error earlier = *error;
    if (second(fetch, reference, model, error)) return true;
    Error later = *error;
    return error_set(error, later.kind, "%s; from %s: %s", earlier.message, other, later.message);
}

static bool hub_add_model(HubFetch *fetch, HubModel *model, Error *error) {
    const Settings *settings = fetch->settings;
    ModelReference reference;
    if (!model_reference_parse(text_of(settings->hf_repo), &reference, error)) return false;
    // Ollama's store may hold models from any host, and from the hub.
    bool is_stored = registry_has_copy(settings, &reference);
    bool is_cached = reference.fits_hub && hugging_face_knows(settings, &reference);
    bool is_allowed = hub_narrow_sources(settings, &reference, error);
    if (is_stored && fetch->access != HUB_PULL && !is_cached) {
        // If such a copy is damaged, the registry's model of that name is another one.
        HubFetch of_copy = *fetch;
        if (!reference.fits_ollama) of_copy.access = HUB_CACHE_ONLY;
        return registry_fetch(&of_copy, &reference, model, error);
    }
    if (!is_allowed) return false;
    if (!reference.fits_hub ||
        (reference.fits_ollama && is_stored && (fetch->prefers_ollama || !is_cached)))
        return registry_fetch(fetch, &reference, model, error);
    if (!reference.fits_ollama || is_cached)
        return hugging_face_fetch(fetch, &reference, model, error);
    return hub_try_both(fetch, &reference, model, error);
}

static bool hub_add_drafter(const HubFetch *fetch, HubModel *model, Error *error) {
    const char *name = fetch->settings->draft.hf_repo;
    ModelReference reference;
    return hub_read_reference(fetch->settings, name, &reference, error) &&
           (reference.fits_hub ||
            error_set(error, ERROR_INVALID,
                      "the drafter \"%s\" is not of the form OWNER/REPO[@REVISION][:QUANT]",
                      name)) &&
           hugging_face_fetch_drafter(fetch, &reference, model, error);
}

bool hub_run(HubFetch fetch, HubModel *model, Error *error) {
    const Settings *settings = fetch.settings;
    return (!settings->hf_repo || hub_add_model(&fetch, model, error)) &&
           (!fetch.takes_companions || !settings->draft.hf_repo || !settings_speculate(settings) ||
            hub_add_drafter(&fetch, model, error)) &&
           ((!model->path.failed && !model->projector.failed && !model->drafter.failed) ||
            error_memory(error));
}

bool hub_fetch_model(const Settings *settings, HubAccess access, Meter *meter, HubModel *model,
                     Error *error) {
    return hub_run((HubFetch){settings, access, {meter}, .takes_companions = true}, model, error);
}

bool hub_fetch(const Settings *settings, Buffer *path, Error *error) {
    HubModel model = {0};
    bool ok = hub_run((HubFetch){settings, HUB_AS_NEEDED}, &model, error);
    if (ok) buffer_append_text(path, buffer_text(&model.path));
    hub_model_free(&model);
    return ok && (!path->failed || error_memory(error));
}

void hub_model_free(HubModel *model) {
    buffer_free(&model->path);
    buffer_free(&model->projector);
    buffer_free(&model->drafter);
}
