#include "engine/model/weights/fetch.h"

#include <math.h>

#include "engine/model/weights/tensor_rows.h"

static void *staging_room(Staging *staging, Buffer *buffer, size_t size_bytes) {
    buffer_truncate(buffer, 0);
    void *room = buffer_extend(buffer, size_bytes);
    if (!room) error_memory(&staging->error);
    return room;
}

static const uint8_t *read_rows(const Checkpoint *checkpoint, const Tensor *tensor,
                                size_t first_row, size_t row_count, Staging *staging) {
    size_t size_bytes = row_count * format_row_bytes(tensor->format, tensor->width);
    uint8_t *rows = staging_room(staging, &staging->stored, size_bytes);
    return rows && checkpoint_read(checkpoint, tensor, first_row, row_count, rows, &staging->error)
               ? rows
               : NULL;
}

// Which of its tensor's rows is a weight's row `index`.
static size_t source_row(const Rows *rows, size_t index) {
    return index / rows->count * rows->total + rows->first + index % rows->count;
}

static float convert(Conversion conversion, float value) {
    if (conversion.adds_one) value += 1;
    if (conversion.is_logarithm) value = (float)-exp((double)value);
    return value * (conversion.factor ?: 1);
}

// Fills `count` values from the numbers, or the factors, of one tensor.
static bool fetch_values(const WeightSource *source, const Tensor *tensor, size_t count,
                         float *values, Staging *staging) {
    bool takes_factors = source->takes == TAKES_FACTORS;
    size_t row_count = tensor->row_count;
    float *all = staging_room(staging, &staging->encoded,
                              row_count * (takes_factors ? 1 : tensor->width) * sizeof(float));
    if (!all) return false;
    bool ok = takes_factors ? checkpoint_read_factors(staging->checkpoint, tensor, 0, row_count,
                                                      all, &staging->error)
                            : tensor_rows_read_floats(staging->checkpoint, tensor, 0, row_count,
                                                      all, &staging->stored, &staging->error);
    for (size_t i = 0; ok && i < count; i++)
        values[i] = convert(source->conversion, all[source_row(&source->rows, i)]);
    return ok;
}

static const void *fetch_vector(const WeightSource *source, size_t width, Staging *staging) {
    if (source->frequencies) return source->frequencies;
    float *values = staging_room(staging, &staging->floats, width * sizeof(float));
    if (!values) return NULL;
    bool ok = true;
    if (!source->tensor) {
        for (size_t i = 0; i < width; i++) values[i] = convert(source->conversion, 1);
    } else if (source->takes == TAKES_ORDER) {
        ok = checkpoint_read_order(staging->checkpoint, source->tensor, values, &staging->error);
    } else {
        int tensor_count = source->expert_list ? source->expert_count : 1;
        size_t count = width / tensor_count;
        for (int i = 0; ok && i < tensor_count; i++) {
            ok = fetch_values(source, weight_tensor(staging->list, source, i), count,
                              values + i * count, staging);
        }
    }
    return ok ? values : NULL;
}

// A chunk is one part of a matrix, or all parts of a vector.
static const void *fetch_derived(const Chunk *chunk, Staging *staging) {
    const Weight *weight = weight_shape(staging->list, chunk->weight);
    const WeightSource *source = weight_source(staging->list, chunk->weight);
    const Derivation *derivation = &source->derivation;
    size_t count = (size_t)chunk->row_count * weight->width;
    size_t part_size = (size_t)derivation->row_count * derivation->width;
    float *values = staging_room(staging, &staging->floats, count * sizeof(float));
    if (!values) return NULL;
    memset(values, 0, count * sizeof(float));
    DerivationInput input = {staging->checkpoint, source->tensor, &staging->stored,
                             &staging->encoded, &staging->error};
    int part = chunk->first_row / derivation->row_count;
    for (size_t at = 0; at < count; at += part_size) {
        if (!derivation->derive(derivation, &input, part++, values + at)) return NULL;
    }
    void *encoded =
        staging_room(staging, &staging->encoded, format_row_bytes(weight->format, count));
    if (encoded) format_encode(weight->format, values, count, encoded);
    return encoded;
}

