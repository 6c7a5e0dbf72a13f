// Who may use the server: API keys, host names and the origins of web pages. It judges the values
// of headers, and knows no HTTP library.
//
// A guard borrows its settings and never changes once open, so any thread may ask it.
#pragma once

#include <limits.h>

#include "config/settings.h"
#include "server/http/caller.h"

typedef enum { KEY_API, KEY_ADMIN, KEY_KIND_COUNT } KeyKind;

typedef struct {
    const Settings *settings;
    Buffer digests[KEY_KIND_COUNT]; // KeyDigest
    char machine_name[HOST_NAME_MAX + 1];
} Guard;

// Fails if a source of keys is named and holds none. Call guard_close afterwards, also on failure.
bool guard_open(Guard *guard, const Settings *settings, Error *error);
void guard_close(Guard *guard);

bool guard_has_keys(const Guard *guard, KeyKind kind);
// Takes the Authorization and x-api-key headers, which may be NULL. Either may hold a key.
Caller guard_identify(const Guard *guard, const char *authorization, const char *api_key);
// Whether a caller from an earlier time, or an earlier server, could still be identified as that.
bool guard_knows_caller(const Guard *guard, const Caller *caller);
// Whether a Host header is safe from DNS rebinding: an address, a name that nobody can register in
// the public DNS, this machine's own name, or one from the settings.
bool guard_knows_host(const Guard *guard, const char *host);
// Whether --cors-origins lets in the page with this Origin header.
bool guard_knows_origin(const Guard *guard, const char *origin);
// Whether the page came from this very server.
bool guard_is_same_origin(const char *origin, const char *host);
