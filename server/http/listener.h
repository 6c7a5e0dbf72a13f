// Opens the socket that the server listens on. Any thread may call it.
#pragma once

#include <sys/socket.h>

#include "base/error.h"

typedef struct {
    int socket;        // the caller closes it
    char address[128]; // "127.0.0.1:8080", with the port that was really bound
    bool is_loopback;
} Listener;

// `host` is a name or an address; an IPv6 address may be in brackets. Port 0 picks a free one.
bool listener_open(Listener *listener, const char *host, int port, Error *error);
bool address_is_loopback(const struct sockaddr *address);
