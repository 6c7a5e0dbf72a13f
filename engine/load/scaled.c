// The stored numbers are read to the end of the caller's memory, and widened from its start.
#include "engine/load/scaled.h"

#include <stdlib.h>

#include "base/common.h"
#include "engine/load/gaps.h"
#include "engine/load/integers.h"
#include "kernels/formats/blocks.h"

// In a folder, byte i holds levels 2i and 2i + 1. In a block, it holds i and i + `byte_count`.
static void scaled_move_nibbles(const uint8_t *pairs, int byte_count, uint8_t *nibbles) {
    for (int i = 0, half = byte_count / 2; i < half; i++) {
        nibbles[2 * i] = (uint8_t)((pairs[i] & 15) | pairs[i + half] << 4);
        nibbles[2 * i + 1] = (uint8_t)(pairs[i] >> 4 | (pairs[i + half] & 0xf0));
    }
}

static void scaled_make_mxfp4(const uint8_t *stored, const uint8_t *exponents, size_t count,
                              BlockMXFP4 *blocks) {
    for (size_t at = 0; at < count; at++) {
        BlockMXFP4 block = {exponents[at]};
        scaled_move_nibbles(stored + at * sizeof block.nibbles, 16, block.nibbles);
        blocks[at] = block;
    }
}

void scaled_reorder_mxfp4(uint8_t *blocks, size_t size) {
    for (uint8_t *block = blocks; block < blocks + size; block += sizeof(BlockMXFP4))
        scaled_make_mxfp4(block + 1, block, 1, (BlockMXFP4 *)block);
}

// A block's scales have no sign, so that goes to the levels.
static void scaled_make_nvfp4(const uint8_t *stored, const uint8_t *scales, size_t count,
                              BlockNVFP4 *blocks) {
    for (size_t at = 0; at < count; at += 4) {
        BlockNVFP4 block;
        for (size_t group = 0; group < 4; group++) {
            uint8_t scale = scales[at + group], *nibbles = block.nibbles[group];
            block.scales[group] = scale & 0x7f;
            scaled_move_nibbles(stored + (at + group) * 8, 8, nibbles);
            for (int i = 0; scale >> 7 && i < 8; i++) nibbles[i] ^= 0x88;
        }
        blocks[at / 4] = block;
    }
}

// The row of the grids that has a row's scales.
static size_t scaled_grid_row(const TensorScales *scales, size_t row) {
    return row / scales->matrix_rows * DIVIDE_UP(scales->matrix_rows, scales->height) +
           row % scales->matrix_rows / scales->height;
}

// These two write `count` numbers that share a scale, and return where they end.
static uint8_t *scaled_put_floats(const uint8_t *codes, size_t count, float scale,
                                  const float *numbers, uint8_t *to) {
    for (size_t i = 0; i < count; i++, to += sizeof(float))
        memcpy(to, &(float){numbers[codes[i]] * scale}, sizeof(float));
    return to;
}

static uint8_t *scaled_put_fp8(const uint8_t *codes, size_t count, float scale, uint8_t *to) {
    BlockFP8 *block = (BlockFP8 *)to;
    for (size_t at = 0; at < count; at += FP8_BLOCK_WIDTH, block++) {
        memmove(block->codes, codes + at, FP8_BLOCK_WIDTH);
        block->scale = scale;
    }
    return (uint8_t *)block;
}

// `grid` starts with the scales of `first_row`.
static void scaled_join_fp8(const Tensor *tensor, const uint8_t *stored, const uint8_t *grid,
                            size_t first_row, size_t row_count, uint8_t *to) {
    const TensorScales *scales = &tensor->scales;
    size_t scale_bytes = FORMATS[scales->format].block_bytes;
    size_t grid_row_bytes = DIVIDE_UP(tensor->width, scales->width) * scale_bytes;
    float numbers[256];
    for (int code = 0; code < 256; code++) numbers[code] = e4m3_widen((uint8_t)code);
    for (size_t row = first_row; row < first_row + row_count; row++) {
        size_t grid_row = scaled_grid_row(scales, row) - scaled_grid_row(scales, first_row);
        const uint8_t *next_scale = grid + grid_row * grid_row_bytes;
        for (size_t at = 0; at < tensor->width; at += scales->width, next_scale += scale_bytes) {
            float scale;
            format_decode(scales->format, next_scale, 1, &scale);
            size_t count = MIN(scales->width, tensor->width - at);
            to = tensor->format == FORMAT_FP8
                     ? scaled_put_fp8(stored, count, scale, to)
                     : scaled_put_floats(stored, count, scale, numbers, to);
            stored += count;
        }
    }
}

