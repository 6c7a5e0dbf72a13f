#include "engine/model/config/adapter_settings.h"

#include "base/common.h"

static bool refuse_setting(const char *key, Error *error) {
    return error_set(error, ERROR_UNSUPPORTED, "its %s is not supported", key);
}

static bool is_set(const Json *json) {
    return json && (json->boolean || json->count || json->text.size);
}

// Other ways to start an adapter change the model's own weights too.
static bool leaves_model_alone(Text start) {
    static const char *const HARMLESS[] = {"", "gaussian", "eva", "orthogonal"};
    for (size_t i = 0; i < COUNT_OF(HARMLESS); i++) {
        if (text_equal_in_any_case(start, text_of(HARMLESS[i]))) return true;
    }
    return false;
}

bool adapter_settings_read_folder(AdapterSettings *settings, const Json *config, Error *error) {
    static const char *const REFUSED[] = {"use_dora", "use_qalora", "alpha_pattern",
                                          "layer_replication", "alora_invocation_tokens"};
    if (!text_equal_in_any_case(json_text(json_get(config, "peft_type")), TEXT("LORA")))
        return refuse_setting("peft_type", error);
    for (size_t i = 0; i < COUNT_OF(REFUSED); i++) {
        if (is_set(json_get(config, REFUSED[i]))) return refuse_setting(REFUSED[i], error);
    }
    if (!leaves_model_alone(json_text(json_get(config, "init_lora_weights"))))
        return refuse_setting("init_lora_weights", error);
    const Json *alpha = json_get(config, "lora_alpha");
    settings->alpha = alpha ? alpha->number : 0;
    settings->takes_root = json_true(json_get(config, "use_rslora"));
    return settings->alpha > 0 ||
           error_set(error, ERROR_INVALID, "its lora_alpha is not a positive number");
}

bool adapter_settings_read_gguf(AdapterSettings *settings, const Json *metadata, Error *error) {
    const char *invocation = "adapter.alora.invocation_tokens";
    const Json *alpha = json_get(metadata, "adapter.lora.alpha");
    settings->alpha = alpha ? alpha->number : 0;
    if (is_set(json_get(metadata, invocation))) return refuse_setting(invocation, error);
    return text_is(json_text(json_get(metadata, "adapter.type")), "lora") ||
           refuse_setting("adapter.type", error);
}
