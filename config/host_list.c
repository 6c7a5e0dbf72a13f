#include "config/host_list.h"

#include <arpa/inet.h>
#include <stdint.h>
#include <stdio.h>

#include "base/text.h"

static bool is_port(Text text) {
    int port = 0;
    for (size_t i = 0; i < text.size && port <= UINT16_MAX; i++) {
        if (!isdigit((unsigned char)text.data[i])) return false;
        port = 10 * port + text.data[i] - '0';
    }
    return port >= 1 && port <= UINT16_MAX;
}

static bool is_host(Text text) {
    if (text_starts_with(text, TEXT("[")) && text_ends_with(text, TEXT("]"))) {
        char address[INET6_ADDRSTRLEN];
        int size = snprintf(address, sizeof address, "%.*s", (int)text.size - 2, text.data + 1);
        return size < INET6_ADDRSTRLEN && inet_pton(AF_INET6, address, &(struct in6_addr){0}) == 1;
    }
    for (size_t i = 0; i < text.size; i++) {
        if (!isalnum((unsigned char)text.data[i]) && !strchr("-._", text.data[i])) return false;
    }
    return text.size > 0;
}

static bool host_check(Text item, Error *error) {
    if (memchr(item.data, '/', item.size))
        return error_set(error, ERROR_INVALID, "'%.*s' is a URL; give only its HOST or HOST:PORT",
                         TEXT_ARGS(item));
    if (memchr(item.data, '*', item.size) || *item.data == '.')
        return error_set(error, ERROR_INVALID, "'%.*s' is a wildcard; name each host",
                         TEXT_ARGS(item));
    const char *colon = memrchr(item.data, ':', item.size);
    size_t size = colon ? (size_t)(colon - item.data) : item.size;
    return is_host(item) ||
           (colon && is_host(text_slice(item, 0, size)) &&
            is_port(text_slice(item, size + 1, item.size))) ||
           error_set(error, ERROR_INVALID,
                     "'%.*s' is not like example.com, example.com:8443 or [::1]:8443",
                     TEXT_ARGS(item));
}

bool host_list_check(const char *list, Error *error) {
    for (Text rest = text_of(list); rest.size;) {
        Text item = text_trim(text_take_until(&rest, ','));
        if (item.size && !host_check(item, error)) return false;
    }
    return true;
}
