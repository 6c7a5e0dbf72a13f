// The first line is the Content-Type, and the rest is the body.
#include <stdint.h>
#include <stdlib.h>

#include "server/api/audio.h"
#include "server/api/form.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check(bool holds) {
    if (!holds) abort();
}

static void read_fields(const Form *form, Text json) {
    static const Speech speech = {
        .mel_count = 80, .language_count = 99, .tokens.first_language = 50259};
    Arena arena = {0};
    ApiError error = {0};
    Fields fields = {api_parse_body(json, &arena, &error), &error};
    check(fields.object);
    AudioQuery query = {&speech, .options.file = form->file};
    check(audio_read(&query, &fields, &arena) == !error.status);
    arena_free(&arena);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Text rest = {(const char *)data, size};
    Buffer type = {0}, json = {0};
    Form form = {0};
    ApiError error = {0};
    buffer_append_text(&type, text_take_until(&rest, '\n'));
    buffer_append_text(&form.bytes, rest);
    if (form_read_boundary(type.data, &form.boundary, &error) && form_read(&form, &json, &error)) {
        Text file = form.file, mark = text_of(form.boundary.mark);
        check(!file.size || (file.data > form.bytes.data &&
                             file.data + file.size < form.bytes.data + form.bytes.size &&
                             !memmem(file.data, file.size, mark.data, mark.size)));
        read_fields(&form, buffer_text(&json));
    } else {
        check(error.status && !json.size);
    }
    buffer_free(&type);
    buffer_free(&json);
    buffer_free(&form.bytes);
    return 0;
}
