#include <stdint.h>
#include <stdlib.h>

#include "config/model_reference.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check(bool holds) {
    if (!holds) abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    ModelReference first, second;
    Error error;
    if (!model_reference_parse((Text){(const char *)data, size}, &first, &error)) return 0;
    check(first.fits_hub || first.fits_ollama);
    check(!strstr(first.hub_name, "/../") && !strstr(first.ollama_name, "/."));
    if (first.fits_ollama && model_reference_parse(text_of(first.ollama_name), &second, &error))
        check(!second.fits_ollama || strcmp(first.ollama_name, second.ollama_name) == 0);
    return 0;
}
