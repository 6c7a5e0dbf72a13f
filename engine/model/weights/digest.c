#include "engine/model/weights/digest.h"

#include <xxhash.h>
#ifdef __x86_64__
#include <xxh_x86dispatch.h> // the same functions, with the widest instructions at hand
#endif

#include "kernels/device.h"

WeightDigest digest_of_rows(const Weight *weight, int first_row, int row_count, const void *rows) {
    size_t row_bytes = format_row_bytes(weight->format, (size_t)weight->width);
    WeightDigest sum = {0};
    for (int row = 0; row < row_count; row += UPLOAD_ROW_MULTIPLE) {
        XXH128_hash_t hash = XXH3_128bits_withSeed(
            (const char *)rows + row * row_bytes,
            MIN(UPLOAD_ROW_MULTIPLE, row_count - row) * row_bytes, (uint64_t)first_row + row);
        digest_add(&sum, (WeightDigest){{hash.low64, hash.high64}});
    }
    return sum;
}
