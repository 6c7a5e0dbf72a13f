#include "server/routes/rescanning.h"

#include <stdlib.h>

enum { MAX_KEPT_BODY_BYTES = 4096 }; // which no quota counts; a larger one does not wait

typedef struct {
    Slots *slots;
    Exchange *exchange;
    void (*handle)(void *context, Exchange *exchange);
    void *context;
    RescanWaiter waiter;
    Buffer body;
} Rescanning;

static void rescanning_on_leave(void *context) {
    Rescanning *rescanning = context;
    rescan_withdraw(rescanning->slots, &rescanning->waiter);
    buffer_free(&rescanning->body);
    free(rescanning);
}

// The handler replies or holds the exchange itself, so `on_leave` is not called after it.
static void rescanning_on_end(void *context) {
    Rescanning *rescanning = context;
    exchange_request(rescanning->exchange)->body = rescanning->body;
    rescanning->handle(rescanning->context, rescanning->exchange);
    free(rescanning);
}

void rescanning_start(Slots *slots, Exchange *exchange,
                      void (*handle)(void *context, Exchange *exchange), void *context) {
    bool waits =
        slots->catalog->may_change && exchange_request(exchange)->body.size <= MAX_KEPT_BODY_BYTES;
    Rescanning *rescanning = waits ? malloc(sizeof *rescanning) : NULL;
    if (!rescanning) {
        handle(context, exchange);
        return;
    }
    *rescanning = (Rescanning){slots, exchange, handle, context, {rescanning_on_end, rescanning}};
    rescanning->body = exchange_take_body(exchange);
    exchange_hold(exchange, rescanning_on_leave, NULL, rescanning);
    rescan_add_waiter(slots, &rescanning->waiter);
}
