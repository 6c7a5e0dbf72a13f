// The kernels for any processor, in the compiler's own vectors. Not every processor can fuse a
// multiplication with an addition, so these round twice, and their bits are their own.
#define LANES 4
#define DOT_LANE_BITS 16
#define INT8_TILE_ROWS 2
#define TILE_PANELS 1
#define FLOAT_TILE_ROWS 2
#include "kernels/cpu/simd/vector.h"

typedef int16_t SignedPairs __attribute__((vector_size(4 * LANES)));

INLINE Floats floats_multiply_add(Floats a, Floats b, Floats c) {
    return a * b + c;
}

INLINE Floats floats_max(Floats a, Floats b) {
    Ints larger = a > b;
    return (Floats)(((Ints)a & larger) | ((Ints)b & ~larger));
}

INLINE Floats floats_from_halves(const void *halves) {
    Words bits = words_from_shorts(halves), magnitude = (bits & 0x7fff) << 13;
    Words not_finite = (Words)((Ints)magnitude >= 0x7c00 << 13) & 0x7f800000;
    return (Floats)((Words)((Floats)magnitude * 0x1p112f) | not_finite | (bits & 0x8000) << 16);
}

INLINE void floats_to_halves(Floats values, void *halves) {
    for (int i = 0; i < LANES; i++) ((uint16_t *)halves)[i] = half_from_float(values[i]);
}

INLINE Words words_from_shorts(const void *shorts) {
    uint16_t __attribute__((vector_size(2 * LANES))) narrow;
    memcpy(&narrow, shorts, sizeof narrow);
    return __builtin_convertvector(narrow, Words);
}

INLINE Ints ints_from_bytes(const void *bytes) {
    int8_t __attribute__((vector_size(LANES))) narrow;
    memcpy(&narrow, bytes, sizeof narrow);
    return __builtin_convertvector(narrow, Ints);
}

INLINE void ints_to_bytes(Ints values, void *bytes) {
    for (int i = 0; i < LANES; i++) ((int8_t *)bytes)[i] = (int8_t)values[i];
}

INLINE Words dot_add(Words dots, Words codes, Words inputs) {
    Pairs even = (Pairs)((SignedPairs)((Pairs)inputs << 8) >> 8);
    Pairs odd = (Pairs)((SignedPairs)inputs >> 8);
    return (Words)((Pairs)dots + ((Pairs)codes & 255) * even + ((Pairs)codes >> 8) * odd);
}

INLINE Ints pairs_dot(Words a, Words b) {
    return ((Ints)(a << 16) >> 16) * ((Ints)(b << 16) >> 16) + ((Ints)a >> 16) * ((Ints)b >> 16);
}

// A processor without a shuffle of bytes takes many instructions, too many to repeat.
static __attribute__((noinline)) ByteTable bytes_shuffle(ByteTable table, ByteTable indexes) {
#ifdef __clang__
    for (int i = 0; i < 16; i++) indexes[i] = table[indexes[i]];
    return indexes;
#else
    return __builtin_shuffle(table, indexes);
#endif
}

INLINE Words bytes_look_up(ByteTable table, Words indexes) {
    return (Words)bytes_shuffle(table, (ByteTable)indexes);
}

#define KERNELS CPU_KERNELS_PORTABLE
#define NUMERICS "cpu portable 2"
#include "kernels/cpu/simd/table.h"
