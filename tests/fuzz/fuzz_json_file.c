// Reads the input as a model's JSON file, which may hold all that strict JSON does and a bit more.
#include <math.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/json.h"
#include "tests/support/memory_file.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

// Each number must have got its own spelling.
static void check_numbers(const Json *json) {
    for (size_t i = 0; i < json->count; i++) check_numbers(&json->items[i]);
    if (json->kind != JSON_NUMBER) return;
    double spelled = strtod(json->text.data, NULL);
    int64_t whole;
    if (isnan(spelled) ? !isnan(json->number) : spelled != json->number) abort();
    if (!isfinite(spelled) && json_integer(json, &whole)) abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    MemoryFile input = memory_file_create(data, size);
    const char *path = input.path;
    Arena arena = {0};
    Error error;
    const Json *json = json_parse_file(&arena, path, &error);
    if (json) check_numbers(json);
    if (!json && json_parse(&arena, (Text){(const char *)data, size}, &error)) abort();
    arena_free(&arena);
    close(input.descriptor);
    return 0;
}
