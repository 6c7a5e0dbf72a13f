// A ticket: a request with a JSON body, on its way to the model that it names, and then its hold on
// that model.
//
//   the pool: parse    the loop: pick the model, wait until it is open    the route's handler
//
// For the loop's thread, except that the pool may read what a granted ticket points to.
#pragma once

#include "server/api/api.h"
#include "server/http/caller.h"
#include "server/http/http.h"
#include "server/slots/slots.h"

typedef struct Ticket Ticket;
// Takes the ticket over. It replies or calls exchange_hold, and ends with ticket_close.
typedef void TicketHandler(Ticket *ticket);

struct Ticket {
    Slots *slots;
    Exchange *exchange;     // NULL once the client has left
    const Dialect *dialect; // in whose shape it is refused
    TicketHandler *handler;
    Caller caller;

    Arena arena; // for all that belongs to the request
    const Json *body;
    Text model_name;
    Catalog *catalog; // retained
    const CatalogEntry *entry;
    Slot *slot;
    const OpenModel *model;
    Defaults defaults;
    double keep_alive_seconds; // NAN if the request names none, or its caller may not set it

    Buffer bytes; // the body, and later a job's reply
    ApiError error;
    Wish wish;
    uv_work_t work;
    void (*job)(Ticket *ticket);
    TicketHandler *after_job;
    // For the handler. ticket_close calls the first, if it is set, while the model is still held.
    void (*on_close)(void *state);
    void *state;
};

// Takes the exchange's body.
void ticket_start(Slots *slots, Exchange *exchange, const Caller *caller, const Dialect *dialect,
                  TicketHandler *handler);
// Runs `job` on the pool. If that sets the ticket's error, or the client leaves, the ticket is
// closed; otherwise it goes to `then`.
void ticket_use_pool(Ticket *ticket, void (*job)(Ticket *ticket), TicketHandler *then);
// Replies with the ticket's error, and closes it.
void ticket_refuse(Ticket *ticket);
void ticket_close(Ticket *ticket);

// Sets `error` unless the model gives that readout or, for READOUT_NONE, tokens.
bool ticket_check_purpose(const Ticket *ticket, ReadoutKind kind, ApiError *error);

// Changes a request's salt, so that it shares pages only with the requests of its own key.
bool ticket_isolate_cache(Ticket *ticket, Text *cache_salt, ApiError *error);

// What a request starts from.
Query ticket_create_query(const Ticket *ticket, uint64_t seed);
