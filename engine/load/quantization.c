//     MXFP4   X_blocks [..., rows, width / 32, 16] and X_scales [..., rows, width / 32], both U8
//     FP8     X [..., rows, width] in F8_E4M3, and X_scale_inv or X_scale in floats
//
// Whatever its name, a scale is what the numbers are multiplied by.
#include "engine/load/quantization.h"

#include "base/common.h"
#include "kernels/formats/blocks.h"

enum { USUAL_FP8_BLOCK_SIDE = 128, MOST_FP8_BLOCK_SIDE = 1 << 24 };

typedef struct {
    Scaling kind;
    size_t block_height, block_width; // of FP8; 0 if the configuration names none
    bool has_only_blocks;
} Method;

// ---- The configuration ----

static bool method_refuse(const char *what, Text value, Error *error) {
    return error_set(error, ERROR_UNSUPPORTED,
                     "the model's %s \"%.*s\" is not supported; pagoda reads FP8 and MXFP4 folders",
                     what, TEXT_ARGS(value));
}

static bool method_read_block(Method *method, const Json *object, const char *key, Error *error) {
    const Json *sides = json_get(object, key);
    method->has_only_blocks &= sides != NULL;
    if (!sides) return true;
    int64_t height, width;
    if (!json_is(sides, JSON_ARRAY) || sides->count != 2 ||
        !json_integer(&sides->items[0], &height) || !json_integer(&sides->items[1], &width) ||
        MIN(height, width) < 1 || MAX(height, width) > MOST_FP8_BLOCK_SIDE) {
        return error_set(error, ERROR_INVALID,
                         "the model's %s is not two whole numbers from 1 to %d", key,
                         MOST_FP8_BLOCK_SIDE);
    }
    if (method->block_height &&
        (method->block_height != (size_t)height || method->block_width != (size_t)width))
        return error_set(error, ERROR_UNSUPPORTED, "the model has more than one %s", key);
    method->block_height = (size_t)height, method->block_width = (size_t)width;
    return true;
}

static bool method_read_compressed_tensors(Method *method, const Json *config, Error *error) {
    Text format = json_text(json_get(config, "format"));
    if (!text_is(format, "float-quantized"))
        return method_refuse("compressed-tensors format", format, error);
    const Json *transforms = json_get(config, "transform_config");
    if (transforms && transforms->count)
        return method_refuse("compressed-tensors setting", TEXT("transform_config"), error);
    const Json *groups = json_get(config, "config_groups");
    for (size_t i = 0; groups && i < groups->count; i++) {
        const Json *weights = json_get(&groups->items[i], "weights");
        const Json *symmetric = json_get(weights, "symmetric");
        if (symmetric && !json_true(symmetric))
            return method_refuse("compressed-tensors setting", TEXT("symmetric: false"), error);
        if (!method_read_block(method, weights, "block_structure", error)) return false;
    }
    return true;
}

static bool method_read(Method *method, const Json *config, Error *error) {
    Text name = json_text(json_get(config, "quant_method"));
    *method =
        (Method){text_is(name, "mxfp4") ? SCALING_MXFP4 : SCALING_FP8, .has_only_blocks = true};
    if (method->kind == SCALING_MXFP4) return true;
    if (text_is(name, "fp8") || text_is(name, "fbgemm_fp8"))
        return method_read_block(method, config, "weight_block_size", error);
    if (text_is(name, "compressed-tensors"))
        return method_read_compressed_tensors(method, config, error);
    if (name.size) return method_refuse("quantization", name, error);
    return error_set(error, ERROR_UNSUPPORTED,
                     "the model's quantization_config has no quant_method");
}

// ---- Pairs ----

static const char *tensor_type(const Tensor *tensor) {
    return tensor->unsupported_type ?: FORMATS[tensor->format].name;
}

// Sets `found` to NULL if there is none.
static bool pair_find(Loader *loader, Text stem, const char *suffix, const Tensor **found,
                      Error *error) {
    const char *name = arena_printf(&loader->arena, "%.*s%s", (int)stem.size, stem.data, suffix);
    *found = name ? checkpoint_find(&loader->checkpoint, name) : NULL;
    return name || error_memory(error);
}

static bool pair_mxfp4(Loader *loader, Tensor *tensor, const Tensor **partner, Error *error) {
    if (!text_ends_with(tensor->name, TEXT("_blocks"))) return true;
    Text stem = text_slice(tensor->name, 0, tensor->name.size - strlen("_blocks"));
    if (!pair_find(loader, stem, "_scales", partner, error)) return false;
    const Tensor *scales = *partner;
    if (!scales)
        return error_set(error, ERROR_INVALID, "the tensor %.*s_scales is missing",
                         TEXT_ARGS(stem));
    if (strcmp(tensor_type(tensor), "U8") != 0 || strcmp(tensor_type(scales), "U8") != 0) {
        return error_set(error, ERROR_INVALID,
                         "the blocks and scales of %.*s are %s and %s, where MXFP4 calls for U8",
                         TEXT_ARGS(stem), tensor_type(tensor), tensor_type(scales));
    }
    if (tensor->width != BLOCK_WIDTH / 2) {
        return error_set(error, ERROR_INVALID, "the tensor %.*s has blocks of %zu bytes, not 16",
                         TEXT_ARGS(tensor->name), tensor->width);
    }
    if (scales->width != tensor->matrix_rows ||
        scales->row_count * scales->width != tensor->row_count) {
        return error_set(error, ERROR_INVALID,
                         "the tensor %.*s is %zu by %zu, where its blocks call for %zu by %zu",
                         TEXT_ARGS(scales->name), scales->row_count, scales->width,
                         tensor->row_count / MAX(tensor->matrix_rows, 1), tensor->matrix_rows);
    }
    *tensor =
        (Tensor){tensor->name,
                 scales->row_count,
                 scales->width * BLOCK_WIDTH,
                 FORMAT_MXFP4,
                 .file = tensor->file,
                 .offset = tensor->offset,
                 .dimension_count = scales->dimension_count,
                 .matrix_rows = scales->matrix_rows,
                 .scales = {SCALING_MXFP4, .matrix_rows = 1, .height = 1, .width = BLOCK_WIDTH,
                            .file = scales->file, .offset = scales->offset}};
    return true;
}

