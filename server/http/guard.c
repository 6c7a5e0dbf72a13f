#include "server/http/guard.h"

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

// Takes the next item off `*list`, without the blanks around it. False if there is none.
static bool list_next(const char **list, const char *separators, Text *item) {
    while (*list && **list) {
        size_t size = strcspn(*list, separators);
        *item = text_trim((Text){*list, size});
        *list += size + ((*list)[size] != '\0');
        if (item->size) return true;
    }
    return false;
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
            return text_trim(text_slice(line, 0, i));
    }
    return line;
}

static bool keys_add(Buffer *digests, const char *list, bool is_file, const char *source,
                     Error *error) {
    size_t old_size = digests->size;
    for (Text key; list_next(&list, is_file ? "\r\n" : ",", &key);) {
        if (is_file) key = without_comment(key);
        Digest digest = digest_of(key);
        if (key.size) buffer_append(digests, &digest, sizeof digest);
    }
    if (digests->failed) return error_memory(error);
    return digests->size > old_size ||
           error_set(error, ERROR_INVALID, "%s holds no API key", source);
}

static bool keys_load(Buffer *digests, const char *flag, const char *list, const char *path,
                      Error *error) {
    if (list && !keys_add(digests, list, false, flag, error)) return false;
    if (!path) return true;
    Buffer file = {0};
    bool ok = buffer_read_typed_file(&file, path, MAX_KEY_FILE_BYTES, error) &&
              keys_add(digests, buffer_text(&file).data, true, path, error);
    buffer_free(&file);
    return ok;
}

static bool keys_include(const Buffer *digests, const char *key) {
    Digest given = digest_of(text_trim(text_of(key)));
    const Digest *known = BUFFER_ITEMS(digests, Digest);
    int matches = 0;
    for (size_t i = 0; i < BUFFER_COUNT(digests, Digest); i++)
        matches |= memeql_sec(&given, &known[i], sizeof given);
    return matches;
}

bool guard_has_keys(const Guard *guard, KeyKind kind) {
    return guard->digests[kind].size > 0;
}

bool guard_knows_key(const Guard *guard, KeyKind kind, const char *authorization,
                     const char *api_key) {
    static const char scheme[] = "Bearer ";
    bool is_bearer = authorization && !strncasecmp(authorization, scheme, strlen(scheme));
    return (is_bearer && keys_include(&guard->digests[kind], authorization + strlen(scheme))) ||
           (api_key && keys_include(&guard->digests[kind], api_key));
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
    return text_equal_in_any_case(text_slice(name, start, name.size), TEXT("localhost"));
}

static bool is_address(Text name) {
    char string[INET_ADDRSTRLEN + 1]; // so that what is cut short is no address
    struct in_addr address;
    snprintf(string, sizeof string, "%.*s", (int)name.size, name.data);
    return *string == '[' || inet_pton(AF_INET, string, &address) == 1;
}

bool guard_knows_host(const Guard *guard, const char *host) {
    Text name = host_name(text_trim(text_of(host)));
    const char *list = guard->settings->allowed_hosts;
    for (Text item; list_next(&list, ",", &item);) {
        if (text_is(item, "*") || text_equal_in_any_case(host_name(item), name)) return true;
    }
    return is_address(name) || is_localhost(name) ||
           text_equal_in_any_case(name, text_of(guard->settings->host));
}

bool guard_knows_origin(const Guard *guard, const char *origin) {
    Text name = host_name(origin_host(text_of(origin)));
    bool is_local = is_localhost(name) || text_is(name, "127.0.0.1") || text_is(name, "[::1]");
    const char *list = guard->settings->cors_origins;
    for (Text item; list_next(&list, ",", &item);) {
        item.size -= text_ends_with(item, TEXT("/"));
        if (text_is(item, "*") || text_equal_in_any_case(item, text_of(origin)) ||
            (is_local && text_equal_in_any_case(item, TEXT("localhost"))))
            return true;
    }
    return false;
}

bool guard_is_same_origin(const char *origin, const char *host) {
    return host && *host && text_equal_in_any_case(origin_host(text_of(origin)), text_of(host));
}

// ---- Opening ----

// An origin without its scheme would silently match nothing.
static bool check_origins(const char *list, Error *error) {
    for (Text item; list_next(&list, ",", &item);) {
        Text host = origin_host(item);
        host.size -= text_ends_with(host, TEXT("/"));
        bool is_origin =
            host.size && !memchr(host.data, '/', host.size) && !memchr(host.data, '*', host.size);
        if (!is_origin && !text_is(item, "*") && !text_equal_in_any_case(item, TEXT("localhost"))) {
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
           keys_load(&guard->digests[KEY_API], "--api-key", settings->api_key,
                     settings->api_key_file, error) &&
           keys_load(&guard->digests[KEY_ADMIN], "--admin-key", settings->admin_key,
                     settings->admin_key_file, error);
}

void guard_close(Guard *guard) {
    for (KeyKind kind = 0; kind < KEY_KIND_COUNT; kind++) buffer_free(&guard->digests[kind]);
}
