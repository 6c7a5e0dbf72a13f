// RoPE as a GGUF file states it.
#include <math.h>

#include "engine/model/config/rotation.h"

// Where there are two names, llama.cpp writes the first and Ollama has written the second.
#define BASE "rope.freq_base|rope.global.freq_base"
#define WINDOWED_BASE "rope.freq_base_swa|rope.local.freq_base"
#define FACTOR "rope.scaling.factor|rope.scale_linear"
#define ALL_WEIGHT "rope.scaling.yarn_log_multiplier|rope.scaling.mscale_all_dim"

// The keys that only some types of scaling read, and those that do not matter for text.
static const char OTHER_KEYS[] =
    ALL_WEIGHT "|" WINDOWED_BASE
               "|rope.scaling.yarn_attn_factor|rope.scaling.yarn_truncate|rope.scaling.mscale|"
               "rope.scaling.finetuned|rope.dimension_sections|rope.section_order";

// Llama 3's scaling and LongRoPE's are tensors with a divisor for each frequency.
static void divide_by_tensor(const Reader *reader, const Checkpoint *checkpoint, const char *name,
                             float *frequencies, int count) {
    const Tensor *tensor = checkpoint_find(checkpoint, name);
    if (!tensor || !reader_ok(reader)) return;
    float divisors[MAX_HEAD_SIZE / 2];
    if (tensor->unsupported_type || tensor->format != FORMAT_F32 || tensor->row_count != 1 ||
        tensor->width != (size_t)count) {
        error_set(reader->error, ERROR_INVALID, "the tensor %s is not %d floats", name, count);
    } else if (checkpoint_read(checkpoint, tensor, 0, 1, divisors, reader->error)) {
        for (int i = 0; i < count; i++) frequencies[i] /= divisors[i];
    }
}

// The converter writes both attn_factor and attention_factor as yarn_attn_factor. Files that have
// the second mostly spell the usual magnitude out, so any other number is taken for the first.
//
// Files of a family that scales its scores have a tenth of mscale_all_dim. They leave mscale out,
// which published models set to the same.
static void read_yarn_magnitude(const Reader *reader, double factor, bool scales_scores,
                                Rotation *rotation) {
    double all = reader_unless_zero(reader, ALL_WEIGHT, 0);
    if (scales_scores && reader_get(reader, "rope.scaling.yarn_log_multiplier")) all *= 10;
    double own = reader_unless_zero(reader, "rope.scaling.mscale", scales_scores && all ? all : 1);
    double usual = yarn_magnitude(factor, own, all);
    double stated = reader_positive(reader, "rope.scaling.yarn_attn_factor", 1);
    rotation->magnitude = (float)(fabs(stated - usual) < 1e-3 ? stated : stated * usual);
    if (scales_scores) rotation->score_factor = yarn_score_factor(factor, all);
}

static Stretch read_stretch(const Reader *reader, const ModelConfig *config, const Rope *usual) {
    Text type = json_text(reader_get(reader, "rope.scaling.type"));
    if (!type.size && usual->assumes_yarn && reader_get(reader, FACTOR)) type = TEXT("yarn");
    bool is_linear = !type.size || text_is(type, "linear"), is_yarn = text_is(type, "yarn");
    if (!is_linear && !is_yarn && !text_is_listed(type, "none|default|longrope", '|'))
        reader_refuse(reader, "RoPE scaling", type);
    return (Stretch){
        is_linear ? STRETCH_LINEAR
        : is_yarn ? STRETCH_YARN
                  : STRETCH_NONE,
        reader_positive(reader, BASE, usual->base),
        reader_unless_zero(reader, FACTOR, 1),
        reader_unless_zero(reader, "rope.scaling.original_context_length", config->context_size),
        reader_unless_zero(reader, "rope.scaling.yarn_beta_fast", USUAL_FAST_TURNS),
        reader_unless_zero(reader, "rope.scaling.yarn_beta_slow", 1)};
}

static void read_windowed(const Reader *reader, ModelConfig *config, const Rope *usual, double base,
                          int width) {
    const LayerConfig *layer = first_attention(config, true);
    int size = layer->head_size;
    int own_width = reader_size(reader, "rope.dimension_count_swa", MIN(width, size), size);
    if (usual->windows_rotate_apart) {
        base =
            reader_positive(reader, WINDOWED_BASE, usual->windows_share_base ? base : USUAL_BASE);
        rotation_fill(&config->windowed_rotation, own_width, base, 1);
    } else if (layer->window && reader_positive(reader, WINDOWED_BASE, base) != base) {
        reader_refuse(reader, "setting", TEXT("rope.freq_base_swa"));
    } else if (layer->window && own_width != width) {
        reader_refuse(reader, "setting", TEXT("rope.dimension_count_swa"));
    }
}

void rotation_read_gguf(const Reader *reader, ModelConfig *config, const Rope *usual) {
    const Checkpoint *checkpoint = config->checkpoint;
    Rotation *rotation = &config->rotation;
    reader_get(reader, OTHER_KEYS); // so that they count as read
    Stretch stated = read_stretch(reader, config, usual), stretch = stated;
    stretch_override(config, &stretch);
    int size = first_attention(config, false)->head_size;
    int width = reader_size(reader, "rope.dimension_count", size, size);
    rotation_fill(rotation, width, stretch.base, stretch_slowdown(&stretch));
    if (stretch.kind == STRETCH_YARN) {
        rotation_scale_as_yarn(stretch, reader_flag(reader, "rope.scaling.yarn_truncate", true),
                               rotation);
        read_yarn_magnitude(reader, stretch.factor, usual->scales_scores, rotation);
    }
    // Ollama's OLMo 3 spells YaRN's own magnitude out under this key.
    float more = (float)reader_positive(reader, "rope.scaling.attn_factor", 0);
    if (more && fabsf(more - rotation->magnitude) >= 1e-3f)
        rotation->magnitude = (rotation->magnitude ?: 1) * more;
    int count = rotation->count;
    divide_by_tensor(reader, checkpoint, "rope_freqs.weight", rotation->frequencies, count);
    const char *long_name = "rope_factors_long.weight";
    if (checkpoint_find(checkpoint, long_name) &&
        rotation_start_long_table(rotation, stretch.original_context, config->asked_context_size))
        divide_by_tensor(reader, checkpoint, long_name, rotation->long_frequencies, count);
    divide_by_tensor(reader, checkpoint, "rope_factors_short.weight", rotation->frequencies, count);
    read_windowed(reader, config, usual, stated.base, width);
}
