// The media module, over libvips. Each format goes to its own loader, so a file never reaches the
// many others that the library has.
#include "engine/media/module.h"

#include <vips/vips.h>

static void drop_message(const char *domain, GLogLevelFlags level, const char *text,
                         void *context) {
    (void)domain, (void)level, (void)text, (void)context;
}

static const char *start(void) {
    g_log_set_handler("VIPS", G_LOG_LEVEL_WARNING | G_LOG_LEVEL_INFO, drop_message, NULL);
    if (VIPS_INIT("pagoda")) return NULL;
    vips_concurrency_set(1);
    vips_cache_set_max(0); // it would keep pointers to files
    return vips_version_string();
}

// Reads the header. Pixels are decoded when they are asked for: row by row, or else all at once.
static VipsImage *load(PictureFormat format, Text file, VipsAccess access) {
    static int (*const LOADERS[])(void *, size_t, VipsImage **,
                                  ...) = {[PICTURE_JPEG] = vips_jpegload_buffer,
                                          [PICTURE_PNG] = vips_pngload_buffer,
                                          [PICTURE_WEBP] = vips_webpload_buffer,
                                          [PICTURE_GIF] = vips_gifload_buffer};
    VipsImage *image = NULL;
    int failed =
        format == PICTURE_BMP
            ? vips_magickload_buffer((void *)file.data, file.size, &image, "fail_on",
                                     VIPS_FAIL_ON_ERROR, NULL)
            : LOADERS[format]((void *)file.data, file.size, &image, "access", access, "memory",
                              access == VIPS_ACCESS_RANDOM, "fail_on", VIPS_FAIL_ON_ERROR, NULL);
    return failed ? NULL : image;
}

static void finish(VipsImage *image) {
    if (image) g_object_unref(image);
    vips_error_clear();
}

// Its loader cannot read the header alone. The oldest header has sides of two bytes, and the others
// of four, with a negative height for rows that go from the top down.
//
// The loader is ImageMagick, which picks a decoder by the bytes. So a file is refused if it wraps
// a JPEG or PNG, whose size the header need not tell, or has letters in place of its own size,
// where other formats have their signatures.
static bool measure_bmp(Text file, Size *size) {
    enum { OLDEST_HEADER_BYTES = 12, AS_JPEG = 4, AS_PNG = 5, MOST_BYTES = 1 << 29 };
    struct __attribute__((packed)) {
        char signature[2];
        uint32_t file_bytes, reserved, pixel_offset, header_bytes;
        union {
            uint16_t shorts[2];
            int32_t words[2];
        };
        uint32_t depth, compression;
    } header = {0};
    memcpy(&header, file.data, MIN(file.size, sizeof header));
    bool is_oldest = header.header_bytes == OLDEST_HEADER_BYTES;
    *size = is_oldest ? (Size){header.shorts[0], header.shorts[1]}
                      : (Size){header.words[0], abs(MAX(header.words[1], -INT32_MAX))};
    return header.file_bytes < MOST_BYTES &&
           (is_oldest || (header.compression != AS_JPEG && header.compression != AS_PNG));
}

static bool measure(PictureFormat format, Text file, Size *size) {
    if (format == PICTURE_BMP) return measure_bmp(file, size);
    VipsImage *image = load(format, file, VIPS_ACCESS_SEQUENTIAL);
    if (image)
        *size = vips_image_get_orientation_swap(image) ? (Size){image->Ysize, image->Xsize}
                                                       : (Size){image->Xsize, image->Ysize};
    finish(image);
    return image != NULL;
}

static bool check(PictureFormat format, Text file) {
    VipsImage *image = load(format, file, VIPS_ACCESS_SEQUENTIAL), *column = NULL;
    // One column takes the decoding of all rows, and hardly any other work.
    bool ok = image && !vips_extract_area(image, &column, 0, 0, 1, image->Ysize, NULL) &&
              !vips_avg(column, &(double){0}, NULL);
    finish(column);
    finish(image);
    return ok;
}

// Puts `next` in the place of `*image`, unless the operation has failed.
static bool advance(VipsImage **image, int failed, VipsImage **next) {
    if (failed) return false;
    g_object_unref(*image);
    *image = *next;
    return true;
}

static uint8_t *decode(PictureFormat format, Text file, Size size) {
    VipsImage *image = load(format, file, VIPS_ACCESS_SEQUENTIAL), *next;
    if (image && vips_image_get_orientation(image) != 1) {
        finish(image);
        image = load(format, file, VIPS_ACCESS_RANDOM);
    }
    VipsArrayDouble *white = vips_array_double_newv(1, 255.0);
    bool ok =
        image && advance(&image, vips_autorot(image, &next, NULL), &next) &&
        advance(&image, vips_colourspace(image, &next, VIPS_INTERPRETATION_sRGB, NULL), &next) &&
        (image->Bands == 3 ||
         advance(&image, vips_flatten(image, &next, "background", white, NULL), &next)) &&
        image->Bands == 3 && image->BandFmt == VIPS_FORMAT_UCHAR && image->Xsize == size.width &&
        image->Ysize == size.height;
    uint8_t *pixels = ok ? vips_image_write_to_memory(image, NULL) : NULL;
    vips_area_unref(VIPS_AREA(white));
    finish(image);
    return pixels;
}

__attribute__((visibility("default")))
const MediaModule MEDIA_MODULE_SYMBOL = {start, measure, check, decode};
