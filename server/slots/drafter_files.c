#include "server/slots/drafter_files.h"

static bool name_is_lacking(const Json *name) {
    const char *text = json_text(name).data ?: "";
    return strcasestr(text, "dflash") || strcasestr(text, "dspark");
}

bool drafter_is_lacking(const Checkpoint *drafter) {
    const Json *classes = json_get(drafter->metadata, "architectures");
    return name_is_lacking(json_get(drafter->metadata, "general.architecture")) ||
           (json_is(classes, JSON_ARRAY) && classes->count && name_is_lacking(classes->items));
}

bool drafter_is_part_of(const Checkpoint *drafter, const Checkpoint *model) {
    bool is_part = drafter->kind == CHECKPOINT_FOLDER && model->kind == CHECKPOINT_FOLDER;
    for (size_t i = 0; is_part && i < drafter->tensor_count; i++)
        is_part = checkpoint_find(model, drafter->tensors[i].name.data);
    return is_part;
}

// Padding stands for nothing. The models of one family also give their spare control tokens
// different names, and a guess at one of those can only miss.
static bool tokens_match(const Tokenizer *first, const Tokenizer *second, int32_t id) {
    Text piece = tokenizer_piece(first, id), other = tokenizer_piece(second, id);
    return text_equal(piece, other) || !piece.size || !other.size ||
           (tokenizer_is_added(first, id) && tokenizer_is_added(second, id));
}

bool drafter_check_tokens(const Checkpoint *drafter, const Tokenizer *tokenizer, Error *error) {
    Tokenizer *own = tokenizer_load(drafter, error);
    if (!own) return false;
    int32_t id = 0, count = MIN(tokenizer_size(own), tokenizer_size(tokenizer));
    while (id < count && tokens_match(own, tokenizer, id)) id++;
    if (id < count)
        error_set(error, ERROR_INVALID,
                  "the draft model %s has another tokenizer: its token %d is \"%.*s\", and the "
                  "model's is \"%.*s\"",
                  drafter->path, id, TEXT_ARGS(tokenizer_piece(own, id)),
                  TEXT_ARGS(tokenizer_piece(tokenizer, id)));
    tokenizer_free(own);
    return id == count;
}
