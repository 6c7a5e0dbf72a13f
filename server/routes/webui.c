#include "server/routes/webui.h"

#include <inttypes.h>
#include <stdio.h>
#include <xxhash.h>

#include "base/common.h"
#include "server/api/api.h"

#define POLICY                                                                                     \
    "default-src 'none'; script-src 'self'; style-src 'self'; font-src 'self'; "                   \
    "img-src 'self' blob:; connect-src 'self'; base-uri 'none'; form-action 'none'; "              \
    "frame-ancestors 'none'"

// WEBUI_LIST has a line FILE_AT(number, "name") for each file in WEBUI_FOLDER.
#define FILE_AT(number, name)                                                                      \
    __asm__(".pushsection .rodata\n"                                                               \
            "plain_" #number ": .incbin \"" WEBUI_FOLDER "/" name "\"\n"                           \
            "packed_" #number ": .incbin \"" WEBUI_FOLDER "/" name ".gz\"\n"                       \
            "end_" #number ":\n.popsection");                                                      \
    __attribute__((visibility("hidden"))) extern const char plain_##number[], packed_##number[],   \
        end_##number[];
#include WEBUI_LIST
#undef FILE_AT

typedef struct {
    const char *name;
    const char *plain, *packed, *end; // each starts where the one before ends
} File;

static const File FILES[] = {
#define FILE_AT(number, name) {name, plain_##number, packed_##number, end_##number},
#include WEBUI_LIST
};

static const char *type_of(Text name) {
    static const char *const TYPES[][2] = {
        {".html", "text/html; charset=utf-8"},
        {".js", "text/javascript; charset=utf-8"},
        {".css", "text/css; charset=utf-8"},
        {".svg", "image/svg+xml"},
        {".woff2", "font/woff2"},
    };
    for (size_t i = 0; i < COUNT_OF(TYPES); i++) {
        if (text_ends_with(name, text_of(TYPES[i][0]))) return TYPES[i][1];
    }
    return "text/plain; charset=utf-8";
}

static bool header_has(const Exchange *exchange, const char *name, const char *part) {
    return strstr(exchange_header(exchange, name) ?: "", part) != NULL;
}

static void reply_with_file(Exchange *exchange, const File *file) {
    Text plain = {file->plain, (size_t)(file->packed - file->plain)};
    Text packed = {file->packed, (size_t)(file->end - file->packed)};
    bool packs = header_has(exchange, "Accept-Encoding", "gzip");
    char tag[32];
    snprintf(tag, sizeof tag, "W/\"%" PRIx64 "\"", XXH3_64bits(packed.data, packed.size));
    bool is_known = header_has(exchange, "If-None-Match", tag);
    Buffer body = {0};
    if (!is_known) buffer_append_text(&body, packs ? packed : plain);
    if (!is_known && packs) exchange_add_header(exchange, "Content-Encoding", "gzip");
    exchange_add_header(exchange, "Content-Type", type_of(text_of(file->name)));
    exchange_add_header(exchange, "Vary", "Accept-Encoding");
    exchange_add_header(exchange, "ETag", tag);
    exchange_add_header(exchange, "Cache-Control", "no-cache");
    exchange_add_header(exchange, "Content-Security-Policy", POLICY);
    exchange_add_header(exchange, "X-Content-Type-Options", "nosniff");
    exchange_reply(exchange, is_known ? STATUS_NOT_MODIFIED : STATUS_OK, &body);
}

bool webui_reply(Exchange *exchange) {
    const char *path = exchange_request(exchange)->path;
    bool is_page = !strcmp(path, "/");
    const char *name = is_page ? "index.html" : path + strlen("/ui/");
    for (const File *file = FILES; file < FILES + COUNT_OF(FILES); file++) {
        if (strcmp(file->name, name) != 0) continue;
        if (!is_page) exchange_skip_log(exchange);
        reply_with_file(exchange, file);
        return true;
    }
    return false;
}
