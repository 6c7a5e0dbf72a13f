#include "server/routes/call.h"

#include <math.h>
#include <stdlib.h>

#include "base/common.h"
#include "server/api/fields.h"
#include "server/api/keep_alive.h"
#include "server/api/ollama.h"
#include "server/api/responses.h"
#include "server/routes/audio_models.h"
#include "server/routes/background.h"
#include "server/routes/llama_adapters.h"
#include "server/routes/pictures.h"
#include "server/routes/recall.h"
#include "server/routes/reply.h"

enum {
    MAX_JSON_ITEMS = 1 << 20,
    // While a body is prepared, an item of two bytes takes some two hundred, and each byte is
    // copied, rendered and tokenized.
    PARSED_ITEM_BYTES = 200,
    PARSED_BYTE_BYTES = 12,
    PARSED_PICTURE_BYTE_BYTES = 4, // it is only copied and decoded
    MAX_QUICK_WORK_BYTES = 4 << 20,
    MAX_LOOP_WRITE_BYTES = 32 << 10,
    // A stream whose client is this far behind takes no news, and the engine then stalls it when it
    // has as much again.
    MAX_UNREAD_BYTES = 256 << 10,
};

static void call_proceed(Call *call);
static void call_on_submitted(Call *call);
static void call_start_save(Call *call);
static bool call_size_up(Call *call);

static void call_notify(Call *call) {
    uv_async_send(&call->news);
}

// ---- What it holds ----

static size_t call_held_bytes(const Call *call) {
    size_t bytes = sizeof *call + call->body.size + call->arena.used_bytes + call->output.size +
                   recording_held_bytes(&call->recording);
    if (call->state && !call->kind->takes_audio) bytes += call->kind->held_bytes(call->state);
    for (size_t i = 0; call->generations && i < call->generation_count; i++)
        bytes += call->generations[i] ? generation_bytes(call->generations[i]) : 0;
    return bytes;
}

static size_t call_audio_bytes(const Call *call) {
    if (!call->kind->takes_audio) return 0;
    return call->form.bytes.size + (call->state ? call->kind->held_bytes(call->state) : 0);
}

static void call_lose(Call *call, Limit limit, size_t amount) {
    if (!call->loss.status) calls_refuse(call->calls, limit, amount, &call->loss);
}

static bool call_claim(Call *call, Limit limit, size_t amount) {
    if (!claim_ask(&call->claims[limit], amount)) call_lose(call, limit, amount);
    return !call->loss.status;
}

static bool call_count_memory(Call *call) {
    return call_claim(call, LIMIT_MEMORY, call_held_bytes(call)) &&
           call_claim(call, LIMIT_AUDIO, call_audio_bytes(call));
}

// It ends later, since whoever has taken its share may be in the middle of anything.
static void call_on_lost(void *context, const Quota *quota) {
    Call *call = context;
    call_lose(call, (Limit)(quota - call->calls->quotas), 0);
    call_notify(call);
}

static void call_release_generations(Call *call) {
    for (size_t i = 0; call->generations && i < call->generation_count; i++)
        generation_release(call->generations[i]);
    call->generations = NULL;
}

// Undoes `prepare`, and all that came after.
static void call_clear(Call *call) {
    call_release_generations(call);
    if (call->state) call->kind->free(call->state);
    arena_free(&call->arena);
    buffer_free(&call->output);
    call->state = NULL;
    call->generation_count = 0;
    call->error = (ApiError){0};
}

// ---- The end ----

static void call_free(uv_handle_t *keepalive) {
    free(keepalive->data);
}

static void call_on_closed(uv_handle_t *news) {
    Call *call = news->data;
    uv_close((uv_handle_t *)&call->keepalive, call_free);
}

static void call_end(Call *call) {
    if (call->task) background_note_end(call);
    call_clear(call);
    recording_free(&call->recording);
    buffer_free(&call->body);
    http_free_body(&call->form.bytes);
    for (Limit limit = 0; limit < LIMIT_COUNT; limit++) claim_set(&call->claims[limit], 0);
    if (call->stage == CALL_RESCANNING) rescan_withdraw(call->calls->slots, &call->rescan);
    if (call->is_listed) slot_withdraw(call->slot, &call->waiter);
    if (call->model) slot_leave(call->slot);
    catalog_release(call->catalog);
    uv_timer_stop(&call->keepalive);
    uv_close((uv_handle_t *)&call->news, call_on_closed);
}

