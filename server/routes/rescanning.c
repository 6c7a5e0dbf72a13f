#include "server/routes/rescanning.h"

#include <stdlib.h>

typedef struct {
    Slots *slots;
    Exchange *exchange;
    void (*handle)(void *context, Exchange *exchange);
    void *context;
    RescanWaiter waiter;
} Rescanning;

static void rescanning_on_leave(void *context) {
    Rescanning *rescanning = context;
    rescan_withdraw(rescanning->slots, &rescanning->waiter);
    free(rescanning);
}

// The handler replies or holds the exchange itself, so `on_leave` is not called after it.
static void rescanning_on_end(void *context) {
    Rescanning *rescanning = context;
    rescanning->handle(rescanning->context, rescanning->exchange);
    free(rescanning);
}

void rescanning_start(Slots *slots, Exchange *exchange,
                      void (*handle)(void *context, Exchange *exchange), void *context) {
    Rescanning *rescanning = slots->catalog->may_change ? malloc(sizeof *rescanning) : NULL;
    if (!rescanning) {
        handle(context, exchange);
        return;
    }
    *rescanning = (Rescanning){slots, exchange, handle, context, {rescanning_on_end, rescanning}};
    exchange_hold(exchange, rescanning_on_leave, NULL, rescanning);
    rescan_add_waiter(slots, &rescanning->waiter);
}
