#include "server/routes/lookup.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/common.h"
#include "server/api/responses.h"
#include "server/routes/background.h"
#include "server/routes/reply.h"

enum {
    READ_EVENT_BYTES = 64 << 10, // at a time; more are read once the client has those
    DEFAULT_PAGE_ITEMS = 20,
    MAX_PAGE_ITEMS = 100,
};

struct Lookup {
    Calls *calls;
    LIST_ENTRY(Lookup) link;
    Exchange *exchange; // NULL once the client has left
    Caller caller;
    LookupKind kind;
    char id[128];
    bool streams, has_begun;
    bool awaits_start; // of the response that its request has made
    bool has_news;     // so the archive has to be asked
    ApiError loss;     // that it has to end with, from outside its job
    Claim memory, connection;
    uv_timer_t timer; // for a stream's keep-alive, or due now to end it
    Job job;
    bool has_job;

    // A job has these to itself.
    Buffer after;
    ArchivePage page;
    ArchiveCursor cursor;
    Buffer output;
    ApiError error;
};

static void lookup_proceed(Lookup *lookup);

// ---- In a job ----

static void job_ask(void *context) {
    Lookup *lookup = context;
    Archive *archive = lookup->calls->archive;
    const Caller *caller = &lookup->caller;
    Text id = text_of(lookup->id);
    Buffer *out = &lookup->output;
    ApiError *error = &lookup->error;
    if (lookup->streams) {
        archive_read_events(archive, caller, id, READ_EVENT_BYTES, &lookup->cursor, out, error);
    } else if (lookup->kind == LOOKUP_GET) {
        archive_read(archive, caller, id, &lookup->cursor, out, error);
    } else if (lookup->kind == LOOKUP_LIST_INPUTS) {
        archive_list_inputs(archive, caller, id, &lookup->page, out, error);
    } else if (lookup->kind == LOOKUP_CANCEL) {
        archive_cancel(archive, caller, id, out, error);
    } else if (archive_delete(archive, caller, id, error)) { // so the id needs no escapes
        buffer_printf(out, "{\"id\":\"%s\",\"object\":\"response\",\"deleted\":true}", lookup->id);
    }
}

// ---- The end ----

static void lookup_free(uv_handle_t *timer) {
    free(timer->data);
}

static void lookup_end(Lookup *lookup) {
    LIST_REMOVE(lookup, link);
    claim_set(&lookup->memory, 0);
    claim_set(&lookup->connection, 0);
    buffer_free(&lookup->after);
    buffer_free(&lookup->output);
    uv_close((uv_handle_t *)&lookup->timer, lookup_free);
}

static void lookup_fail(Lookup *lookup, const ApiError *error) {
    if (lookup->has_begun) {
        Buffer event = {0};
        responses_write_error_event(error, lookup->cursor.sequence, &event);
        exchange_note(lookup->exchange, "%s", error->code);
        exchange_stream(lookup->exchange, &event, true);
    } else {
        reply_error(lookup->exchange, &OPENAI_RESPONSES, error);
    }
    lookup_end(lookup);
}

// ---- Going on ----

static void lookup_on_timer(uv_timer_t *timer) {
    Lookup *lookup = timer->data;
    if (lookup->loss.status) {
        lookup_proceed(lookup);
    } else if (lookup->exchange && !exchange_unsent_bytes(lookup->exchange)) {
        reply_keep_alive(lookup->exchange, &OPENAI_RESPONSES);
    }
}