static void call_note(const Call *call) {
    if (!call->state || !call->exchange) return;
    Buffer note = {0};
    call->kind->describe(call->state, &note);
    exchange_note(call->exchange, "%s%s", buffer_text(&note).data,
                  call->error.status ? ", failed" : "");
    buffer_free(&note);
}

static void call_feed_sink(Call *call, Status status) {
    if (!call->is_abandoned) call->sink.take(call->sink.context, call, status);
    buffer_free(&call->output);
}

static void call_send(Call *call) {
    if (call->recording.must_save || (call->task && (call->output.size || call->output.failed))) {
        call_start_save(call);
        return;
    }
    if (call->is_complete) {
        call_note(call);
        slot_note_answer(call->slot);
    }
    if (call->task) {
        background_note_save(call);
    } else if (call->sink.take) {
        if (call->streams || call->is_complete) call_feed_sink(call, STATUS_OK);
    } else if (call->streams && (call->output.size || call->output.failed || call->is_complete)) {
        exchange_stream(call->exchange, &call->output, call->is_complete);
        uv_timer_again(&call->keepalive);
    } else if (call->is_complete) {
        if (call->content_type)
            exchange_add_header(call->exchange, "Content-Type", call->content_type);
        exchange_reply(call->exchange, STATUS_OK, &call->output);
    }
    if (!call->is_complete) return;
    if (call->kind->after_answer && call->generation_count && !call->error.status)
        call->kind->after_answer(call);
    call_end(call);
}

// Once a stream has begun, its status is sent, and a failure is one of its events.
static void call_fail(Call *call) {
    if (call->loss.status) call->error = call->loss;
    call->recording.must_save = false;
    if (call->stage != CALL_RUNNING || !call->streams || call->task) {
        if (call->exchange) reply_error(call->exchange, call->dialect, &call->error);
        if (call->sink.take) {
            call->is_complete = true;
            call_feed_sink(call, call->error.status);
        }
        call_end(call);
        return;
    }
    if (!call->is_complete)
        call->kind->write_event(call,
                                &(Event){EVENT_ERROR, .text = TEXT(""), .error = &call->error});
    call->is_complete = true;
    call_send(call);
}

// ---- Jobs ----

// Parses the body, and reads the fields that all routes have. NULL after a failure, or if the
// name has to wait for a rescan.
static const Json *call_parse(Call *call, Arena *scratch) {
    Fields fields = {api_parse_body(buffer_text(&call->body), scratch, &call->error), &call->error};
    Text name = json_text(fields_get(&fields, "model", JSON_STRING));
    if (!name.size && call->kind->model_alias)
        name = json_text(fields_get(&fields, call->kind->model_alias, JSON_STRING));
    // Clients send it unasked, so it is not refused. But 0 would put everybody's model to sleep.
    double keep_alive_seconds = keep_alive_read(&fields);
    call->keep_alive_seconds = call->caller.may_control ? keep_alive_seconds : NAN;
    bool is_audio = call->kind->takes_audio;
    if (call->may_rescan && (is_audio ? audio_models_may_be_stale_for(call->catalog, name)
                                      : catalog_may_be_stale_for(call->catalog, name)))
        return NULL;
    if (!fields_ok(&fields)) return NULL;
    Error cause;
    call->entry = is_audio ? audio_models_find(call->catalog, name, &cause)
                           : catalog_find(call->catalog, name, &cause);
    if (!call->entry) api_error_from(&call->error, &cause, "model");
    return call->entry ? fields.object : NULL;
}

// The tree is not kept: it can be forty times as large as the body, and the wait for a model long.
static void job_name(void *context) {
    Call *call = context;
    if (call->kind->takes_audio && !call->body.size &&
        !form_read(&call->form, &call->body, &call->error))
        return;
    Arena scratch = {0};
    const Json *body = call_parse(call, &scratch);
    if (body && call->recording.must_recall) recall_read(call, body);
    arena_free(&scratch);
}

