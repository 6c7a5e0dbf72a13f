// The number formats of weights, byte for byte as GGUF files store them. A row of weights is a run
// of blocks. These are pure functions: any thread may call them.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "kernels/formats/table.h"

// Marks a function that CUDA kernels call too.
#ifdef __CUDACC__
#define SHARED static inline __host__ __device__
#else
#define SHARED static inline
#endif

// For functions whose results kernels need when they are compiled.
#ifdef __cplusplus
#define CONSTANT constexpr
#else
#define CONSTANT
#endif

#define FORMAT_ID(name, ...) FORMAT_##name,
typedef enum { ALL_FORMATS(FORMAT_ID) ALL_FORMAT_COUNT } Format;
// Every device has kernels for the formats before this one.
#define FORMAT_COUNT FORMAT_FP8

// As table.h describes its columns.
typedef struct {
    const char *name; // "Q4_K"
    uint32_t gguf_type;
    size_t block_width, block_bytes, scale_offset;
    float deviation;
    int traits;
} FormatInfo;

#define TRAITS_OF(width, bits, flags)                                                              \
    ((bits) | (flags) |                                                                            \
     ((width) == 1     ? TRAIT_FLOAT                                                               \
      : (width) == 128 ? TRAIT_FP8                                                                 \
      : (width) <= 64  ? TRAIT_BLOCKS_OF_32                                                        \
                       : TRAIT_BLOCKS_OF_256))

// It is defined here so that a kernel for one format sees its row as constants.
#define FORMAT_INFO(name, gguf, width, bytes, scale, deviation, bits, flags)                       \
    {#name, gguf, width, bytes, scale, (float)(deviation), TRAITS_OF(width, bits, flags)},
static const FormatInfo FORMATS[ALL_FORMAT_COUNT] = {ALL_FORMATS(FORMAT_INFO)};

SHARED CONSTANT int format_traits(Format format) {
#ifdef __cplusplus
    // CUDA kernels cannot read FORMATS. With a switch, nvcc would copy the caller for each case.
#define ADD_TRAITS(name, gguf, width, bytes, scale, deviation, bits, flags)                        \
    traits |= format == FORMAT_##name ? TRAITS_OF(width, bits, flags) : 0;
    int traits = 0;
    ALL_FORMATS(ADD_TRAITS)
    return traits;
#else
    return FORMATS[format].traits;
#endif
}

// Whether it has all of `flags`.
SHARED CONSTANT bool format_has(Format format, int flags) {
    return HAS_TRAITS(format_traits(format), flags);
}

// Of a level, or of a float.
SHARED CONSTANT int format_bits(Format format) {
    return format_traits(format) & TRAIT_BITS;
}

SHARED CONSTANT bool format_is_float(Format format) {
    return format_has(format, TRAIT_FLOAT);
}

// Whether its blocks are 256 wide, as those of the K formats are.
SHARED CONSTANT bool format_is_k(Format format) {
    return format_has(format, TRAIT_BLOCKS_OF_256);
}

// A matmul rounds its input in blocks of this width. Not for floats or FP8.
SHARED CONSTANT int format_input_block_width(Format format) {
    return format_is_k(format) ? 256 : 32;
}

SHARED CONSTANT bool format_has_table(Format format) {
    return HAS_LEVEL_TABLE(format_traits(format));
}

static inline bool format_has_encoder(Format format) {
    return format_has(format, TRAIT_ENCODER);
}

// The bits of the float 2^(exponent - 128).
SHARED uint32_t mxfp4_scale_bits(uint32_t exponent) {
    return exponent < 2 ? 0x200000u << exponent : (exponent - 1) << 23;
}

// E4M3 has a sign, 4 bits of exponent and 3 of fraction. It has no infinities, and one NaN of each
// sign. With its low 7 bits moved up by 7, it is a half that is E4M3_PER_HALF times too small.
enum { FP8_BLOCK_WIDTH = 128, E4M3_LARGEST = 448, E4M3_NAN = 0x7f, E4M3_PER_HALF = 256 };

// `width` is a multiple of the format's block width, here and below.
static inline size_t format_row_bytes(Format format, size_t width) {
    return width / FORMATS[format].block_width * FORMATS[format].block_bytes;
}

// Finds a format by its name, in any letter case.
bool format_parse(const char *name, Format *format);
// Finds a format by its tensor type in a GGUF file.
bool format_from_gguf(uint32_t type, Format *format);
// None of these needs its blocks aligned.
void format_decode(Format format, const void *blocks, size_t width, float *values);
// Only for a format that has an encoder.
void format_encode(Format format, const float *values, size_t width, void *blocks);
// In half the time for Q4_K and Q5_K, with an error that is 2% larger.
void format_encode_quickly(Format format, const float *values, size_t width, void *blocks);
// Turns random bytes into blocks of a quantized format, whose weights spread around 0 by
// `deviation`.
void format_mend_random(Format format, float deviation, size_t width, void *blocks);
// Blocks for checking a kernel: `values` encoded, or without an encoder, random ones about as
// large.
void format_imitate(Format format, const float *values, size_t width, void *blocks);

// IEEE half precision, rounding to nearest even.
float half_to_float(uint16_t half);
uint16_t half_from_float(float value);
