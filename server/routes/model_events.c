#include "server/routes/model_events.h"

#include <stdlib.h>

#include "server/api/openai.h"
#include "server/routes/reply.h"

enum {
    MAX_LISTENERS = 32,
    LOOK_MS = 100,
    LOOKS_PER_KEEP_ALIVE = 150,
    MAX_UNSENT_BYTES = 1 << 20, // a client that is so far behind has its stream ended
};

struct ModelListener {
    LIST_ENTRY(ModelListener) link;
    uv_timer_t timer;
    const Routes *routes;
    Exchange *exchange;
    unsigned look_count;
    // What the client knows: a catalog, which is retained, and the status of each of its models.
    Catalog *catalog;
    const char *statuses[CATALOG_MAX_ENTRIES];
};

static void event_write(const char *event, const char *model, cJSON *data, Buffer *out) {
    cJSON *tree = cJSON_CreateObject();
    json_add_text(tree, "model", text_of(model));
    cJSON_AddStringToObject(tree, "event", event);
    if (data) json_add(tree, TEXT("data"), data);
    api_write_sse(NULL, tree, out);
}

static void listener_on_close(uv_handle_t *timer) {
    free(timer->data);
}

static void listener_end(void *context) {
    ModelListener *listener = context;
    LIST_REMOVE(listener, link);
    catalog_release(listener->catalog);
    uv_close((uv_handle_t *)&listener->timer, listener_on_close);
}

// Appends an event for each change since the last look.
static void listener_look(ModelListener *listener, Buffer *events) {
    const Slots *slots = listener->routes->slots;
    bool is_new = listener->catalog != slots->catalog;
    if (is_new) {
        if (listener->catalog) event_write("models_reload", "*", NULL, events);
        catalog_release(listener->catalog);
        listener->catalog = catalog_retain(slots->catalog);
    }
    for (size_t i = 0; i < slots->catalog->model_count; i++) {
        const char *status = slot_status(slots->entry_slots[i]);
        if (!is_new && strcmp(status, listener->statuses[i]) != 0) {
            cJSON *data = cJSON_CreateObject();
            cJSON_AddStringToObject(data, "status", status);
            event_write("model_status", slots->catalog->entries[i].name, data, events);
        }
        listener->statuses[i] = status;
    }
}

static void listener_on_timer(uv_timer_t *timer) {
    ModelListener *listener = timer->data;
    bool ends = listener->routes->is_draining ||
                exchange_unsent_bytes(listener->exchange) > MAX_UNSENT_BYTES;
    Buffer events = {0};
    listener_look(listener, &events);
    if (listener->look_count++ % LOOKS_PER_KEEP_ALIVE == 0)
        reply_keep_alive(listener->exchange, &OPENAI_CHAT);
    if (events.size || events.failed || ends) exchange_stream(listener->exchange, &events, ends);
    if (ends) listener_end(listener);
}

void model_events_listen(const Routes *routes, Exchange *exchange) {
    int count = 0;
    ModelListener *listener;
    LIST_FOREACH(listener, &routes->calls->model_listeners, link) count++;
    if (count == MAX_LISTENERS || !(listener = calloc(1, sizeof *listener))) {
        ApiError error;
        api_error_memory(&error);
        if (count == MAX_LISTENERS)
            api_error_set(&error, STATUS_BUSY, "too_many_listeners",
                          "at most %d clients may listen at once", MAX_LISTENERS);
        reply_error(exchange, &OPENAI_CHAT, &error);
        return;
    }
    listener->routes = routes;
    listener->exchange = exchange;
    LIST_INSERT_HEAD(&routes->calls->model_listeners, listener, link);
    exchange_hold(exchange, listener_end, NULL, listener);
    uv_timer_init(routes->slots->idle_deadline.loop, &listener->timer);
    listener->timer.data = listener;
    uv_timer_start(&listener->timer, listener_on_timer, 0, LOOK_MS);
}

void model_events_send(Calls *calls, const char *event, const char *model, cJSON *data) {
    Buffer text = {0};
    event_write(event, model, data, &text);
    ModelListener *listener;
    LIST_FOREACH(listener, &calls->model_listeners, link) {
        Buffer copy = {.failed = text.failed};
        buffer_append_text(&copy, buffer_text(&text));
        exchange_stream(listener->exchange, &copy, false);
    }
    buffer_free(&text);
}
