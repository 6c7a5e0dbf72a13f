// The number formats of weights, byte for byte as GGUF files store them. A row of weights is a run
// of blocks. These are pure functions: any thread may call them.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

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

typedef enum {
    FORMAT_F32,
    FORMAT_F16,
    FORMAT_BF16,
    FORMAT_Q8_0,
    FORMAT_Q4_0,
    FORMAT_Q5_0,
    FORMAT_Q4_K,
    FORMAT_Q5_K,
    FORMAT_Q6_K,
    // The rest have no encoder.
    FORMAT_MXFP4,
    FORMAT_Q4_1,
    FORMAT_Q5_1,
    FORMAT_IQ4_NL,
    FORMAT_IQ4_XS,
    FORMAT_Q2_K,
    FORMAT_Q3_K,
    FORMAT_COUNT,
} Format;

// What the 16 codes of a nibble stand for, in the formats that look their levels up.
#define MXFP4_LEVELS 0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12
#define IQ4_LEVELS -127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113

typedef struct {
    const char *name;   // "Q4_K"
    size_t block_width; // weights in a block: 1 for floats, 32, or 256 for the K formats
    size_t block_bytes;
} FormatInfo;

extern const FormatInfo FORMATS[FORMAT_COUNT];

SHARED bool format_is_float(Format format) {
    return format <= FORMAT_BF16;
}

// Whether its blocks are 256 wide.
SHARED CONSTANT bool format_is_k(Format format) {
    return (format >= FORMAT_Q4_K && format <= FORMAT_Q6_K) || format >= FORMAT_IQ4_XS;
}

SHARED CONSTANT bool format_has_table(Format format) {
    return format == FORMAT_MXFP4 || format == FORMAT_IQ4_NL || format == FORMAT_IQ4_XS;
}

// The bits of the float 2^(exponent - 128).
SHARED uint32_t mxfp4_scale_bits(uint32_t exponent) {
    return exponent < 2 ? 0x200000u << exponent : (exponent - 1) << 23;
}

static inline bool format_has_encoder(Format format) {
    return format <= FORMAT_Q6_K;
}

// `width` is a multiple of the format's block width, here and below.
static inline size_t format_row_bytes(Format format, size_t width) {
    return width / FORMATS[format].block_width * FORMATS[format].block_bytes;
}

// Finds a format by its name, in any letter case.
bool format_parse(const char *name, Format *format);
// None of these needs its blocks aligned.
void format_decode(Format format, const void *blocks, size_t width, float *values);
// Only for a format that has an encoder.
void format_encode(Format format, const float *values, size_t width, void *blocks);
// Turns random bytes into blocks of a quantized format, whose weights spread around 0 by
// `deviation`.
void format_mend_random(Format format, float deviation, size_t width, void *blocks);
// Blocks for checking a kernel: `values` encoded, or without an encoder, random ones about as
// large.
void format_imitate(Format format, const float *values, size_t width, void *blocks);

// IEEE half precision, rounding to nearest even.
float half_to_float(uint16_t half);
uint16_t half_from_float(float value);