static void job_prepare(void *context) {
    Call *call = context;
    Arena scratch = {0};
    const Json *body = call_parse(call, &scratch);
    if (body && llama_adapters_choose(call, body)) call->kind->prepare(call, body, &scratch);
    arena_free(&scratch);
}

// On the engine's thread.
static void call_on_progress(void *context) {
    Call *call = context;
    call->has_begun = call->is_due = true;
    call_notify(call);
}

void call_sign_request(Call *call, Request *request) {
    request->adapter = call->adapter;
    request->caller = caller_id(&call->caller);
    request->notify = call_on_progress;
    request->context = call;
}

static void job_submit(void *context) {
    Call *call = context;
    call->generations = ARENA_NEW(&call->arena, Generation *, call->generation_count);
    if (!call->generations) api_error_memory(&call->error);
    for (size_t i = 0; call->generations && i < call->generation_count && !call->error.status;
         i++) {
        Request request = call->kind->request(call, i);
        call_sign_request(call, &request);
        request.sibling = call->generations[0];
        request.unread_limit_bytes = call->streams ? MAX_UNREAD_BYTES : 0;
        Error cause;
        call->generations[i] = engine_submit(call->model->engine, &request, &cause);
        if (call->generations[i]) continue;
        api_error_from(&call->error, &cause, call->prompt_field ?: "");
        api_error_add_counts(&call->error, &cause, request.prompt_size,
                             engine_info(call->model->engine)->context_size);
    }
}

static void job_write(void *context) {
    Call *call = context;
    call->kind->write(call);
}

static void job_advance(void *context) {
    Call *call = context;
    call->kind->advance(call);
}

static void job_save(void *context) {
    recording_save(context);
}

bool call_has_reached(Call *call, Lane lane) {
    if (call->job.lane >= lane) return true;
    job_move(&call->job, lane);
    return api_error_set(&call->error, STATUS_UNAVAILABLE, "model_unavailable",
                         "the request was stopped");
}

static void call_on_job_end(void *context, JobEnd end) {
    Call *call = context;
    Job *job = &call->job;
    call->has_job = false;
    if (end == JOB_REFUSED) call_lose(call, LIMIT_MEMORY, job->memory->amount + job->work_bytes);
    if (end != JOB_STOPPED || call->is_abandoned || call->loss.status) {
        call_proceed(call);
        return;
    }
    call_clear(call);
    claim_set(job->memory, call_held_bytes(call));
    job->lane = MAX(job->next_lane, LANE_SLOW);
    call->has_job = true;
    jobs_add(&call->calls->jobs, job);
}

// The one way off the loop. call_proceed follows. A size says little about the time that a schema
// or a template takes, so jobs on the body that turn out slow are stopped, and start again as such.
static void call_start_job(Call *call, CallStage stage, void (*run)(void *), size_t work_bytes) {
    Job *job = &call->job;
    call->stage = stage;
    call->has_job = true;
    job->run = run;
    job->work_bytes = work_bytes;
    job->may_repeat = stage == CALL_NAMING || stage == CALL_PREPARING;
    job->continues = stage == CALL_SUBMITTING; // while the engine still has its grammar at hand
    if (!job->continues) job->lane = work_bytes > MAX_QUICK_WORK_BYTES ? LANE_SLOW : LANE_QUICK;
    if (run == job_name && call->form.bytes.size > MAX_QUICK_WORK_BYTES) job->lane = LANE_SLOW;
    if (run == job_advance) job->lane = LANE_SOUND;
    if (run == job_save) job->lane = LANE_ARCHIVE;
    jobs_add(&call->calls->jobs, job);
}

static void call_start_save(Call *call) {
    call_start_job(call, CALL_RUNNING, job_save, recording_save_bytes(call));
}

// ---- From stage to stage ----

static void call_take_catalog(Call *call, Catalog *catalog) {
    catalog_release(call->catalog);
    call->catalog = catalog_retain(catalog);
}

