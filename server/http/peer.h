// Peers: the open connections, and which of them has to go when there are too many or its client is
// too slow. For the loop's thread.
#pragma once

#include <stdbool.h>
#include <sys/queue.h>
#include <uv.h>

typedef struct Peers Peers;

typedef struct Peer {
    // The daemon's own timeout restarts with each byte, so a client could trickle for ever. This
    // deadline runs whenever a request has yet to arrive in full.
    uv_timer_t deadline;
    Peers *peers;
    TAILQ_ENTRY(Peer) link;
    int socket;
    bool is_waiting, is_dropped;
} Peer;

struct Peers {
    TAILQ_HEAD(, Peer) waiting; // for their clients, the one that has been silent longest first
    size_t count;               // of all that have not been dropped
};

// If there are `limit` already, drops the first that waits. Returns whether it did.
bool peers_make_room(Peers *peers, size_t limit);

// It waits for a request. Without the memory for it, the socket is shut down.
Peer *peer_create(Peers *peers, uv_loop_t *loop, int socket, double timeout_seconds);
void peer_free(Peer *peer);
// To the daemon it looks as if the client had left. False if it was dropped already.
bool peer_drop(Peer *peer);
void peer_expect_within(Peer *peer, double seconds);
// Whether it waits for its client, from now on, or else for the server.
void peer_set_waiting(Peer *peer, bool is_waiting);
// The daemon waits for edges, and misses an end that came together with the bytes before it. This
// makes another edge.
void peer_repeat_end(const Peer *peer);

// One host has a whole IPv6 network to itself, so only an address's first half counts.
uint64_t peer_hash_address(const struct sockaddr *address);