// Where a chunk lies in the checkpoint.
typedef struct {
    const Weight *weight;
    const WeightSource *source;
    const Tensor *tensor;
    size_t base_row;     // where its expert starts in the tensor
    size_t first, count; // among that expert's rows of the weight
    size_t start, span;  // the expert's rows in the tensor, or columns, that hold those
} Piece;

// Which of the rows or columns that hold the piece is its row `index`.
static size_t piece_row(const Piece *piece, size_t index) {
    return source_row(&piece->source->rows, piece->first + index) - piece->start;
}

// Only folders transpose, and their tensors are floats, so a part of a row can be decoded.
static const void *fetch_columns(const Piece *piece, Staging *staging) {
    enum { BAND_ROWS = 16 };
    const Tensor *tensor = piece->tensor;
    size_t width = (size_t)piece->weight->width, count = piece->count, span = piece->span;
    size_t value_bytes = FORMATS[tensor->format].block_bytes;
    float *values =
        staging_room(staging, &staging->floats, (width * count + BAND_ROWS * span) * sizeof(float));
    void *encoded = staging_room(staging, &staging->encoded,
                                 format_row_bytes(piece->weight->format, count * width));
    if (!values || !encoded) return NULL;
    float *band = values + width * count;
    for (size_t start = 0; start < width; start += BAND_ROWS) {
        size_t band_rows = MIN(BAND_ROWS, width - start);
        const uint8_t *stored =
            read_rows(staging->checkpoint, tensor, piece->base_row + start, band_rows, staging);
        if (!stored) return NULL;
        for (size_t row = 0; row < band_rows; row++) {
            format_decode(tensor->format,
                          stored + (row * tensor->width + piece->start) * value_bytes, span,
                          band + row * span);
        }
        for (size_t i = 0; i < count; i++) {
            size_t column = piece_row(piece, i);
            for (size_t row = 0; row < band_rows; row++)
                values[i * width + start + row] = band[row * span + column];
        }
    }
    format_encode(piece->weight->format, values, count * width, encoded);
    return encoded;
}

// From a tensor that has the weight's format.
static const void *fetch_rows(const Piece *piece, Staging *staging) {
    const Tensor *tensor = piece->tensor;
    const uint8_t *stored = read_rows(staging->checkpoint, tensor, piece->base_row + piece->start,
                                      piece->span, staging);
    if (!stored || piece->span == piece->count) return stored;
    size_t row_bytes = format_row_bytes(tensor->format, tensor->width);
    uint8_t *chosen = staging_room(staging, &staging->encoded, piece->count * row_bytes);
    for (size_t i = 0; chosen && i < piece->count; i++)
        memcpy(chosen + i * row_bytes, stored + piece_row(piece, i) * row_bytes, row_bytes);
    return chosen;
}

static const void *fetch_converted(const Piece *piece, Staging *staging) {
    Format format = piece->weight->format;
    size_t width = piece->tensor->width, row_bytes = format_row_bytes(format, width);
    float *values = staging_room(staging, &staging->floats, width * sizeof(float));
    uint8_t *encoded = staging_room(staging, &staging->encoded, piece->count * row_bytes);
    TensorRows rows;
    if (!values || !encoded ||
        !tensor_rows_read(&rows, staging->checkpoint, piece->tensor, piece->base_row + piece->start,
                          piece->span, &staging->stored, &staging->error))
        return NULL;
    for (size_t i = 0; i < piece->count; i++) {
        tensor_rows_decode(&rows, piece_row(piece, i), values);
        (piece->source->is_copy ? format_encode_quickly : format_encode)(format, values, width,
                                                                         encoded + i * row_bytes);
    }
    return encoded;
}

