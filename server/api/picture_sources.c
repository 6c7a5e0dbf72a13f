#include "server/api/picture_sources.h"

#include <fcntl.h>
#include <nettle/base64.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/arena.h"
#include "base/cancel.h"
#include "base/libcurl.h"
#include "base/version.h"
#include "engine/media/picture.h"

enum { MOST_ADDRESS_BYTES = 8192 };

static bool has_scheme(Text address, const char *scheme) {
    return address.size >= strlen(scheme) && !strncasecmp(address.data, scheme, strlen(scheme));
}

static bool is_on_web(Text address) {
    return has_scheme(address, "http://") || has_scheme(address, "https://");
}

bool picture_source_is_outside(Text address) {
    address = text_trim(address);
    return is_on_web(address) || has_scheme(address, "file://");
}

static bool refuse_size(Error *error) {
    return error_set(error, ERROR_INVALID, "is larger than the limit of %d bytes",
                     PICTURE_MOST_BYTES);
}

// ---- Base64 ----

// With either alphabet, with line breaks or blanks, and with or without padding.
static bool read_base64(Text text, Buffer *file, Error *error) {
    struct base64_decode_ctx decoder;
    bool is_for_urls = memchr(text.data, '-', text.size) || memchr(text.data, '_', text.size);
    (is_for_urls ? base64url_decode_init : base64_decode_init)(&decoder);
    size_t size = 0;
    uint8_t *bytes = buffer_extend(file, BASE64_DECODE_LENGTH(text.size) + 1);
    if (!bytes) return error_memory(error);
    bool ok = base64_decode_update(&decoder, &size, bytes, text.size, text.data);
    buffer_truncate(file, size);
    return ok;
}

// The media type is not looked at: the bytes tell.
static bool read_inline(Text address, Buffer *file, Error *error) {
    bool is_url = has_scheme(address, "data:");
    if (is_url) text_take_until(&address, ',');
    error_set(error, ERROR_INVALID,
              is_url ? "is a data URL whose bytes are not base64"
                     : "is neither base64 nor a data, http, https or file URL");
    return read_base64(address, file, error);
}

// ---- The folder ----

// The answer is the same for a file that is missing and one that is outside, links included.
static int open_within(const char *folder, const char *path) {
    char *root = realpath(folder, NULL), *real = realpath(path, NULL);
    size_t size = root ? strlen(root) - (root[1] == '\0') : 0;
    bool is_within = root && real && !strncmp(real, root, size) && real[size] == '/';
    int descriptor = is_within ? open(real, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOFOLLOW) : -1;
    free(root);
    free(real);
    return descriptor;
}

// llama-server's clients give a path from the folder on, and vLLM's a whole one.
static bool read_from_folder(const char *folder, const char *address, Arena *arena, Buffer *file,
                             Error *error) {
    if (!folder)
        return error_set(error, ERROR_INVALID,
                         "names a file, but this server reads none without --media-path");
    int size = 0;
    char *name = curl_easy_unescape(NULL, address + strlen("file://"), 0, &size);
    const char *path = name ? arena_printf(arena, "%s/%s", folder, name) : NULL;
    bool is_whole = path && strlen(name) == (size_t)size;
    int descriptor = is_whole && *name == '/' ? open_within(folder, name) : -1;
    if (is_whole && descriptor < 0) descriptor = open_within(folder, path);
    curl_free(name);
    if (!path) return error_memory(error);
    struct stat status;
    bool ok = (descriptor >= 0 && !fstat(descriptor, &status) && S_ISREG(status.st_mode)) ||
              error_set(error, ERROR_INVALID, "names no file in the folder of --media-path");
    ok = ok && (status.st_size <= PICTURE_MOST_BYTES || refuse_size(error)) &&
         (buffer_extend(file, (size_t)status.st_size) || error_memory(error)) &&
         (read(descriptor, file->data, file->size) == (ssize_t)file->size ||
          error_set(error, ERROR_INVALID, "cannot be read"));
    if (descriptor >= 0) close(descriptor);
    return ok;
}

// ---- Hosts ----

// A name without a port stands for all of its ports.
static bool is_named(const char *hosts, const char *host, const char *port) {
    for (Text rest = text_of(hosts ?: ""); rest.size;) {
        Text item = text_trim(text_take_until(&rest, ','));
        if (!has_scheme(item, host)) continue;
        item = text_slice(item, strlen(host), item.size);
        if (!item.size || (*item.data == ':' && text_is(text_slice(item, 1, item.size), port)))
            return true;
    }
    return false;
}

