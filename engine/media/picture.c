#include "engine/media/picture.h"

#include <dlfcn.h>
#include <nettle/sha2.h>
#include <pthread.h>
#include <stdlib.h>

#include "engine/media/resize.h"

// A '?' in a signature stands for any byte.
static const struct {
    const char *name, *signature;
} FORMATS[] = {[PICTURE_JPEG] = {"JPEG", "\xff\xd8\xff"},
               [PICTURE_PNG] = {"PNG", "\x89PNG"},
               [PICTURE_WEBP] = {"WebP", "RIFF????WEBP"},
               [PICTURE_GIF] = {"GIF", "GIF8"},
               [PICTURE_BMP] = {"BMP", "BM"}};

static const MediaModule *module;
static const char *library_version;
static Error module_problem;

// It is found beside the program, through its run path.
static void module_load(void) {
    void *library = dlopen("pagoda-media.so", RTLD_LAZY);
    const MediaModule *found = library ? dlsym(library, MEDIA_MODULE_NAME) : NULL;
    library_version = found ? found->start() : NULL;
    if (library_version) {
        module = found;
        return;
    }
    error_set(&module_problem, ERROR_SYSTEM,
              "cannot be decoded without the media module, which needs libvips (%s)",
              found ? "that does not start" : dlerror());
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

static bool picture_measure(Picture *picture, Error *error) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, module_load);
    if (!module) {
        *error = module_problem;
        return false;
    }
    Size *size = &picture->size;
    if (!module->measure(picture->format, picture->file, size) || size->width < 1 ||
        size->height < 1)
        return refuse_damaged(picture, error);
    if (MAX(size->width, size->height) <= PICTURE_MOST_SIDE &&
        (int64_t)size->width * size->height <= PICTURE_MOST_PIXELS)
        return true;
    return error_set(error, ERROR_INVALID,
                     "has %d by %d pixels, and the limits are %d in all and %d each way",
                     size->width, size->height, PICTURE_MOST_PIXELS, PICTURE_MOST_SIDE);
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
    sha256_update(&hash, strlen(library_version) + 1, (const uint8_t *)library_version);
    sha256_update(&hash, file.size, (const uint8_t *)file.data);
    sha256_digest(&hash, sizeof picture->digest, picture->digest);
    return true;
}

bool picture_check(const Picture *picture, Error *error) {
    return module->check(picture->format, picture->file) || refuse_damaged(picture, error);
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
    uint8_t *pixels = module->decode(picture->format, picture->file, picture->size);
    if (!pixels) {
        refuse_damaged(picture, error);
        return NULL;
    }
    pixels = resize_over(pixels, picture->size, layout->sizes[0], filter);
    pixels = resize_over(pixels, layout->sizes[0], layout->sizes[1], filter);
    if (pixels && layout->tile_columns) {
        uint8_t *whole = pixels;
        pixels = cut_views(whole, layout, filter);
        free(whole);
    }
    if (!pixels) error_memory(error);
    return pixels;
}