static void lookup_send(Lookup *lookup) {
    const ArchiveCursor *cursor = &lookup->cursor;
    bool is_last = !lookup->streams || (!cursor->is_running && !cursor->has_more);
    if (!lookup->streams) {
        exchange_reply(lookup->exchange, STATUS_OK, &lookup->output);
    } else if (lookup->output.size || is_last || !lookup->has_begun) {
        exchange_stream(lookup->exchange, &lookup->output, is_last);
        int seconds = lookup->calls->slots->catalog->settings.sse_keepalive_seconds;
        uint64_t interval_ms = MAX(seconds, 0) * UINT64_C(1000);
        if (interval_ms) uv_timer_start(&lookup->timer, lookup_on_timer, interval_ms, interval_ms);
    }
    lookup->has_begun = lookup->memory.has_begun = lookup->connection.has_begun = true;
    lookup->has_news |= cursor->has_more;
    if (is_last) {
        lookup_end(lookup);
    } else {
        lookup_proceed(lookup);
    }
}

static void lookup_on_job_end(void *context, JobEnd end) {
    (void)end; // it asks for no memory, and is not stopped once it runs
    Lookup *lookup = context;
    bool has_stopped_it = lookup->kind == LOOKUP_CANCEL || lookup->kind == LOOKUP_DELETE;
    if (has_stopped_it && !lookup->error.status) background_abandon(lookup->calls, lookup->id);
    lookup->has_job = false;
    const ApiError *fault = background_find_fault(lookup->calls, lookup->id);
    bool is_stuck = fault && lookup->cursor.is_running && !(lookup->streams && lookup->output.size);
    if (!lookup->exchange || lookup->loss.status) {
        lookup_proceed(lookup);
    } else if (lookup->error.status || is_stuck) {
        lookup_fail(lookup, is_stuck ? fault : &lookup->error);
    } else {
        lookup->has_news |= fault != NULL;
        lookup_send(lookup);
    }
}

static void lookup_proceed(Lookup *lookup) {
    if (lookup->has_job) return;
    if (!lookup->exchange) {
        lookup_end(lookup);
    } else if (lookup->loss.status) {
        lookup_fail(lookup, &lookup->loss);
    } else if (lookup->has_news && !exchange_unsent_bytes(lookup->exchange)) {
        lookup->has_news = false;
        lookup->has_job = true;
        jobs_add(&lookup->calls->jobs, &lookup->job);
    }
}

static void lookup_on_drained(void *context) {
    Lookup *lookup = context;
    if (!lookup->loss.status) lookup_proceed(lookup);
}

static void lookup_on_leave(void *context) {
    Lookup *lookup = context;
    lookup->exchange = NULL;
    if (lookup->has_job && !lookup->job.is_running) lookup->has_job = !job_stop(&lookup->job);
    lookup_proceed(lookup);
}

// It ends later, since whoever tells it so may be in the middle of anything.
static void lookup_lose(Lookup *lookup, const ApiError *loss) {
    if (!lookup->loss.status) lookup->loss = *loss;
    uv_timer_start(&lookup->timer, lookup_on_timer, 0, 0);
}

static void lookup_refuse(Lookup *lookup, const Quota *quota, size_t amount) {
    ApiError loss;
    calls_refuse(lookup->calls, (Limit)(quota - lookup->calls->quotas), amount, &loss);
    lookup_lose(lookup, &loss);
}

static void lookup_on_lost(void *context, const Quota *quota) {
    lookup_refuse(context, quota, 0);
}

void lookups_tell(Calls *calls, const char *id, const ApiError *failure) {
    Lookup *lookup;
    LIST_FOREACH(lookup, &calls->lookups, link) {
        if (strcmp(lookup->id, id) != 0) continue;
        lookup->has_news = true;
        if (failure && lookup->awaits_start) lookup_lose(lookup, failure);
        lookup->awaits_start = false;
        if (lookup->exchange && !lookup->loss.status) lookup_proceed(lookup);
    }
}

// ---- The start ----

static void lookup_claim(Lookup *lookup, Claim *claim, Limit limit, size_t amount) {
    *claim =
        (Claim){&lookup->calls->quotas[limit], caller_id(&lookup->caller), lookup_on_lost, lookup};
    if (!claim_ask(claim, amount)) lookup_refuse(lookup, claim->quota, amount);
}

