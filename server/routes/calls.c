#include "server/routes/calls.h"

#include "base/common.h"
#include "base/machine.h"
#include "server/api/inputs.h"
#include "server/http/http.h"

enum {
    MAX_QUEUED_INPUTS = 8 * INPUTS_MAX_COUNT,
    // By default, requests get the share of free memory that no model is planned for.
    LEAST_DEFAULT_BYTES = 64 << 20,
    MOST_DEFAULT_BYTES = 512 << 20,
    // An eighth of it is only for requests that hold little, which large ones so cannot keep out.
    RESERVE_SHARE = 8,
    SMALL_REQUESTS_IN_RESERVE = 64,
    // A quarter of the connections, and at most so many, never wait for a model. So a newcomer can
    // always take the place of one, to ask for /health or to send an admin command.
    MOST_FREE_CONNECTIONS = 64,
};

static size_t default_audio_bytes(void) {
    size_t half_bytes = machine_free_bytes("") / 2;
    return MIN(MAX(half_bytes, LEAST_DEFAULT_BYTES), 2 * HTTP_MAX_UPLOAD_BYTES);
}

void calls_size_audio_memory(Calls *calls) {
    Quota *audio = &calls->quotas[LIMIT_AUDIO];
    if (audio->used) return;
    audio->limit = calls->audio_memory_bytes ?: default_audio_bytes();
    audio->reserve = audio->small_amount = audio->limit / RESERVE_SHARE;
}

void calls_init(Calls *calls, uv_loop_t *loop, Slots *slots, const Settings *settings,
                int max_connections) {
    calls->slots = slots;
    TAILQ_INIT(&calls->tasks);
    histories_init(&calls->histories);
    jobs_init(&calls->jobs, loop);
    for (Limit limit = 0; limit < LIMIT_COUNT; limit++) quota_init(&calls->quotas[limit]);
    Quota *memory = &calls->quotas[LIMIT_MEMORY];
    size_t headroom_bytes = machine_free_bytes("") / SLOTS_HEADROOM_SHARE;
    memory->limit = settings->request_memory_bytes
                        ?: MIN(MAX(headroom_bytes, LEAST_DEFAULT_BYTES), MOST_DEFAULT_BYTES);
    memory->reserve = memory->limit / RESERVE_SHARE;
    memory->small_amount = memory->reserve / SMALL_REQUESTS_IN_RESERVE;
    int free_count = MIN(DIVIDE_UP(max_connections, 4), MOST_FREE_CONNECTIONS);
    calls->quotas[LIMIT_CONNECTIONS].limit = (size_t)MAX(max_connections - free_count, 1);
    calls->quotas[LIMIT_QUEUE].lets_one_exceed = true; // or one with many choices never got in
    calls->quotas[LIMIT_INPUTS].limit = MAX_QUEUED_INPUTS;
    calls->audio_memory_bytes = settings->audio_memory_bytes;
    calls_size_audio_memory(calls);
}

void calls_refuse(const Calls *calls, Limit limit, size_t amount, ApiError *error) {
    static const char *const THINGS[] = {[LIMIT_CONNECTIONS] = "connections that wait for a model",
                                         [LIMIT_QUEUE] = "answers that run or wait",
                                         [LIMIT_INPUTS] = "inputs that run or wait"};
    const Quota *quota = &calls->quotas[limit];
    const char *outcome = amount ? "" : ", and this request has had to make room for another";
    const char *flag = limit == LIMIT_AUDIO ? "--audio-memory" : "--request-memory";
    if (limit != LIMIT_MEMORY && limit != LIMIT_AUDIO) {
        api_error_set(error, STATUS_BUSY, "queue_full", "the queue is full: the limit is %zu %s%s",
                      quota->limit, THINGS[limit], outcome);
    } else if (amount > quota_limit_for(quota, amount)) {
        api_error_set(error, STATUS_TOO_LARGE, "request_too_large",
                      "the request needs %.1f MiB of memory, and %s leaves %.1f for one",
                      mebibytes(amount), flag, mebibytes(quota_limit_for(quota, amount)));
    } else {
        api_error_set(error, STATUS_BUSY, "server_busy", "requests fill the %.1f MiB of %s%s",
                      mebibytes(quota->limit), flag, outcome);
    }
}
