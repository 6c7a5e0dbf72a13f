#include "server/api/ollama.h"

void ollama_write_line(cJSON *tree, Buffer *out) {
    json_print(tree, out);
    buffer_append_text(out, TEXT("\n"));
}

void ollama_write_error(const ApiError *error, Buffer *out) {
    cJSON *tree = cJSON_CreateObject();
    json_add_text(tree, "error", text_of(error->cause.message));
    ollama_write_line(tree, out);
}

const Dialect OLLAMA_CHAT = {.write_error = ollama_write_error};