// libcurl is handed the very URL that was parsed here, so the two cannot differ on its host.
static bool check_url(const char *hosts, CURLU *url, const char *address, bool is_redirect,
                      Error *error) {
    char *host = NULL, *port = NULL;
    const char *verb = is_redirect ? "is redirected to" : "is at";
    bool ok = is_on_web(text_of(address)) && !curl_url_set(url, CURLUPART_URL, address, 0) &&
              !curl_url_get(url, CURLUPART_HOST, &host, 0) &&
              !curl_url_get(url, CURLUPART_PORT, &port, CURLU_DEFAULT_PORT);
    if (!ok) error_set(error, ERROR_INVALID, "%s an address that is no http or https URL", verb);
    ok =
        ok &&
        (is_named(hosts, host, port) ||
         error_set(error, ERROR_INVALID,
                   "%s %.100s:%s, and this server fetches only from hosts that --media-hosts names",
                   verb, host, port));
    curl_free(host);
    curl_free(port);
    return ok;
}

static size_t on_bytes(char *bytes, size_t size, size_t count, void *context) {
    Buffer *file = context;
    buffer_append(file, bytes, size * count);
    return file->failed || file->size > PICTURE_MOST_BYTES ? 0 : size * count;
}

static int on_progress(void *context, curl_off_t total, curl_off_t done, curl_off_t upload_total,
                       curl_off_t upload_done) {
    (void)context, (void)total, (void)done, (void)upload_total, (void)upload_done;
    return !cancel_check(&(Error){0});
}

// One request. Returns its status, or 0.
static long transfer(CURL *curl, CURLU *url, double deadline_seconds, Buffer *file, Error *error) {
    buffer_truncate(file, 0);
    curl_easy_setopt(curl, CURLOPT_CURLU, url);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "pagoda/" PAGODA_VERSION);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS,
                     MAX(1L, (long)((deadline_seconds - clock_seconds()) * 1000)));
    curl_easy_setopt(curl, CURLOPT_MAXFILESIZE, (long)PICTURE_MOST_BYTES);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_bytes);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, file);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_progress);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    CURLcode code = curl_easy_perform(curl);
    long status = 0;
    if (file->failed) {
        error_memory(error);
    } else if (code == CURLE_FILESIZE_EXCEEDED || file->size > PICTURE_MOST_BYTES) {
        refuse_size(error);
    } else if (code || curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status) || !status) {
        error_set(error, ERROR_INVALID, "cannot be fetched: %s", curl_easy_strerror(code));
    }
    return status;
}

// It follows redirects itself, to check each one's host.
static bool fetch(const char *hosts, const char *address, double deadline_seconds, Buffer *file,
                  Error *error) {
    CURL *curl = curl_easy_init();
    CURLU *url = curl_url();
    long status = 0;
    bool ok = (curl && url) || error_memory(error);
    for (int redirect_count = 0; ok && address; redirect_count++) {
        ok = (redirect_count <= FETCH_MOST_REDIRECTS ||
              error_set(error, ERROR_INVALID, "is redirected more than %d times",
                        FETCH_MOST_REDIRECTS)) &&
             check_url(hosts, url, address, redirect_count, error) &&
             (status = transfer(curl, url, deadline_seconds, file, error));
        address = NULL;
        if (ok) curl_easy_getinfo(curl, CURLINFO_REDIRECT_URL, &address);
    }
    curl_easy_cleanup(curl);
    curl_url_cleanup(url);
    return ok && (status == 200 ||
                  error_set(error, ERROR_INVALID,
                            "cannot be fetched: its host answers with the status %ld", status));
}

bool picture_source_read(const PictureSources *sources, Text address, double deadline_seconds,
                         Buffer *file, Error *error) {
    address = text_trim(address);
    if (!picture_source_is_outside(address)) return read_inline(address, file, error);
    if (address.size > MOST_ADDRESS_BYTES || memchr(address.data, 0, address.size))
        return error_set(error, ERROR_INVALID, "is a URL with a NUL, or of more than %d bytes",
                         MOST_ADDRESS_BYTES);
    Arena arena = {0};
    const char *url = arena_copy(&arena, address);
    bool ok = !url                 ? error_memory(error)
              : is_on_web(address) ? fetch(sources->hosts, url, deadline_seconds, file, error)
                                   : read_from_folder(sources->folder, url, &arena, file, error);
    arena_free(&arena);
    return ok;
}
