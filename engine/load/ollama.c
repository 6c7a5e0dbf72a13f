#include "engine/load/ollama.h"

static void apply_variant(HeaderEdit *edit, const OllamaVariant *variant) {
    if (variant->standard_architecture) {
        edit->loader->stored_architecture = edit->architecture;
        header_rename_architecture(edit, variant->standard_architecture);
    }
    for (const KeyRename *key = variant->keys; key && key->from; key++)
        header_rename_keys(edit, key->from, key->to);
    for (const TensorRename *name = variant->tensors; name && name->from; name++)
        header_rename_tensors(edit, name->start, name->from, name->to);
    if (variant->pre_tokenizer)
        header_set_string(edit, "tokenizer.ggml.pre", variant->pre_tokenizer);
    if (variant->projector_type)
        header_set_string(edit, "clip.projector_type", variant->projector_type);
    if (variant->mend) variant->mend(edit);
}

static void apply_table(HeaderEdit *edit, const OllamaVariant *table) {
    for (const OllamaVariant *variant = table; variant->architectures; variant++) {
        if (text_is_listed(edit->architecture, variant->architectures, '|') &&
            (!variant->sign || header_find_tensor(edit, variant->sign)))
            apply_variant(edit, variant);
    }
}

Text ollama_standard_architecture(Text name) {
    for (const OllamaVariant *variant = OLLAMA_MODELS; variant->architectures; variant++) {
        if (variant->standard_architecture && !variant->sign &&
            text_is_listed(name, variant->architectures, '|'))
            return text_of(variant->standard_architecture);
    }
    return name;
}

bool ollama_translate(Loader *loader, Error *error) {
    if (loader->checkpoint.kind != CHECKPOINT_GGUF || loader->is_adapter) return true;
    HeaderEdit edit = header_edit_start(loader);
    apply_table(&edit, OLLAMA_MODELS);
    apply_table(&edit, OLLAMA_TOWERS);
    return header_edit_finish(&edit, error);
}