bool scaled_read(const WeightFile *files, const Tensor *tensor, size_t first_row, size_t row_count,
                 void *rows, Error *error) {
    if (!row_count || !tensor->width) return true;
    const TensorScales *scales = &tensor->scales;
    if (scales->kind == SCALING_INTEGERS)
        return integers_read(files, tensor, first_row, row_count, rows, error);
    bool is_fp8 = scales->kind == SCALING_FP8;
    size_t stored_row_bytes = is_fp8 ? tensor->width : tensor->width / 2;
    uint8_t *stored =
        (uint8_t *)rows +
        row_count * (format_row_bytes(tensor->format, tensor->width) - stored_row_bytes);
    size_t grid_row_bytes = DIVIDE_UP(tensor->width, scales->width) *
                            (is_fp8 ? FORMATS[scales->format].block_bytes : 1);
    size_t grid_start = scaled_grid_row(scales, first_row) * grid_row_bytes;
    size_t grid_end = (scaled_grid_row(scales, first_row + row_count - 1) + 1) * grid_row_bytes;
    uint8_t *grid = malloc(grid_end - grid_start);
    if (!grid) return error_memory(error);
    bool ok = weight_file_read(&files[scales->place.file], scales->place.offset + grid_start,
                               grid_end - grid_start, grid, error) &&
              gaps_read_checked(&files[tensor->file], tensor->offset + first_row * stored_row_bytes,
                                row_count * stored_row_bytes, stored, error);
    if (ok && is_fp8) scaled_join_fp8(tensor, stored, grid, first_row, row_count, rows);
    if (ok && tensor->format == FORMAT_MXFP4)
        scaled_make_mxfp4(stored, grid, grid_end - grid_start, rows);
    if (ok && tensor->format == FORMAT_NVFP4)
        scaled_make_nvfp4(stored, grid, grid_end - grid_start, rows);
    free(grid);
    return ok;
}

static const WeightFile *scaled_files(const Checkpoint *checkpoint) {
    return BUFFER_ITEMS(&((const Loader *)checkpoint)->files, WeightFile);
}

bool checkpoint_read_factors(const Checkpoint *checkpoint, const Tensor *tensor, size_t first_row,
                             size_t row_count, float *factors, Error *error) {
    if (row_count && tensor->has_factors && tensor->scales.kind == SCALING_INTEGERS) {
        return integers_read_factors(scaled_files(checkpoint), tensor, first_row, row_count,
                                     factors, error);
    }
    const TensorFactors *stored = &tensor->factors;
    size_t size = FORMATS[stored->format].block_bytes;
    float factor = 1;
    for (size_t i = 0; i < row_count; i++) {
        if (tensor->has_factors && (!i || (first_row + i) % stored->height == 0)) {
            uint8_t bytes[sizeof factor];
            uint64_t offset = stored->place.offset + (first_row + i) / stored->height * size;
            if (!weight_file_read(&scaled_files(checkpoint)[stored->place.file], offset, size,
                                  bytes, error))
                return false;
            format_decode(stored->format, bytes, 1, &factor);
            if (stored->is_inverse) factor = 1 / factor;
        }
        factors[i] = factor;
    }
    return true;
}

bool checkpoint_read_order(const Checkpoint *checkpoint, const Tensor *tensor, float *order,
                           Error *error) {
    return integers_read_order(scaled_files(checkpoint), tensor, order, error);
}
