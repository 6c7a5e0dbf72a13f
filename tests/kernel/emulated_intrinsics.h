// The AVX-512 intrinsics that the kernels use, as SIMDe's AVX2 versions of them.
#pragma once

#include <immintrin.h>
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512/blend.h>
#include <simde/x86/avx512/broadcast.h>
#include <simde/x86/avx512/cvts.h>
#include <simde/x86/avx512/dpbusd.h>
#include <simde/x86/avx512/fmadd.h>
#include <simde/x86/avx512/loadu.h>
#include <simde/x86/avx512/madd.h>
#include <simde/x86/avx512/maddubs.h>
#include <simde/x86/avx512/max.h>
#include <simde/x86/avx512/permutex2var.h>
#include <simde/x86/avx512/shuffle.h>
#include <simde/x86/avx512/test.h>

// SIMDe lacks four conversions. Each is its 256-bit form on both halves.
#define ON_HALVES(Result, Half, Part, whole, convert)                                              \
    ({                                                                                             \
        union {                                                                                    \
            __typeof__(whole) all;                                                                 \
            Part parts[2];                                                                         \
        } from = {whole};                                                                          \
        union {                                                                                    \
            Half halves[2];                                                                        \
            Result all;                                                                            \
        } to = {{convert(from.parts[0]), convert(from.parts[1])}};                                 \
        to.all;                                                                                    \
    })
#define TO_NEAREST_HALVES(part) _mm256_cvtps_ph(part, _MM_FROUND_TO_NEAREST_INT)
#define WIDEN_BYTES(part) _mm256_cvtepi8_epi32(_mm_cvtsi64_si128(part))
// NOLINTBEGIN(bugprone-reserved-identifier)
#undef _mm512_madd_epi16 // SIMDe 0.7.4 gives this alias the wrong arguments
#define _mm512_madd_epi16 simde_mm512_madd_epi16
#undef _mm512_cvtps_ph
#define _mm512_cvtph_ps(halves) ON_HALVES(__m512, __m256, __m128i, halves, _mm256_cvtph_ps)
#define _mm512_cvtps_ph(values, mode) ON_HALVES(__m256i, __m128i, __m256, values, TO_NEAREST_HALVES)
#define _mm512_cvtepu16_epi32(shorts)                                                              \
    ON_HALVES(__m512i, __m256i, __m128i, shorts, _mm256_cvtepu16_epi32)
#undef _mm512_cvtepi8_epi32
#define _mm512_cvtepi8_epi32(bytes) ON_HALVES(__m512i, __m256i, int64_t, bytes, WIDEN_BYTES)
// Its header of insertions does not compile by itself. The kernels insert only an upper half.
#undef _mm512_castsi256_si512
#undef _mm512_inserti64x4
#define _mm512_castsi256_si512(low) (low)
#define _mm512_inserti64x4(low, high, place)                                                       \
    ((union {                                                                                      \
         __m256i halves[2];                                                                        \
         __m512i all;                                                                              \
     }){{low, high}}                                                                               \
         .all)
// NOLINTEND(bugprone-reserved-identifier)