static Lookup *lookup_create(Calls *calls, Exchange *exchange, const Caller *caller,
                             LookupKind kind, Text id) {
    Lookup *lookup = malloc(sizeof *lookup);
    if (!lookup) return NULL;
    *lookup = (Lookup){calls, .exchange = exchange, *caller, kind};
    snprintf(lookup->id, sizeof lookup->id, "%.*s", TEXT_ARGS(id));
    LIST_INSERT_HEAD(&calls->lookups, lookup, link);
    uv_timer_init(calls->jobs.watch.loop, &lookup->timer);
    lookup->timer.data = lookup;
    lookup->job = (Job){job_ask, lookup_on_job_end, lookup, &lookup->memory, .lane = LANE_ARCHIVE};
    exchange_hold(exchange, lookup_on_leave, lookup_on_drained, lookup);
    lookup_claim(lookup, &lookup->memory, LIMIT_MEMORY, sizeof *lookup);
    // A caller whose connections are all taken must still be able to cancel.
    lookup_claim(lookup, &lookup->connection, LIMIT_CONNECTIONS, kind != LOOKUP_CANCEL);
    return lookup;
}

bool lookup_follow(Calls *calls, Exchange *exchange, const Caller *caller, const char *id,
                   bool streams) {
    Lookup *lookup = lookup_create(calls, exchange, caller, LOOKUP_GET, text_of(id));
    if (!lookup) return false;
    lookup->streams = streams;
    lookup->awaits_start = true;
    exchange_note(exchange, "%s, in the background", id);
    return true;
}

static void lookup_refuse_value(Lookup *lookup, const char *name, const char *wanted) {
    ApiError error;
    api_error_set(&error, STATUS_BAD_REQUEST, "invalid_value", "'%s' must be %s", name, wanted);
    snprintf(error.param, sizeof error.param, "%s", name);
    lookup_lose(lookup, &error);
}

static int64_t read_integer(Lookup *lookup, const char *name, int minimum, int maximum,
                            int fallback) {
    const char *given = exchange_query(lookup->exchange, name);
    if (!given) return fallback;
    char *end, wanted[64];
    long long value = strtoll(given, &end, 10);
    if (*given && !*end && value >= minimum && value <= maximum) return value;
    snprintf(wanted, sizeof wanted, "a whole number from %d to %d", minimum, maximum);
    lookup_refuse_value(lookup, name, wanted);
    return fallback;
}

// Whether it is `yes`, rather than `no` or absent.
static bool read_either(Lookup *lookup, const char *name, const char *yes, const char *no) {
    const char *given = exchange_query(lookup->exchange, name) ?: no;
    char wanted[64];
    snprintf(wanted, sizeof wanted, "%s or %s", yes, no);
    if (strcasecmp(given, yes) != 0 && strcasecmp(given, no) != 0)
        lookup_refuse_value(lookup, name, wanted);
    return !strcasecmp(given, yes);
}

void lookup_start(Calls *calls, Exchange *exchange, const Caller *caller, LookupKind kind,
                  Text id) {
    Lookup *lookup = lookup_create(calls, exchange, caller, kind, id);
    if (!lookup) {
        reply_out_of_memory(exchange, &OPENAI_RESPONSES);
        return;
    }
    if (kind == LOOKUP_GET) {
        lookup->streams = read_either(lookup, "stream", "true", "false");
        lookup->cursor.sequence = read_integer(lookup, "starting_after", -1, INT_MAX, -1) + 1;
    } else if (kind == LOOKUP_LIST_INPUTS) {
        buffer_append_text(&lookup->after, text_of(exchange_query(exchange, "after") ?: ""));
        if (lookup->after.failed) api_error_memory(&lookup->loss);
        lookup->page = (ArchivePage){
            buffer_text(&lookup->after),
            (size_t)read_integer(lookup, "limit", 1, MAX_PAGE_ITEMS, DEFAULT_PAGE_ITEMS),
            read_either(lookup, "order", "asc", "desc")};
    }
    lookup->has_news = true;
    lookup_proceed(lookup);
}
