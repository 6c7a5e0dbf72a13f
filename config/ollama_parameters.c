#include "config/ollama_parameters.h"

#include <math.h>

// Those that differ from the neutral values.
static const double DEFAULTS[SAMPLING_FIELD_COUNT] = {
    [SAMPLING_TEMPERATURE] = 0.8,
    [SAMPLING_TOP_K] = 40,
    [SAMPLING_TOP_P] = 0.9,
    [SAMPLING_REPEAT_WINDOW] = 64,
};

typedef struct {
    const Json *object;
    const char *faulty_name;
} Parameters;

static double parameters_get(Parameters *parameters, const char *name, double minimum,
                             double maximum, double fallback) {
    const Json *value = json_get(parameters->object, name);
    if (json_is(value, JSON_NUMBER) && value->number >= minimum && value->number <= maximum)
        return value->number;
    if (value) parameters->faulty_name = name;
    return fallback;
}

const char *ollama_parameters_apply(const Json *object, Settings *settings) {
    Parameters parameters = {object};
    for (int i = 0; i < SAMPLING_FIELD_COUNT; i++) {
        const SamplingField *field = &SAMPLING_FIELDS[i];
        if (isnan(settings->sampling[i]))
            settings->sampling[i] = parameters_get(&parameters, field->name, field->minimum,
                                                   field->maximum, DEFAULTS[i] ?: field->neutral);
    }
    if (isnan(settings->seed))
        settings->seed = parameters_get(&parameters, "seed", -1, 0x1p53, NAN);
    if (isnan(settings->max_tokens))
        settings->max_tokens = parameters_get(&parameters, "num_predict", -2, INT_MAX, NAN);
    if (!settings->context_size)
        settings->context_size = (int)parameters_get(&parameters, "num_ctx", 0, INT_MAX, 0);
    return parameters.faulty_name;
}
