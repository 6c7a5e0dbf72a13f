#include "engine/model/config/config.h"

#include <stdlib.h>

#include "engine/model/config/file_kinds.h"
#include "engine/model/config/unread_keys.h"

// A lookup goes through all keys, and each layer has several. Real files have a few dozen keys.
enum { MAX_KEYS = 4096 };

const Json *config_text_part(const Checkpoint *checkpoint) {
    const Json *whole = checkpoint->metadata;
    const Json *part = json_get(whole, "text_config") ?: json_get(whole, "llm_config");
    part = part ?: json_get(whole, "transformer_layer_config"); // of an EAGLE-3 head
    return json_is(part, JSON_OBJECT) && part->count ? part : whole;
}

static void refuse_variants(const Reader *reader, bool is_causal) {
    if (!reader_flag(reader, "scale_attn_weights", true))
        reader_refuse(reader, "scale_attn_weights", TEXT("false"));
    // It may also be "vision", which leaves text alone.
    const Json *both_ways = reader_get(reader, "use_bidirectional_attention");
    if (is_causal && (json_true(both_ways) || text_is(json_text(both_ways), "all")))
        reader_refuse(reader, "setting", TEXT("use_bidirectional_attention"));
}

static void check_direction(const Reader *reader, bool is_causal) {
    const Json *stated = reader_get(reader, "attention.causal");
    if (json_is(stated, JSON_BOOL) && stated->boolean != is_causal)
        reader_refuse(reader, reader_name(reader, "attention.causal").data,
                      is_causal ? TEXT("false") : TEXT("true"));
}

static void read_sizes(const Reader *reader, ModelConfig *config) {
    const Json *list = reader_get(reader, "layer_list"); // some folders do not count their layers
    int listed_count = list ? (int)MIN(list->count, MAX_DIMENSION) : READER_REQUIRED;
    config->layer_count = reader_size(reader, "block_count", listed_count, MAX_LAYERS);
    // These only guess further tokens.
    config->layer_count -= reader_count(reader, "nextn_predict_layers", 0, config->layer_count - 1);
    config->width = reader_size(reader, "embedding_length", READER_REQUIRED, MAX_DIMENSION);
    config->context_size = reader_size(reader, "context_length", READER_REQUIRED, MAX_DIMENSION);
    for (int i = 0; i < config->layer_count; i++) {
        Reader own = reader_at(reader, i);
        config->layers[i].kv_layer = i;
        // Ollama writes 0 for a mixture without dense layers.
        config->layers[i].hidden_width = reader_count(&own, "feed_forward_length", 0, MAX_DIMENSION)
                                             ?: MIN(4 * config->width, MAX_DIMENSION);
    }
}

// Dual chunk attention, as in Qwen2.5-1M, is plain attention within its first chunk. So the context
// ends there.
static void keep_to_first_chunk(const Reader *reader, int asked_size, ModelConfig *config) {
    const char *key = "dual_chunk_attention_config";
    Reader chunks = reader_enter(reader, key);
    if (!chunks.object || !chunks.object->count) return;
    int size = reader_size(&chunks, "chunk_size", READER_REQUIRED, MAX_DIMENSION);
    size -= reader_count(&chunks, "local_size", 0, size - 1);
    size = MIN(size, reader_size(&chunks, "original_max_position_embeddings", size, MAX_DIMENSION));
    config->context_size = MIN(config->context_size, size);
    if (asked_size > size)
        READER_FAIL(reader, ERROR_UNSUPPORTED,
                    "the model's setting \"%s\" is not supported past a context of %d tokens", key,
                    size);
}

static void check_heads(const Reader *reader, const ModelConfig *config) {
    FOR_EACH_LAYER (layer, config) {
        if (reader_ok(reader) && layer->mixer == MIXER_ATTENTION &&
            layer->head_count % layer->kv_head_count)
            error_set(reader->error, ERROR_INVALID,
                      "the model's %d heads cannot share its %d KV heads", layer->head_count,
                      layer->kv_head_count);
    }
}

bool config_read(ModelConfig *config, const Architecture *architecture,
                 const Checkpoint *checkpoint, const ConfigOptions *options, Error *error) {
    const FileKind *kind = file_kind(checkpoint);
    *config = (ModelConfig){architecture, checkpoint, file_convention(checkpoint, architecture)};
    Reader whole = {checkpoint->metadata, error, kind->prefixes_keys ? architecture->name : NULL};
    Reader reader = {config_text_part(checkpoint), error, whole.prefix, config->convention};
    reader.is_part = reader.object != whole.object;
    if (MAX(whole.object->count, reader.object->count) > MAX_KEYS)
        return error_set(error, ERROR_UNSUPPORTED, "the model has more than %d settings", MAX_KEYS);
    reader.was_read = calloc(reader.object->count + 1, sizeof *reader.was_read);
    if (!reader.was_read) return error_memory(error);
    error->kind = ERROR_NONE;

    bool is_causal = !architecture_is_encoder(architecture);
    refuse_variants(&whole, is_causal);
    refuse_variants(&reader, is_causal);
    check_direction(&reader, is_causal);
    read_sizes(&reader, config);
    keep_to_first_chunk(&reader, options->context_size, config);
    config->asked_context_size = options->context_size ?: config->context_size;
    config->asked_stretch = options->stretch;
    config->norm_epsilon = (float)reader_positive(&reader, "norm_epsilon", READER_REQUIRED);
    kind->read_tying(&whole, &reader, config);
    if (reader_ok(&reader)) architecture->read(&reader, config);
    check_heads(&reader, config);
    refuse_unread_keys(&reader, config);
    if (reader.is_part) refuse_unread_outer_keys(&whole, &reader);
    free(reader.was_read);
    return reader_ok(&whole);
}
