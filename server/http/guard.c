#include "server/http/guard.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <nettle/memops.h>
#include <nettle/sha2.h>
#include <stdio.h>
#include <strings.h>
#include <unistd.h>

#include "base/common.h"

enum { MAX_KEY_FILE_BYTES = 1 << 20 };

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
static KeyDigest digest_of(Text key) {
    KeyDigest digest;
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
        KeyDigest digest = digest_of(key);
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

static bool keys_include(const Buffer *digests, const KeyDigest *given) {
    const KeyDigest *known = BUFFER_ITEMS(digests, KeyDigest);
    int matches = 0;
    for (size_t i = 0; i < BUFFER_COUNT(digests, KeyDigest); i++)
        matches |= memeql_sec(given, &known[i], sizeof *given);
    return matches;
}

// A key that is listed twice is one key.
static bool keys_are_several(const Buffer *digests) {
    const KeyDigest *known = BUFFER_ITEMS(digests, KeyDigest);
    for (size_t i = 1; i < BUFFER_COUNT(digests, KeyDigest); i++) {
        if (!memeql_sec(known, &known[i], sizeof *known)) return true;
    }
    return false;
}

bool guard_has_keys(const Guard *guard, KeyKind kind) {
    return guard->digests[kind].size > 0;
}

// Whether only an admin key may control the models: if there is one, or there are several API keys.
static bool guard_needs_admin(const Guard *guard) {
    return guard_has_keys(guard, KEY_ADMIN) || keys_are_several(&guard->digests[KEY_API]);
}

static Caller guard_look_up(const Guard *guard, const char *key) {
    if (!key) return (Caller){0};
    KeyDigest digest = digest_of(text_trim(text_of(key)));
    bool is_admin = keys_include(&guard->digests[KEY_ADMIN], &digest);
    if (!is_admin && !keys_include(&guard->digests[KEY_API], &digest)) return (Caller){0};
    return (Caller){.has_key = true, .digest = digest, .is_admin = is_admin};
}

Caller guard_identify(const Guard *guard, const char *authorization, const char *api_key) {
    static const char scheme[] = "Bearer ";
    bool is_bearer = authorization && !strncasecmp(authorization, scheme, strlen(scheme));
    Caller caller = guard_look_up(guard, is_bearer ? authorization + strlen(scheme) : NULL);
    Caller other = guard_look_up(guard, api_key);
    if (!caller.has_key || (other.is_admin && !caller.is_admin)) caller = other;
    caller.may_control = caller.is_admin || !guard_needs_admin(guard);
    return caller;
}

bool guard_knows_caller(const Guard *guard, const Caller *caller) {
    if (!caller->has_key) return !guard_has_keys(guard, KEY_API);
    return keys_include(&guard->digests[KEY_API], &caller->digest) ||
           keys_include(&guard->digests[KEY_ADMIN], &caller->digest);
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

// Whether `name` is `domain`, or a name under it.
static bool is_in_domain(Text name, Text domain) {
    if (name.size < domain.size) return false;
    size_t start = name.size - domain.size;
    return (!start || name.data[start - 1] == '.') &&
           text_equal_in_any_case(text_slice(name, start, name.size), domain);
}

// Browsers never ask DNS for these.
static bool is_localhost(Text name) {
    return is_in_domain(name, TEXT("localhost"));
}

static bool is_address(Text name) {
    char string[INET_ADDRSTRLEN + 1]; // so that what is cut short is no address
    struct in_addr address;
    snprintf(string, sizeof string, "%.*s", (int)name.size, name.data);
    return *string == '[' || inet_pton(AF_INET, string, &address) == 1;
}

// What containers call each other. None of these ends in a top-level domain of the public DNS.
// Kubernetes' SERVICE.NAMESPACE in general may, as in "pagoda.dev".
static bool is_service_name(Text name) {
    static const char *const DOMAINS[] = {"svc", "cluster.local", "default", "internal", "podman"};
    for (size_t i = 0; i < COUNT_OF(DOMAINS); i++) {
        if (is_in_domain(name, text_of(DOMAINS[i]))) return true;
    }
    const char *dot = memrchr(name.data, '.', name.size);
    if (!dot) return name.size > 0;
    // Compose's SERVICE.PROJECT_NETWORK, or a namespace such as "ml-serving". A top-level domain is
    // all letters, unless it is "xn--" and a code.
    Text last = text_slice(name, (size_t)(dot + 1 - name.data), name.size);
    size_t letter_count = 0;
    while (letter_count < last.size && isalpha((uint8_t)last.data[letter_count])) letter_count++;
    return letter_count < last.size &&
           !text_equal_in_any_case(text_slice(last, 0, MIN(last.size, 4)), TEXT("xn--"));
}

// "box.example.com" is also "box.local", by multicast DNS.
static bool is_machine_name(const Guard *guard, Text name) {
    Text own = text_of(guard->machine_name);
    return (own.size && text_equal_in_any_case(name, own)) ||
           (text_equal_in_any_case(text_take_until(&name, '.'), text_take_until(&own, '.')) &&
            text_equal_in_any_case(name, TEXT("local")));
}

bool guard_knows_host(const Guard *guard, const char *host) {
    Text name = host_name(text_trim(text_of(host)));
    const char *list = guard->settings->allowed_hosts;
    for (Text item; list_next(&list, ",", &item);) {
        if (text_is(item, "*") || text_equal_in_any_case(host_name(item), name)) return true;
    }
    return is_address(name) || is_localhost(name) || is_service_name(name) ||
           is_machine_name(guard, name) ||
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
    if (gethostname(guard->machine_name, sizeof guard->machine_name))
        return error_errno(error, "cannot read this machine's name");
    return check_origins(settings->cors_origins, error) &&
           keys_load(&guard->digests[KEY_API], "--api-key", settings->api_key,
                     settings->api_key_file, error) &&
           keys_load(&guard->digests[KEY_ADMIN], "--admin-key", settings->admin_key,
                     settings->admin_key_file, error);
}

void guard_close(Guard *guard) {
    for (KeyKind kind = 0; kind < KEY_KIND_COUNT; kind++) buffer_free(&guard->digests[kind]);
}
