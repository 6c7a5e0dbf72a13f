#include "server/http/listener.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <unistd.h>

#include "base/text.h"

enum { ADDRESS_SIZE = 80, PORT_SIZE = 8 };

// Returns the socket, or -1 with errno set.
static int listener_bind(const struct addrinfo *address) {
    int on = 1,
        descriptor = socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (descriptor < 0) return -1;
    // Connections inherit TCP_NODELAY, so that no token waits for the one before it to be
    // confirmed.
    if (!setsockopt(descriptor, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) &&
        !setsockopt(descriptor, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) &&
        !bind(descriptor, address->ai_addr, address->ai_addrlen) && !listen(descriptor, SOMAXCONN))
        return descriptor;
    int cause = errno;
    close(descriptor);
    errno = cause;
    return -1;
}

bool address_is_loopback(const struct sockaddr *address) {
    enum { MAPPED_START = 12 }; // of an IPv4 address inside one of IPv6
    if (address->sa_family == AF_INET)
        return ntohl(((const struct sockaddr_in *)address)->sin_addr.s_addr) >> IN_CLASSA_NSHIFT ==
               IN_LOOPBACKNET;
    if (address->sa_family != AF_INET6) return false;
    const struct in6_addr *bytes = &((const struct sockaddr_in6 *)address)->sin6_addr;
    return IN6_IS_ADDR_LOOPBACK(bytes) ||
           (IN6_IS_ADDR_V4MAPPED(bytes) && bytes->s6_addr[MAPPED_START] == IN_LOOPBACKNET);
}

static bool listener_describe(Listener *listener, Error *error) {
    struct sockaddr_storage address = {0};
    socklen_t size = sizeof address;
    char host[ADDRESS_SIZE], port[PORT_SIZE];
    if (getsockname(listener->socket, (struct sockaddr *)&address, &size) ||
        getnameinfo((struct sockaddr *)&address, size, host, sizeof host, port, sizeof port,
                    NI_NUMERICHOST | NI_NUMERICSERV)) {
        error_errno(error, "cannot read the address of the listening socket");
        close(listener->socket);
        return false;
    }
    snprintf(listener->address, sizeof listener->address,
             address.ss_family == AF_INET6 ? "[%s]:%s" : "%s:%s", host, port);
    listener->is_loopback = address_is_loopback((struct sockaddr *)&address);
    return true;
}

bool listener_open(Listener *listener, const char *host, int port, Error *error) {
    Text bare = text_of(host);
    if (text_starts_with(bare, TEXT("[")) && text_ends_with(bare, TEXT("]")))
        bare = text_slice(bare, 1, bare.size - 1);
    char name[NI_MAXHOST], service[PORT_SIZE];
    snprintf(name, sizeof name, "%.*s", (int)bare.size, bare.data);
    snprintf(service, sizeof service, "%d", port);

    struct addrinfo *addresses, hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    int status = getaddrinfo(name, service, &hints, &addresses);
    if (status)
        return error_set(error, ERROR_INVALID, "cannot listen on %s: %s", host,
                         gai_strerror(status));

    // A name may have addresses that this machine lacks, as localhost does without IPv6.
    listener->socket = -1;
    for (const struct addrinfo *address = addresses; address; address = address->ai_next) {
        listener->socket = listener_bind(address);
        if (listener->socket >= 0 || errno == EADDRINUSE) break;
    }
    bool ok = listener->socket >= 0
                  ? listener_describe(listener, error)
                  : error_errno(error, "cannot listen on port %d of %s", port, host);
    freeaddrinfo(addresses);
    return ok;
}
