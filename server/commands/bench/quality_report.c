// The two forms in which a study of quality is printed.
#include "server/commands/bench/quality.h"

static double perplexity_change(const Quality *quality, const QualityRow *row) {
    return row->score.perplexity / quality->rows[0].score.perplexity - 1;
}

void quality_report_text(const Quality *quality, Buffer *out) {
    buffer_printf(out, "%d tokens scored, in windows of %d\n\n", quality->rows[0].score.token_count,
                  quality->window_size);
    buffer_printf(out, "KV type     bits  perplexity   change  KL divergence  same top token\n");
    for (const QualityRow *row = quality->rows; row < quality->rows + quality->row_count; row++) {
        buffer_printf(out, "%-9s %6.2f %11.4f %+7.2f%% %14.6f %14.2f%%\n", row->name, row->bits,
                      row->score.perplexity, 100 * perplexity_change(quality, row),
                      row->score.divergence, 100 * row->score.agreement);
    }
    buffer_printf(out, "\nKL divergence with all else in f16, on %d tokens\n",
                  quality->probed_count);
    buffer_printf(out, "layer  keys           values\n");
    for (int i = 0; i < quality->layer_count; i++) {
        buffer_printf(out, "%5d", i);
        for (int side = 0; side < SIDE_COUNT; side++) {
            buffer_printf(out, "  %-3s %9.6f",
                          CACHE_TYPE_NAMES[*layer_side(&quality->layers[i], side)],
                          quality->sensitivities[i][side]);
        }
        buffer_printf(out, "\n");
    }
    buffer_printf(out, "\nsuggested: %s\n",
                  quality->suggestion.size ? quality->suggestion.data
                                           : "no change, as no layer stands out");
}

void quality_report_json(const Quality *quality, Buffer *out) {
    cJSON *root = cJSON_CreateObject();
    cJSON_AddNumberToObject(root, "scored_tokens", quality->rows[0].score.token_count);
    cJSON_AddNumberToObject(root, "window_tokens", quality->window_size);
    cJSON *types = cJSON_AddObjectToObject(root, "types");
    for (const QualityRow *row = quality->rows; row < quality->rows + quality->row_count; row++) {
        cJSON *type = cJSON_AddObjectToObject(types, row->name);
        cJSON_AddNumberToObject(type, "bits", row->bits);
        cJSON_AddNumberToObject(type, "perplexity", row->score.perplexity);
        cJSON_AddNumberToObject(type, "perplexity_change", perplexity_change(quality, row));
        cJSON_AddNumberToObject(type, "kl_divergence", row->score.divergence);
        cJSON_AddNumberToObject(type, "top1_agreement", row->score.agreement);
    }
    cJSON_AddNumberToObject(root, "probed_tokens", quality->probed_count);
    cJSON *layers = cJSON_AddArrayToObject(root, "layers");
    for (int i = 0; layers && i < quality->layer_count; i++) {
        cJSON *layer = cJSON_CreateObject();
        cJSON_AddItemToArray(layers, layer);
        for (int side = 0; side < SIDE_COUNT; side++) {
            cJSON *object = cJSON_AddObjectToObject(layer, side == SIDE_KEYS ? "keys" : "values");
            cJSON_AddStringToObject(object, "type",
                                    CACHE_TYPE_NAMES[*layer_side(&quality->layers[i], side)]);
            cJSON_AddNumberToObject(object, "kl_divergence", quality->sensitivities[i][side]);
        }
    }
    if (quality->suggestion.size)
        cJSON_AddStringToObject(root, "suggestion", quality->suggestion.data);
    json_print(root, out);
    buffer_printf(out, "\n");
}
