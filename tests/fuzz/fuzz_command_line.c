// Each line of the input is one argument.
#include <stdlib.h>

#include "config/command_line.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    enum { MAX_ARGUMENTS = 256 };
    Arena arena = {0};
    char *arguments[MAX_ARGUMENTS] = {"pagoda"};
    int count = 1;
    for (Text rest = {(const char *)data, size}; rest.size && count < MAX_ARGUMENTS;)
        arguments[count++] = arena_copy(&arena, text_take_until(&rest, '\n'));
    Settings settings;
    Error error = {0};
    if (!command_line_read(&settings, count, arguments, &error) && !(error.kind && *error.message))
        abort();
    arena_free(&settings.strings);
    arena_free(&arena);
    return 0;
}