static void call_name_again(void *context) {
    Call *call = context;
    call_take_catalog(call, call->calls->slots->catalog);
    call->entry = NULL;
    call_start_job(call, CALL_NAMING, job_name, call->parse_bytes);
}

static void call_start_rescan(Call *call) {
    call->may_rescan = false;
    call->stage = CALL_RESCANNING;
    call->rescan = (RescanWaiter){call_name_again, call};
    rescan_add_waiter(call->calls->slots, &call->rescan);
}

static void call_wait_for(Call *call, Goal goal,
                          void (*on_end)(void *context, const Error *error)) {
    call->waiter = (Waiter){goal, .on_end = on_end, .context = call};
    call->is_listed = true;
    slot_add_waiter(call->slot, &call->waiter);
}

static void call_on_aborted(void *context, const Error *error) {
    Call *call = context;
    call->is_listed = false;
    if (!call->loss.status) api_error_from(&call->loss, error, "");
    call_notify(call);
}

static void call_on_open(void *context, const Error *error) {
    Call *call = context;
    call->is_listed = false;
    call->stage = CALL_PREPARING;
    if (error) {
        api_error_from(&call->error, error, "");
        call_fail(call);
        return;
    }
    call->model = call->slot->model;
    const CatalogEntry *downloaded = slot_downloaded_entry(call->slot, call->entry);
    if (downloaded) {
        call->entry = downloaded;
        call_take_catalog(call, call->slot->catalog);
    }
    if (call->kind->advance) call_wait_for(call, GOAL_FINISHED, call_on_aborted);
    call->defaults = defaults_choose(call->entry, &call->model->model_defaults);
    call_start_job(call, CALL_PREPARING, job_prepare, call->parse_bytes);
}

// A body that has grown by stored items has the same limits as one that came so.
static bool call_take_whole_body(Call *call) {
    Recording *recording = &call->recording;
    recording->must_recall = false;
    if (!recording->whole_body.size) return true;
    buffer_free(&call->body);
    call->body = recording->whole_body;
    recording->whole_body = (Buffer){0};
    return call_size_up(call);
}

static void call_on_named(Call *call) {
    Slots *slots = call->calls->slots;
    if (!call->entry) {
        call_start_rescan(call);
        return;
    }
    if (!call_take_whole_body(call)) {
        call_fail(call);
        return;
    }
    if (call->catalog != slots->catalog) { // a reload came between, and only its names have slots
        call_name_again(call);
        return;
    }
    if (call->may_rescan && slots_slot_of(slots, call->entry)->state.phase == SLOT_UNLOADED) {
        call_start_rescan(call);
        return;
    }
    rescan_if_stale(slots);
    call->may_rescan = false;
    if (call->exchange) exchange_name_model(call->exchange, call->entry->name);
    call->slot = slots_slot_of(slots, call->entry);
    if (call->catalog->settings.no_autoload && call->slot->state.phase == SLOT_UNLOADED) {
        api_error_set(&call->error, STATUS_BAD_REQUEST, "model_not_loaded",
                      "the model '%s' is not loaded; load it with /models/load", call->entry->name);
        call_fail(call);
        return;
    }
    call->stage = CALL_OPENING;
    call_wait_for(call, GOAL_OPEN, call_on_open);
}

static void call_on_prepared(Call *call) {
    call->is_complete = !call->generation_count;
    if (call->is_complete) {
        if (call->keeps_model) slot_note_request(call->slot, call->keep_alive_seconds);
        call_send(call);
    } else if (!call_claim(call, call->kind->limit, call->generation_count)) {
        call_fail(call);
    } else if (call->kind->advance) {
        call->is_due = true;
        call_on_submitted(call);
    } else {
        call_start_job(call, CALL_SUBMITTING, job_submit, 0);
    }
}

static void call_on_silence(uv_timer_t *keepalive) {
    Call *call = keepalive->data;
    if (call->exchange) reply_keep_alive(call->exchange, call->dialect);
}

