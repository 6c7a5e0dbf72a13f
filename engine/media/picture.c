#include "engine/media/picture.h"

#include <nettle/sha2.h>
#include <pthread.h>
#include <stdlib.h>

#include "base/machine.h"
#include "engine/media/resize.h"

enum {
    LARGE_PIXELS = 16 << 20,
    DECODER_PIXEL_BYTES = 12, // the most that was measured, for an interlaced PNG of 16 bits
};

// A '?' in a signature stands for any byte.
static const struct {
    const char *name, *signature;
} FORMATS[] = {[PICTURE_JPEG] = {"JPEG", "\xff\xd8\xff"},
               [PICTURE_PNG] = {"PNG", "\x89PNG"},
               [PICTURE_WEBP] = {"WebP", "RIFF????WEBP"},
               [PICTURE_GIF] = {"GIF", "GIF8"},
               [PICTURE_BMP] = {"BMP", "BM"}};

static MediaLibrary library = {"pagoda-media.so", MEDIA_MODULE_NAME,
                               "pictures need the media module, and that needs libvips"};

static const MediaModule *module(void) {
    return library.functions;
}

bool picture_load_module(Error *error) {
    return media_library_load(&library, error);
}

static bool has_signature(Text file, const char *signature) {
    for (size_t i = 0; signature[i]; i++) {
        if (i == file.size || (signature[i] != '?' && signature[i] != file.data[i])) return false;
    }
    return true;
}

static bool refuse_damaged(const Picture *picture, Error *error) {
    return error_set(error, ERROR_INVALID, "is a %s file that is damaged or cut short",
                     FORMATS[picture->format].name);
}

// A marker is 0xff and a code. Most have a length after that, and a scan's data follows its marker.
static int count_jpeg_scans(Text file) {
    enum { FIRST_MARKER = 0xc0, FIRST_RESTART = 0xd0, END = 0xd9, SCAN = 0xda, FILL = 0xff };
    const uint8_t *bytes = (const uint8_t *)file.data, *found;
    int count = 0;
    for (size_t at = 0;
         at + 3 < file.size && (found = memchr(bytes + at, FILL, file.size - at - 3));) {
        int code = found[1];
        if (code == END) break;
        count += code == SCAN;
        bool has_length =
            code >= FIRST_MARKER && code != FILL && (code < FIRST_RESTART || code > END);
        at = (size_t)(found - bytes) + (has_length ? 2 + (found[2] << 8 | found[3]) : 1);
    }
    return count;
}

static int64_t picture_pixels(const Picture *picture) {
    return (int64_t)picture->size.width * picture->size.height;
}

static bool picture_measure(Picture *picture, Error *error) {
    Size *size = &picture->size;
    if (!module()->measure(picture->format, picture->file, size) || size->width < 1 ||
        size->height < 1)
        return refuse_damaged(picture, error);
    bool is_bmp = picture->format == PICTURE_BMP;
    int most_pixels = is_bmp ? BMP_MOST_PIXELS : PICTURE_MOST_PIXELS;
    int most_side = is_bmp ? BMP_MOST_SIDE : PICTURE_MOST_SIDE;
    if (MAX(size->width, size->height) > most_side || picture_pixels(picture) > most_pixels)
        return error_set(error, ERROR_INVALID,
                         "has %d by %d pixels, and the limits for %s are %d in all and %d each way",
                         size->width, size->height, FORMATS[picture->format].name, most_pixels,
                         most_side);
    return picture->format != PICTURE_JPEG ||
           count_jpeg_scans(picture->file) <= PICTURE_MOST_SCANS ||
           error_set(error, ERROR_INVALID, "is a JPEG file of more than %d scans",
                     PICTURE_MOST_SCANS);
}

