// Translates any bytes as a Go template. The result must stay within a fixed multiple of its
// source.
#include <stdlib.h>

#include "engine/text/go_template.h"

enum { FRAME_BYTES = 4096, GROWTH = 64 };

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Buffer jinja = {0};
    Error error;
    if (go_template_to_jinja((Text){(const char *)data, size}, &jinja, &error) &&
        jinja.size > FRAME_BYTES + GROWTH * size)
        abort();
    buffer_free(&jinja);
    return 0;
}