// Which of its tensor's rows is row `index` of an adapter's matrix. It may have no such row.
static size_t adapter_row(const AdapterPart *part, size_t index) {
    if (index >= (size_t)part->rows.count * part->rows.repeat_count) return SIZE_MAX;
    size_t row = source_row(&part->rows, index), size = (size_t)part->head_size, half = size / 2;
    if (!half) return row;
    size_t at = row % size;
    return row - at +
           (part->pairing == PAIRING_ADJACENT ? at % 2 * half + at / 2 : at % half * 2 + at / half);
}

static const void *fetch_adapter(const Piece *piece, int adapter, Staging *staging) {
    const AdapterPart *part = &BUFFER_ITEMS(&staging->list->adapter_parts,
                                            AdapterPart)[piece->source->adapter_list - 1 + adapter];
    const Tensor *tensor = part->tensor;
    size_t width = (size_t)piece->weight->width, count = piece->count * width;
    float *values = staging_room(staging, &staging->floats, count * sizeof(float));
    void *encoded =
        staging_room(staging, &staging->encoded, format_row_bytes(piece->weight->format, count));
    size_t first = SIZE_MAX, end = 0;
    for (size_t i = 0; tensor && i < piece->count; i++) {
        size_t row = adapter_row(part, piece->first + i);
        if (row < tensor->row_count) first = MIN(first, row), end = MAX(end, row + 1);
    }
    const uint8_t *stored =
        end ? read_rows(staging->checkpoint->adapters[adapter], tensor, first, end - first, staging)
            : NULL;
    if (!values || !encoded || (end && !stored)) return NULL;
    memset(values, 0, count * sizeof(float));
    for (size_t i = 0; stored && i < piece->count; i++) {
        size_t row = adapter_row(part, piece->first + i);
        if (row >= end) continue;
        format_decode(tensor->format,
                      stored + (row - first) * format_row_bytes(tensor->format, tensor->width),
                      tensor->width, values + i * width);
        for (size_t k = 0; k < tensor->width; k++) values[i * width + k] *= part->factor;
    }
    format_encode(piece->weight->format, values, count, encoded);
    return encoded;
}

const void *fetch_chunk(const Chunk *chunk, Staging *staging) {
    const WeightList *list = staging->list;
    const Weight *weight = weight_shape(list, chunk->weight);
    const WeightSource *source = weight_source(list, chunk->weight);
    staging->checkpoint = source->checkpoint;
    if (source->derivation.derive) return fetch_derived(chunk, staging);
    if (weight->kind == WEIGHT_VECTOR) return fetch_vector(source, (size_t)weight->width, staging);
    int expert_rows = weight->row_count / source->expert_count,
        expert = chunk->first_row / expert_rows;
    Piece piece = {weight, source, .first = (size_t)(chunk->first_row % expert_rows),
                   .count = (size_t)chunk->row_count};
    if (source->adapter_list) return fetch_adapter(&piece, expert, staging);
    Tensor tensor = *weight_tensor(list, source, expert);
    if (!source->expert_list) piece.base_row = tensor.row_count / source->expert_count * expert;
    if (weight->format == FORMAT_FP8 && tensor_fits_fp8(&tensor) && !source->transposed)
        tensor.format = FORMAT_FP8;
    piece.tensor = &tensor;
    piece.start = source_row(&source->rows, piece.first);
    piece.span = source_row(&source->rows, piece.first + piece.count - 1) + 1 - piece.start;
    if (source->transposed) return fetch_columns(&piece, staging);
    bool converts = source->is_decoded || tensor.format != weight->format;
    return (converts ? fetch_converted : fetch_rows)(&piece, staging);
}

void staging_free(Staging *staging) {
    buffer_free(&staging->stored);
    buffer_free(&staging->floats);
    buffer_free(&staging->encoded);
}