bool picture_open(Picture *picture, Text file, Error *error) {
    *picture = (Picture){file};
    if (!file.size) return error_set(error, ERROR_INVALID, "is empty");
    if (file.size > PICTURE_MOST_BYTES)
        return error_set(error, ERROR_INVALID, "has %zu bytes, and the limit is %d", file.size,
                         PICTURE_MOST_BYTES);
    while (!has_signature(file, FORMATS[picture->format].signature)) {
        if (++picture->format == COUNT_OF(FORMATS))
            return error_set(error, ERROR_UNSUPPORTED, "is not a JPEG, PNG, WebP, GIF or BMP file");
    }
    if (!picture_measure(picture, error)) return false;
    struct sha256_ctx hash;
    sha256_init(&hash);
    sha256_update(&hash, strlen(library.version) + 1, (const uint8_t *)library.version);
    sha256_update(&hash, file.size, (const uint8_t *)file.data);
    sha256_digest(&hash, sizeof picture->digest, picture->digest);
    return true;
}

// ---- Decoding ----

// A file of a few bytes can ask for a gigabyte. So large pictures are decoded one at a time, and
// only if that much is free.
static pthread_mutex_t large_lock = PTHREAD_MUTEX_INITIALIZER;

static bool decoding_begin(const Picture *picture, Error *error) {
    if (picture_pixels(picture) <= LARGE_PIXELS) return true;
    pthread_mutex_lock(&large_lock);
    uint64_t bytes = (uint64_t)picture_pixels(picture) * DECODER_PIXEL_BYTES;
    if (bytes <= machine_free_bytes("")) return true;
    pthread_mutex_unlock(&large_lock);
    return error_set(error, ERROR_INVALID,
                     "may take %.0f MiB to decode, which this server does not have free",
                     mebibytes(bytes));
}

static void decoding_end(const Picture *picture) {
    if (picture_pixels(picture) > LARGE_PIXELS) pthread_mutex_unlock(&large_lock);
}

bool picture_check(const Picture *picture, Error *error) {
    if (!decoding_begin(picture, error)) return false;
    bool ok = module()->check(picture->format, picture->file);
    decoding_end(picture);
    return ok || refuse_damaged(picture, error);
}

// Frees `pixels`, or returns them. NULL if they are, or if memory runs out.
static uint8_t *resize_over(uint8_t *pixels, Size from, Size to, Filter filter) {
    if (!pixels || (from.width == to.width && from.height == to.height)) return pixels;
    uint8_t *resized = malloc(size_bytes_of(to));
    bool ok = resized && resize(pixels, from, resized, to, filter);
    free(pixels);
    if (!ok) free(resized);
    return ok ? resized : NULL;
}

static uint8_t *cut_views(const uint8_t *pixels, const Layout *layout, Filter filter) {
    Size view = layout->view;
    size_t row_bytes = 3 * (size_t)view.width, stride = row_bytes * layout->tile_columns;
    uint8_t *views = malloc(layout_view_count(layout) * size_bytes_of(view)), *next = views;
    for (int tile = 0; views && tile < layout_view_count(layout) - 1; tile++) {
        const uint8_t *corner = pixels + tile / layout->tile_columns * view.height * stride +
                                tile % layout->tile_columns * row_bytes;
        for (int row = 0; row < view.height; row++, next += row_bytes)
            memcpy(next, corner + row * stride, row_bytes);
    }
    if (views && resize(pixels, layout->sizes[1], next, view, filter)) return views;
    free(views);
    return NULL;
}

uint8_t *picture_decode_views(const Picture *picture, const Layout *layout, Filter filter,
                              Error *error) {
    if (!decoding_begin(picture, error)) return NULL;
    uint8_t *pixels = module()->decode(picture->format, picture->file, picture->size);
    bool is_whole = pixels || refuse_damaged(picture, error);
    pixels = resize_over(pixels, picture->size, layout->sizes[0], filter);
    decoding_end(picture);
    if (!is_whole) return NULL;
    pixels = resize_over(pixels, layout->sizes[0], layout->sizes[1], filter);
    if (pixels && layout->tile_columns) {
        uint8_t *whole = pixels;
        pixels = cut_views(whole, layout, filter);
        free(whole);
    }
    if (!pixels) error_memory(error);
    return pixels;
}
