// The AMX instructions. Tiles are named by literal numbers. GCC's intrinsics do not declare the
// memory that they read, so it may drop or move the stores that fill it.
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef struct {
    _Alignas(64) uint8_t palette;
    uint8_t reserved[15];
    uint16_t row_bytes[16];
    uint8_t row_counts[16];
} AmxShapes;

#ifndef AMX_START // a test has its own
#define AMX_START(shapes) __asm__ volatile("ldtilecfg %0" ::"m"(*(shapes)))
// A thread that holds no tiles is quicker to switch, and lets its core idle deeply.
#define AMX_END() __asm__ volatile("tilerelease")
#define AMX_ZERO(tile) __asm__ volatile("tilezero %tmm" #tile)
// NOLINTBEGIN(bugprone-macro-parentheses): asm takes only a bare string
#define AMX_MOVE(instruction, rows, stride)                                                        \
    __asm__ volatile(instruction ::"r"(rows), "r"((size_t)(stride)) : "memory")
// NOLINTEND(bugprone-macro-parentheses)
#define AMX_LOAD(tile, rows, stride) AMX_MOVE("tileloadd (%0,%1), %%tmm" #tile, rows, stride)
// For rows that are not read again soon.
#define AMX_STREAM(tile, rows, stride) AMX_MOVE("tileloaddt1 (%0,%1), %%tmm" #tile, rows, stride)
#define AMX_STORE(tile, rows) AMX_MOVE("tilestored %%tmm" #tile ", (%0,%1)", rows, 64)
// totals += signed inputs times codes
#define AMX_DOT_SIGNED(totals, inputs, codes)                                                      \
    __asm__ volatile("tdpbssd %tmm" #codes ", %tmm" #inputs ", %tmm" #totals)
#define AMX_DOT_UNSIGNED(totals, inputs, codes)                                                    \
    __asm__ volatile("tdpbsud %tmm" #codes ", %tmm" #inputs ", %tmm" #totals)
// sums += inputs times weights, in BF16
#define AMX_DOT_BFLOATS(sums, inputs, weights)                                                     \
    __asm__ volatile("tdpbf16ps %tmm" #weights ", %tmm" #inputs ", %tmm" #sums)
#endif