static void call_on_submitted(Call *call) {
    if (call->recording.is_background && !background_adopt(call)) {
        call_fail(call);
        return;
    }
    call->stage = CALL_RUNNING;
    call->abort_count = call->slot->abort_count;
    slot_note_request(call->slot, call->keep_alive_seconds);
    call_notify(call); // for the news that came meanwhile
    if (!call->streams) return;
    if (call->dialect->streams_lines)
        exchange_add_header(call->exchange, "Content-Type", OLLAMA_STREAM_TYPE);
    call->kind->write_event(call, &(Event){EVENT_START, .text = TEXT("")});
    call_send(call);
    uint64_t interval_ms = MAX(call->catalog->settings.sse_keepalive_seconds, 0) * UINT64_C(1000);
    if (interval_ms && !call->task)
        uv_timer_start(&call->keepalive, call_on_silence, interval_ms, interval_ms);
}

static void call_take_news(Call *call) {
    call->is_blocked |= call->exchange && exchange_unsent_bytes(call->exchange) > MAX_UNREAD_BYTES;
    size_t bytes = 0;
    // A blocked call leaves its news in the engine, where they count too. But one that was aborted
    // must end, or its model could not close until its client read on.
    if (!call->is_blocked || call->abort_count != call->slot->abort_count) {
        bytes = call->kind->take(call);
        slot_note_take(call->slot);
    }
    if (call->error.status || !call_count_memory(call)) {
        call_fail(call);
    } else if (bytes > MAX_LOOP_WRITE_BYTES) {
        call_start_job(call, CALL_RUNNING, job_write, bytes * call->kind->write_factor);
    } else if (bytes) {
        call->kind->write(call);
        call_send(call);
    }
}

// A slow client does not hold it up: what it has not read counts as memory, and is little.
static void call_advance(Call *call) {
    slot_note_take(call->slot); // the last job's requests may need a wake
    if (atomic_exchange(&call->is_due, false)) call_start_job(call, CALL_RUNNING, job_advance, 0);
}

// Ends a call that cannot go on, or has that done when its job has stopped.
static bool call_goes_on(Call *call) {
    bool is_over = call->is_abandoned || call->loss.status;
    if (is_over && call->stage == CALL_RUNNING) call_release_generations(call);
    if (is_over && call->has_job) call->has_job = !job_stop(&call->job);
    if (call->has_job) return false;
    if (call->is_abandoned) {
        call_end(call);
        return false;
    }
    if (!is_over && !call->error.status) return true;
    call_fail(call);
    return false;
}

// After a job.
static void call_proceed(Call *call) {
    if (call->stage == CALL_PREPARING) buffer_free(&call->body);
    if (!call->is_abandoned && !call->error.status && !call->loss.status) call_count_memory(call);
    if (!call_goes_on(call)) return;
    if (call->stage == CALL_NAMING) {
        call_on_named(call);
    } else if (call->stage == CALL_PREPARING) {
        call_on_prepared(call);
    } else if (call->stage == CALL_SUBMITTING) {
        call_on_submitted(call);
    } else {
        call_notify(call); // for the news that came meanwhile
        call_send(call);
    }
}

static void call_on_news(uv_async_t *news) {
    Call *call = news->data;
    if (!call_goes_on(call) || call->stage != CALL_RUNNING) return;
    for (Limit limit = 0; limit < LIMIT_COUNT; limit++)
        call->claims[limit].has_begun = call->has_begun;
    (call->kind->advance ? call_advance : call_take_news)(call);
}

static void call_on_drained(void *context) {
    Call *call = context;
    if (call->is_blocked) call_notify(call);
    call->is_blocked = false;
}

static void call_on_leave(void *context) {
    Call *call = context;
    if (!call->has_job) call_note(call);
    call->exchange = NULL;
    call->is_abandoned = true;
    call_goes_on(call);
}

void call_abandon(Call *call) {
    call->is_abandoned = true;
    call_notify(call);
}

// ---- The start ----

// Each item follows a comma or an opening bracket. Those in strings count too, because some strings
// are parsed in their turn, as a tool call's arguments are.
static uint8_t starts_item(char byte) {
    return (byte == ',') | (byte == '[') | (byte == '{');
}

