// How a picture is resized and cut into *views*, each of which a tower encodes by itself. Plain
// values, for any thread.
#pragma once

#include "base/common.h"

typedef struct {
    int width, height;
} Size;

// They have the numbers that a processor's `resample` gives them.
typedef enum { FILTER_LANCZOS = 1, FILTER_BILINEAR = 2, FILTER_BICUBIC = 3 } Filter;

// The views are the tiles, row by row, and then the whole picture at the size of one.
typedef struct {
    Size sizes[2]; // the picture is resized to each in turn
    Size view;
    int tile_columns, tile_rows; // 0 without tiles
} Layout;

static inline Layout layout_whole(Size size) {
    return (Layout){{size, size}, size};
}

static inline int layout_view_count(const Layout *layout) {
    return layout->tile_columns * layout->tile_rows + 1;
}
