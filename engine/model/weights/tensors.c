#include "engine/model/weights/tensors.h"

#include <stdio.h>

Spelled tensor_spell(const Convention *convention, Text spelling, int layer, int expert) {
    char start[32] = "", number[16] = "";
    if (text_starts_with(spelling, TEXT("/")))
        spelling = text_slice(spelling, 1, spelling.size);
    else if (layer != NO_LAYER)
        snprintf(start, sizeof start, "%s%d.", convention_layer_prefix(convention), layer);
    if (memchr(spelling.data, '@', spelling.size)) snprintf(number, sizeof number, "%d", expert);
    Text before = text_take_until(&spelling, '@');
    Spelled name;
    snprintf(name.text, sizeof name.text, "%s%.*s%s%.*s", start, (int)before.size, before.data,
             number, (int)spelling.size, spelling.data);
    return name;
}

const Tensor *tensor_find(const Checkpoint *checkpoint, const Convention *convention,
                          const char *start, const Spelled *name, const char *ending) {
    // All but the first three are for the text part of a model that also takes images or sound.
    const char *prefixes[] = {convention_model_prefix(convention),
                              "",
                              "model.",
                              "language_model.model.",
                              "model.language_model.",
                              "language_model.",
                              "model.text_model.",
                              "model.language_model.model.",
                              "text_model.model.",
                              "text_model.",
                              "llm.model.",
                              "llm."};
    const Tensor *tensor = NULL;
    for (size_t i = 0; !tensor && i < COUNT_OF(prefixes); i++) {
        Text rest = text_of(prefixes[i]);
        do {
            Text prefix = text_take_until(&rest, '|');
            char whole[2 * TENSOR_NAME_BYTES];
            snprintf(whole, sizeof whole, "%s%.*s%s%s", start, (int)prefix.size, prefix.data,
                     name->text, ending);
            tensor = checkpoint_find(checkpoint, whole);
        } while (!tensor && rest.size);
    }
    return tensor;
}

bool tensor_check(const Tensor *tensor, size_t row_count, size_t width, Error *error) {
    if (tensor->unsupported_type) {
        return error_set(error, ERROR_UNSUPPORTED,
                         "the tensor %.*s has the weight format %s, which is not supported",
                         TEXT_ARGS(tensor->name), tensor->unsupported_type);
    }
    return (tensor->row_count == row_count && tensor->width == width) ||
           error_set(error, ERROR_INVALID,
                     "the tensor %.*s is %zu by %zu, where the model's sizes call for %zu by %zu",
                     TEXT_ARGS(tensor->name), tensor->row_count, tensor->width, row_count, width);
}
