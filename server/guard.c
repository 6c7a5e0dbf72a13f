#include "server/guard.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <nettle/memops.h>
#include <nettle/sha2.h>
#include <stdio.h>
#include <strings.h>

enum { MAX_KEY_FILE_BYTES = 1 << 20 };

typedef struct {
    uint8_t bytes[SHA256_DIGEST_SIZE];
} Digest;

// ---- Lists ----

static Text trim(Text text) {
    while (text.size && isspace((unsigned char)text.data[text.size - 1])) text.size--;
    while (text.size && isspace((unsigned char)*text.data)) text = text_slice(text, 1, text.size);
    return text;
}

// Takes the next item off `*list`, without the blanks around it. False if there is none.
static bool list_next(const char **list, const char *separators, Text *item) {
    while (*list && **list) {
        size_t size = strcspn(*list, separators);
        *item = trim((Text){*list, size});
        *list += size + ((*list)[size] != '\0');
        if (item->size) return true;
    }
    return false;
}

static bool same_name(Text a, Text b) {
    return a.size == b.size && !strncasecmp(a.data, b.data, a.size);
}

// ---- Keys ----

// Comparing digests gives away neither a key's bytes nor its length.
static Digest digest_of(Text key) {
    Digest digest;
    struct sha256_ctx hash;
    sha256_init(&hash);
    sha256_update(&hash, key.size, (const uint8_t *)key.data);
    sha256_digest(&hash, sizeof digest.bytes, digest.bytes);
    return digest;
}

// A comment starts at a '#' that opens the line or follows a blank.
static Text without_comment(Text line) {
    for (size_t i = 0; i < line.size; i++) {
        if (line.data[i] == '#' && (!i || isblank((unsigned char)line.data[i - 1])))
            return trim(text_slice(line, 0, i));
    }
    return line;
}

static bool guard_add_keys(Guard *guard, const char *list, bool is_file, const char *source,
                           Error *error) {
    size_t old_size = guard->key_digests.size;
    for (Text key; list_next(&list, is_file ? "\r\n" : ",", &key);) {
        if (is_file) key = without_comment(key);
        Digest digest = digest_of(key);
        if (key.size) buffer_append(&guard->key_digests, &digest, sizeof digest);
    }
    if (guard->key_digests.failed) return error_memory(error);
    return guard->key_digests.size > old_size ||
           error_set(error, ERROR_INVALID, "%s holds no API key", source);
}

static bool guard_read_keys(Guard *guard, const char *path, Error *error) {
    Buffer file = {0};
    bool ok = buffer_read_file(&file, path, MAX_KEY_FILE_BYTES, error);
    Text text = text_without_byte_order_mark(buffer_text(&file));
    if (ok && memchr(text.data, '\0', text.size))
        ok = error_set(error, ERROR_INVALID, "%s is not UTF-8 text; save it as that", path);
    ok = ok && guard_add_keys(guard, text.data, true, path, error);
    buffer_free(&file);
    return ok;
}

bool guard_has_keys(const Guard *guard) {
    return guard->key_digests.size > 0;
}

static bool guard_has_key(const Guard *guard, const char *key) {
    Digest given = digest_of(trim(text_of(key)));
    const Digest *known = BUFFER_ITEMS(&guard->key_digests, Digest);
    int matches = 0;
    for (size_t i = 0; i < BUFFER_COUNT(&guard->key_digests, Digest); i++)
        matches |= memeql_sec(&given, &known[i], sizeof given);
    return matches;
}

bool guard_knows_key(const Guard *guard, const char *authorization, const char *api_key) {
    static const char scheme[] = "Bearer ";
    bool is_bearer = authorization && !strncasecmp(authorization, scheme, strlen(scheme));
    return (is_bearer && guard_has_key(guard, authorization + strlen(scheme))) ||
           (api_key && guard_has_key(guard, api_key));
}

// ---- Hosts and origins ----

// Of "name:80" or "[::1]:80", all but the port and a final dot.
static Text host_name(Text host) {
    const char *colon = memrchr(host.data, ':', host.size);
    if (colon && !text_ends_with(host, TEXT("]"))) host.size = (size_t)(colon - host.data);
    host.size -= text_ends_with(host, TEXT("."));
    return host;
}

// What follows the scheme, or an empty text for an origin such as "null".
static Text origin_host(Text origin) {
    const char *mark = memmem(origin.data, origin.size, "://", strlen("://"));
    if (!mark) return TEXT("");
    return text_slice(origin, (size_t)(mark - origin.data) + strlen("://"), origin.size);
}

// Browsers never ask DNS for these.
static bool is_localhost(Text name) {
    const char *dot = memrchr(name.data, '.', name.size);
    size_t start = dot ? (size_t)(dot + 1 - name.data) : 0;
    return same_name(text_slice(name, start, name.size), TEXT("localhost"));
}

static bool is_address(Text name) {
    char string[INET_ADDRSTRLEN + 1]; // so that what is cut short is no address
    struct in_addr address;
    snprintf(string, sizeof string, "%.*s", (int)name.size, name.data);
    return *string == '[' || inet_pton(AF_INET, string, &address) == 1;
}

bool guard_knows_host(const Guard *guard, const char *host) {
    Text name = host_name(trim(text_of(host)));
    const char *list = guard->settings->allowed_hosts;
    for (Text item; list_next(&list, ",", &item);) {
        if (text_is(item, "*") || same_name(host_name(item), name)) return true;
    }
    return is_address(name) || is_localhost(name) ||
           same_name(name, text_of(guard->settings->host));
}

bool guard_knows_origin(const Guard *guard, const char *origin) {
    Text name = host_name(origin_host(text_of(origin)));
    bool is_local = is_localhost(name) || text_is(name, "127.0.0.1") || text_is(name, "[::1]");
    const char *list = guard->settings->cors_origins;
    for (Text item; list_next(&list, ",", &item);) {
        item.size -= text_ends_with(item, TEXT("/"));
        if (text_is(item, "*") || same_name(item, text_of(origin)) ||
            (is_local && same_name(item, TEXT("localhost"))))
            return true;
    }
    return false;
}

bool guard_is_same_origin(const char *origin, const char *host) {
    return host && *host && same_name(origin_host(text_of(origin)), text_of(host));
}

// ---- Opening ----

// An origin without its scheme would silently match nothing.
static bool check_origins(const char *list, Error *error) {
    for (Text item; list_next(&list, ",", &item);) {
        Text host = origin_host(item);
        host.size -= text_ends_with(host, TEXT("/"));
        bool is_origin =
            host.size && !memchr(host.data, '/', host.size) && !memchr(host.data, '*', host.size);
        if (!is_origin && !text_is(item, "*") && !same_name(item, TEXT("localhost"))) {
            return error_set(error, ERROR_INVALID,
                             "--cors-origins takes *, localhost and origins such as "
                             "https://example.com, not '%.*s'",
                             TEXT_ARGS(item));
        }
    }
    return true;
}

bool guard_open(Guard *guard, const Settings *settings, Error *error) {
    *guard = (Guard){.settings = settings};
    return check_origins(settings->cors_origins, error) &&
           (!settings->api_key ||
            guard_add_keys(guard, settings->api_key, false, "--api-key", error)) &&
           (!settings->api_key_file || guard_read_keys(guard, settings->api_key_file, error));
}

void guard_close(Guard *guard) {
    buffer_free(&guard->key_digests);
}