// Whether `scales` has one for each `height` by `width` of each of the tensor's matrices.
static bool pair_fit_grid(Tensor *tensor, const Tensor *scales, size_t height, size_t width) {
    size_t grid_rows = DIVIDE_UP(tensor->matrix_rows, height);
    size_t grid_width = DIVIDE_UP(tensor->width, width);
    size_t count = tensor->row_count / tensor->matrix_rows * grid_rows * grid_width;
    // Last dimensions of 1 may be left out.
    int left_out = tensor->dimension_count - scales->dimension_count;
    bool has_shape = left_out <= 0 ? scales->width == grid_width && scales->matrix_rows == grid_rows
                     : left_out == 1 ? grid_width == 1 && scales->width == grid_rows
                                     : grid_width == 1 && grid_rows == 1;
    if (!has_shape || scales->row_count * scales->width != count) return false;
    tensor->scales.height = height, tensor->scales.width = width;
    return true;
}

static bool pair_fit_fp8(const Method *method, Tensor *tensor, const Tensor *scales) {
    if (method->block_height) {
        if (pair_fit_grid(tensor, scales, method->block_height, method->block_width)) return true;
        if (method->has_only_blocks) return false;
    } else if (text_ends_with(scales->name, TEXT("_inv")) &&
               pair_fit_grid(tensor, scales, USUAL_FP8_BLOCK_SIDE, USUAL_FP8_BLOCK_SIDE)) {
        return true;
    }
    if (scales->row_count * scales->width == 1) { // for all of the matrices
        tensor->scales.matrix_rows = tensor->scales.height = tensor->row_count;
        tensor->scales.width = tensor->width;
        return true;
    }
    // For each row, each matrix, or each column of experts that are stored transposed.
    return pair_fit_grid(tensor, scales, 1, tensor->width) ||
           pair_fit_grid(tensor, scales, tensor->matrix_rows, tensor->width) ||
           (tensor->dimension_count > 2 && pair_fit_grid(tensor, scales, tensor->matrix_rows, 1));
}

static bool pair_fp8(Loader *loader, const Method *method, Tensor *tensor, const Tensor **partner,
                     Error *error) {
    if (strcmp(tensor_type(tensor), "F8_E4M3") != 0 || !tensor->row_count || !tensor->width)
        return true;
    if (!pair_find(loader, tensor->name, "_scale_inv", partner, error) ||
        (!*partner && !pair_find(loader, tensor->name, "_scale", partner, error)))
        return false;
    const Tensor *scales = *partner;
    if (!scales) {
        return error_set(error, ERROR_INVALID, "the tensor %.*s_scale%s is missing",
                         TEXT_ARGS(tensor->name), method->block_height ? "_inv" : "");
    }
    if (scales->unsupported_type) {
        return error_set(error, ERROR_UNSUPPORTED, "the tensor %.*s is %s, not F32, F16 or BF16",
                         TEXT_ARGS(scales->name), scales->unsupported_type);
    }
    tensor->unsupported_type = NULL;
    tensor->scales = (TensorScales){SCALING_FP8, scales->format, tensor->matrix_rows,
                                    .file = scales->file, .offset = scales->offset};
    return pair_fit_fp8(method, tensor, scales) ||
           error_set(error, ERROR_INVALID,
                     "the tensor %.*s is %zu by %zu, which is not one scale for each %s of its "
                     "%zu by %zu weights",
                     TEXT_ARGS(scales->name), scales->row_count, scales->width,
                     method->block_height ? "block" : "matrix or row", tensor->row_count,
                     tensor->width);
}

bool quantization_apply(Loader *loader, Error *error) {
    const Json *metadata = loader->checkpoint.metadata;
    const Json *config = json_get(metadata, "quantization_config")
                             ?: json_get(json_get(metadata, "text_config"), "quantization_config");
    if (loader->checkpoint.kind != CHECKPOINT_FOLDER || !config) return true;
    Method method;
    if (!method_read(&method, config, error)) return false;

    Tensor *tensors = BUFFER_ITEMS(&loader->tensors, Tensor);
    size_t count = loader->checkpoint.tensor_count, kept_count = 0;
    bool *is_scales = ARENA_NEW(&loader->arena, bool, count + 1);
    if (!is_scales) return error_memory(error);
    for (size_t i = 0; i < count; i++) {
        const Tensor *partner = NULL;
        if (!(method.kind == SCALING_MXFP4
                  ? pair_mxfp4(loader, &tensors[i], &partner, error)
                  : pair_fp8(loader, &method, &tensors[i], &partner, error)))
            return false;
        if (partner) is_scales[partner - tensors] = true;
    }
    // Names change only now, since the search needs them in order.
    for (size_t i = 0; i < count; i++) {
        if (tensors[i].scales.kind == SCALING_MXFP4) tensors[i].name.size -= strlen("_blocks");
        if (!is_scales[i]) tensors[kept_count++] = tensors[i];
    }
    buffer_truncate(&loader->tensors, kept_count * sizeof *tensors);
    return loader_sort(loader, error);
}
