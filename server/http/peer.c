#include "server/http/peer.h"

#include <stdlib.h>
#include <xxhash.h>

#include "base/common.h"

void peer_set_waiting(Peer *peer, bool is_waiting) {
    if (peer->is_waiting) TAILQ_REMOVE(&peer->peers->waiting, peer, link);
    peer->is_waiting = is_waiting && !peer->is_dropped;
    if (peer->is_waiting) TAILQ_INSERT_TAIL(&peer->peers->waiting, peer, link);
}

bool peer_drop(Peer *peer) {
    if (peer->is_dropped) return false;
    peer->is_dropped = true;
    peer->peers->count--;
    peer_set_waiting(peer, false);
    shutdown(peer->socket, SHUT_RDWR);
    return true;
}

bool peers_make_room(Peers *peers, size_t limit) {
    Peer *first = TAILQ_FIRST(&peers->waiting);
    return first && peers->count >= limit && peer_drop(first);
}

static void peer_on_deadline(uv_timer_t *deadline) {
    peer_drop(deadline->data);
}

void peer_expect_within(Peer *peer, double seconds) {
    uv_timer_start(&peer->deadline, peer_on_deadline, (uint64_t)(MAX(seconds, 0) * 1e3), 0);
}

void peer_repeat_end(const Peer *peer) {
    char byte;
    if (!recv(peer->socket, &byte, 1, MSG_PEEK | MSG_DONTWAIT)) shutdown(peer->socket, SHUT_RD);
}

Peer *peer_create(Peers *peers, uv_loop_t *loop, int socket, double timeout_seconds) {
    Peer *peer = malloc(sizeof *peer);
    if (!peer) {
        shutdown(socket, SHUT_RDWR);
        return NULL;
    }
    *peer = (Peer){.deadline.data = peer, .peers = peers, .socket = socket};
    peers->count++;
    uv_timer_init(loop, &peer->deadline);
    peer_expect_within(peer, timeout_seconds);
    peer_set_waiting(peer, true);
    return peer;
}

static void peer_on_closed(uv_handle_t *deadline) {
    free(deadline->data);
}

void peer_free(Peer *peer) {
    peer->peers->count -= !peer->is_dropped;
    peer_set_waiting(peer, false);
    uv_close((uv_handle_t *)&peer->deadline, peer_on_closed);
}

uint64_t peer_hash_address(const struct sockaddr *address) {
    enum { IPV4_BYTES = 4, NETWORK_BYTES = 8 };
    if (address->sa_family == AF_INET)
        return XXH3_64bits(&((const struct sockaddr_in *)address)->sin_addr, IPV4_BYTES);
    if (address->sa_family != AF_INET6) return 0;
    const struct in6_addr *bytes = &((const struct sockaddr_in6 *)address)->sin6_addr;
    if (!IN6_IS_ADDR_V4MAPPED(bytes)) return XXH3_64bits(bytes, NETWORK_BYTES);
    return XXH3_64bits(bytes->s6_addr + sizeof *bytes - IPV4_BYTES, IPV4_BYTES);
}