static size_t count_items(Text body) {
    enum { BLOCK = 128 }; // a count of a fixed number of bytes is done in vectors
    size_t count = 0, at = 0;
    for (; at + BLOCK <= body.size; at += BLOCK) {
        uint8_t own = 0;
        for (size_t i = 0; i < BLOCK; i++) own += starts_item(body.data[at + i]);
        count += own;
    }
    for (; at < body.size; at++) count += starts_item(body.data[at]);
    return count;
}

bool call_refuse_size(Call *call) {
    return api_error_set(
        &call->error, STATUS_TOO_LARGE, "request_too_large",
        "apart from pictures, the request's body is larger than the limit of %d bytes",
        CALL_MAX_TEXT_BYTES);
}

static bool call_size_up(Call *call) {
    Text body = buffer_text(&call->body);
    size_t picture_bytes = pictures_count_bytes(body), text_bytes = body.size - picture_bytes;
    if (text_bytes > CALL_MAX_TEXT_BYTES) return call_refuse_size(call);
    size_t count = count_items(body);
    call->parse_bytes = count * PARSED_ITEM_BYTES + text_bytes * PARSED_BYTE_BYTES +
                        picture_bytes * PARSED_PICTURE_BYTE_BYTES;
    return count <= MAX_JSON_ITEMS ||
           api_error_set(&call->error, STATUS_TOO_LARGE, "request_too_large",
                         "the body has %zu commas and opening brackets, and the limit is %d", count,
                         MAX_JSON_ITEMS);
}

// An only model answers to any name. While it is awake, a faulty body costs it nothing.
static void call_find_model(Call *call) {
    const Slots *slots = call->calls->slots;
    call->may_rescan = call->catalog->finds_models;
    if (call->catalog->entry_count == 1 && slots->entry_slots[0]->state.phase == SLOT_AWAKE &&
        !call->recording.must_recall && !call->kind->takes_audio && !call->may_rescan) {
        call->entry = call->catalog->entries;
        call_on_named(call);
    } else {
        call_start_job(call, CALL_NAMING, job_name, call->parse_bytes);
    }
}

Call *call_create(Calls *calls, const Caller *caller, const Dialect *dialect,
                  const CallKind *kind) {
    uv_loop_t *loop = calls->jobs.watch.loop;
    Call *call = malloc(sizeof *call);
    if (call) *call = (Call){calls, dialect, clock_seconds(), *caller, .kind = kind};
    if (!call || uv_async_init(loop, &call->news, call_on_news)) {
        free(call);
        return NULL;
    }
    uv_timer_init(loop, &call->keepalive);
    call->news.data = call->keepalive.data = call;
    call->catalog = catalog_retain(calls->slots->catalog);
    for (Limit limit = 0; limit < LIMIT_COUNT; limit++)
        call->claims[limit] = (Claim){&calls->quotas[limit], caller_id(caller), call_on_lost, call};
    call->job =
        (Job){.on_end = call_on_job_end, .context = call, .memory = &call->claims[LIMIT_MEMORY]};
    return call;
}

void call_begin(Call *call) {
    call->calls->quotas[LIMIT_QUEUE].limit = slots_queue_limit(call->calls->slots);
    if ((!call->body.failed || api_error_memory(&call->error)) && call_size_up(call) &&
        call_claim(call, LIMIT_QUEUE, 1) && call_claim(call, LIMIT_CONNECTIONS, !call->task) &&
        call_count_memory(call)) {
        call_find_model(call);
    } else {
        call_fail(call);
    }
}

void call_start(Calls *calls, Exchange *exchange, const Caller *caller, const Dialect *dialect,
                const CallKind *kind) {
    Call *call = call_create(calls, caller, dialect, kind);
    if (!call) {
        reply_out_of_memory(exchange, dialect);
        return;
    }
    call->exchange = exchange;
    if (kind->takes_audio) {
        call->form.bytes = exchange_take_body(exchange);
        // It has one, or it would not have been admitted.
        form_read_boundary(exchange_header(exchange, "Content-Type"), &call->form.boundary,
                           &call->error);
    } else {
        call->body = exchange_take_body(exchange);
    }
    call->recording.must_recall = dialect == &OPENAI_RESPONSES || dialect == &OPENAI_INPUT_TOKENS;
    exchange_hold(exchange, call_on_leave, call_on_drained, call);
    call_begin(call);
}
