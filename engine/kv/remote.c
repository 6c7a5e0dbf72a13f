#include "engine/kv/remote.h"

#include <errno.h>
#include <nettle/base16.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/queue.h>

#include "base/log.h"
#include "base/wait.h"
#include "engine/kv/header.h"
#include "engine/kv/redis.h"

#define KEY_PREFIX "pagoda:kv1:"
_Static_assert(PAGE_FORMAT_VERSION == 1, "the prefix names the format");

enum {
    QUEUE_BYTES = 64 << 20,
    ROUND_BYTES = 8 << 20, // of pages that are under way at once
    ROUND_COMMANDS = 1024,
    USEFUL_BYTES_PER_SECOND = 50000000,
    KNOWN_SETS = 1 << 16,
    KNOWN_WAYS = 4,
    RETRY_SECONDS = 1,
    PING_SECONDS = 10, // so that it is not a request that finds a connection dead
};

typedef struct Write {
    TAILQ_ENTRY(Write) link;
    size_t page_bytes;
    PageHeader header;
    uint8_t page[];
} Write;

struct Remote {
    Arena arena;
    RedisAddress address;
    char expiry[16];
    pthread_t thread;
    Redis writer; // the thread's, like the next
    bool is_refusing;
    pthread_mutex_t reading; // for the next, and taken before `lock`
    Redis reader;

    pthread_mutex_t lock; // for what follows
    pthread_cond_t changed;
    PageName (*known)[KNOWN_WAYS]; // each set has its newest first
    TAILQ_HEAD(, Write) writes;
    size_t queue_bytes;
    RemoteStats stats;
    bool closing;
};

// ---- What the store is known to have. Under the lock. ----

static PageName *known_set(const Remote *remote, const PageName *key) {
    return remote->known[key->bytes[0] << 8 | key->bytes[1]];
}

static PageName *known_find(const Remote *remote, const PageName *key) {
    PageName *set = known_set(remote, key);
    for (int i = 0; i < KNOWN_WAYS; i++) {
        if (!name_compare(&set[i], key)) return &set[i];
    }
    return NULL;
}

static void known_note(Remote *remote, const PageName *key, bool is_there) {
    PageName *set = known_set(remote, key), *found = known_find(remote, key);
    if (found) *found = (PageName){0};
    if (!is_there) return;
    memmove(set + 1, set, (found ? found - set : KNOWN_WAYS - 1) * sizeof *set);
    *set = *key;
}

static void remote_note(Remote *remote, const PageName *key, bool is_there) {
    pthread_mutex_lock(&remote->lock);
    known_note(remote, key, is_there);
    pthread_mutex_unlock(&remote->lock);
}

bool remote_has(Remote *remote, const PageName *key) {
    pthread_mutex_lock(&remote->lock);
    bool has = remote->stats.is_up && known_find(remote, key);
    pthread_mutex_unlock(&remote->lock);
    return has;
}

RemoteStats remote_stats(Remote *remote) {
    if (!remote) return (RemoteStats){0};
    pthread_mutex_lock(&remote->lock);
    RemoteStats stats = remote->stats;
    pthread_mutex_unlock(&remote->lock);
    return stats;
}

// Only the first failure in a row is logged.
static void remote_note_failure(Remote *remote, const Error *error) {
    pthread_mutex_lock(&remote->lock);
    bool is_news = remote->stats.is_up || !remote->stats.failure_count;
    if (remote->stats.is_up) memset(remote->known, 0, KNOWN_SETS * sizeof *remote->known);
    remote->stats.is_up = false;
    remote->stats.failure_count++;
    pthread_cond_signal(&remote->changed);
    pthread_mutex_unlock(&remote->lock);
    if (is_news)
        log_warning("going on without the KV store at %s: %s", remote->address.name,
                    error->message);
}

typedef char KeyText[sizeof KEY_PREFIX - 1 + 2 * sizeof(PageName)];

static Text spell_key(KeyText text, const PageName *key) {
    memcpy(text, KEY_PREFIX, sizeof KEY_PREFIX - 1);
    base16_encode_update(text + sizeof KEY_PREFIX - 1, sizeof key->bytes, key->bytes);
    return (Text){text, sizeof(KeyText)};
}

// ---- Reading ----

// Commands for each key, and what becomes of their replies.
typedef struct {
    enum { INQUIRY_ASK, INQUIRY_READ, INQUIRY_DROP } kind;
    const PageName *keys;
    size_t count, page_bytes;
    bool (*take)(void *context, size_t index, const void *page);
    void *context;
    bool has_failed; // in `take`
} Inquiry;

static void remote_take_page(Remote *remote, Inquiry *inquiry, size_t index,
                             const redisReply *reply) {
    const PageName *key = &inquiry->keys[index];
    bool is_whole =
        reply->type == REDIS_REPLY_STRING && reply->len == sizeof(PageHeader) + inquiry->page_bytes;
    if (is_whole) {
        PageHeader expected =
            page_header_of(key, reply->str + sizeof expected, inquiry->page_bytes);
        is_whole = !memcmp(reply->str, &expected, sizeof expected);
    }
    if (!is_whole && reply->len)
        log_warning("a shared KV page is damaged, and will be computed again");
    if (!inquiry->has_failed)
        inquiry->has_failed = !inquiry->take(inquiry->context, index,
                                             is_whole ? reply->str + sizeof(PageHeader) : NULL);
    pthread_mutex_lock(&remote->lock);
    known_note(remote, key, is_whole);
    remote->stats.hit_count += is_whole;
    pthread_mutex_unlock(&remote->lock);
}

// A command that reads comes first, unless it drops. The other writes, which a read-only store
// refuses.
static void remote_add_commands(Remote *remote, const Inquiry *inquiry, const PageName *key) {
    Redis *redis = &remote->reader;
    KeyText text;
    Text name = spell_key(text, key);
    if (inquiry->kind == INQUIRY_DROP) {
        Text words[] = {TEXT("UNLINK"), name};
        redis_add(redis, words, COUNT_OF(words), 0);
        return;
    }
    char last[24]; // one byte past a whole value, so that a longer one shows, and is not sent
    snprintf(last, sizeof last, "%zu", sizeof(PageHeader) + inquiry->page_bytes);
    if (inquiry->kind == INQUIRY_ASK) {
        Text words[] = {TEXT("EXISTS"), name};
        redis_add(redis, words, COUNT_OF(words), 0);
    } else {
        Text words[] = {TEXT("GETRANGE"), name, TEXT("0"), text_of(last)};
        redis_add(redis, words, COUNT_OF(words), inquiry->page_bytes);
    }
    Text words[] = {TEXT("EXPIRE"), name, text_of(remote->expiry)};
    redis_add(redis, words, COUNT_OF(words), 0);
}

static bool remote_take_replies(Remote *remote, Inquiry *inquiry, size_t index, Error *error) {
    redisReply *reply = redis_receive(&remote->reader, inquiry->kind != INQUIRY_ASK, error);
    if (!reply) return false;
    if (inquiry->kind == INQUIRY_READ) {
        remote_take_page(remote, inquiry, index, reply);
    } else {
        remote_note(remote, &inquiry->keys[index], inquiry->kind == INQUIRY_ASK && reply->integer);
    }
    freeReplyObject(reply);
    if (inquiry->kind == INQUIRY_DROP) return true;
    reply = redis_receive(&remote->reader, true, error);
    bool ok = reply;
    freeReplyObject(reply);
    return ok;
}

static bool remote_run_round(Remote *remote, Inquiry *inquiry, size_t first, size_t end,
                             Error *error) {
    for (size_t i = first; i < end; i++) remote_add_commands(remote, inquiry, &inquiry->keys[i]);
    bool ok = redis_send(&remote->reader, error);
    for (size_t i = first; ok && i < end; i++) ok = remote_take_replies(remote, inquiry, i, error);
    return ok;
}

// Requests wait meanwhile, so it stops when it falls behind a useful pace.
static void remote_inquire(Remote *remote, Inquiry *inquiry) {
    size_t step = MIN(ROUND_COMMANDS, DIVIDE_UP(ROUND_BYTES, MAX(1, inquiry->page_bytes)));
    double due_seconds = clock_seconds() + REDIS_PATIENCE_SECONDS;
    for (size_t first = 0;
         first < inquiry->count && remote_stats(remote).is_up && clock_seconds() < due_seconds;
         first += step) {
        Error error;
        pthread_mutex_lock(&remote->reading);
        if (remote_stats(remote).is_up &&
            !remote_run_round(remote, inquiry, first, MIN(inquiry->count, first + step), &error))
            remote_note_failure(remote, &error);
        pthread_mutex_unlock(&remote->reading);
        due_seconds += (double)(step * inquiry->page_bytes) / USEFUL_BYTES_PER_SECOND;
    }
}

void remote_ask(Remote *remote, const PageName *keys, size_t count) {
    remote_inquire(remote, &(Inquiry){INQUIRY_ASK, keys, count});
}

void remote_drop(Remote *remote, const PageName *keys, size_t count) {
    remote_inquire(remote, &(Inquiry){INQUIRY_DROP, keys, count});
}

bool remote_read(Remote *remote, const PageName *keys, size_t count, size_t page_bytes,
                 bool (*take)(void *context, size_t index, const void *page), void *context) {
    Inquiry inquiry = {INQUIRY_READ, keys, count, page_bytes, take, context};
    remote_inquire(remote, &inquiry);
    return !inquiry.has_failed;
}

// ---- Writing ----

bool remote_has_room(Remote *remote) {
    pthread_mutex_lock(&remote->lock);
    bool has_room = remote->queue_bytes < QUEUE_BYTES || !remote->stats.is_up;
    pthread_mutex_unlock(&remote->lock);
    return has_room;
}

bool remote_put(Remote *remote, const PageName *key, size_t page_bytes,
                bool (*fill)(void *context, void *page), void *context) {
    Write *write = remote_stats(remote).is_up ? malloc(sizeof *write + page_bytes) : NULL;
    if (!write) return true;
    *write = (Write){.page_bytes = page_bytes, .header.key = *key};
    if (!fill(context, write->page)) {
        free(write);
        return false;
    }
    pthread_mutex_lock(&remote->lock);
    known_note(remote, key, remote->stats.is_up);
    TAILQ_INSERT_TAIL(&remote->writes, write, link);
    remote->queue_bytes += page_bytes;
    remote->stats.queued_count++;
    pthread_cond_signal(&remote->changed);
    pthread_mutex_unlock(&remote->lock);
    return true;
}

// A store that is full or read-only still has its pages to give.
static bool remote_write_round(Remote *remote, Write *const *writes, size_t count,
                               size_t *written_count, Error *error) {
    for (size_t i = 0; i < count; i++) {
        Write *write = writes[i];
        write->header = page_header_of(&write->header.key, write->page, write->page_bytes);
        Text value = {(const char *)write + offsetof(Write, header),
                      sizeof write->header + write->page_bytes};
        KeyText text;
        Text name = spell_key(text, &write->header.key);
        Text words[] = {TEXT("SET"), name, value, TEXT("EX"), text_of(remote->expiry)};
        redis_add(&remote->writer, words, COUNT_OF(words), 0);
    }
    if (!redis_send(&remote->writer, error)) return false;
    for (size_t i = 0; i < count; i++) {
        redisReply *reply = redis_receive(&remote->writer, true, error);
        if (!reply) return false;
        bool refuses = reply->type == REDIS_REPLY_ERROR;
        if (refuses && !remote->is_refusing)
            log_warning("the KV store takes no pages: %s", reply->str);
        if (refuses) remote_note(remote, &writes[i]->header.key, false);
        remote->is_refusing = refuses;
        *written_count += !refuses;
        freeReplyObject(reply);
    }
    return true;
}

// Under the lock, which is free meanwhile. While the store is down, the pages are dropped.
static void remote_write_some(Remote *remote) {
    Write *writes[ROUND_COMMANDS];
    size_t count = 0, size_bytes = 0, written_count = 0;
    for (Write *write = TAILQ_FIRST(&remote->writes);
         write && count < ROUND_COMMANDS && size_bytes < ROUND_BYTES;
         write = TAILQ_NEXT(write, link)) {
        writes[count++] = write;
        size_bytes += write->page_bytes;
    }
    bool is_up = remote->stats.is_up;
    pthread_mutex_unlock(&remote->lock);
    Error error;
    if (is_up && !remote_write_round(remote, writes, count, &written_count, &error))
        remote_note_failure(remote, &error);
    pthread_mutex_lock(&remote->lock);
    for (size_t i = 0; i < count; i++) {
        TAILQ_REMOVE(&remote->writes, writes[i], link);
        free(writes[i]);
    }
    remote->queue_bytes -= size_bytes;
    remote->stats.done_count += count;
    remote->stats.written_count += written_count;
}

// ---- Keeping in touch ----

static void remote_connect(Remote *remote) {
    Error error;
    Redis reader = {0};
    redis_close(&remote->writer);
    if (!redis_open(&remote->writer, &remote->address, &error) ||
        !redis_open(&reader, &remote->address, &error)) {
        redis_close(&reader);
        remote_note_failure(remote, &error);
        return;
    }
    pthread_mutex_lock(&remote->reading);
    redis_close(&remote->reader);
    remote->reader = reader;
    pthread_mutex_lock(&remote->lock);
    remote->stats.is_up = true;
    pthread_mutex_unlock(&remote->lock);
    pthread_mutex_unlock(&remote->reading);
    log_info("sharing KV pages through %s", remote->address.name);
}

static void remote_ping(Remote *remote) {
    Error error;
    pthread_mutex_lock(&remote->reading);
    if (remote_stats(remote).is_up &&
        !(redis_ping(&remote->writer, &error) && redis_ping(&remote->reader, &error)))
        remote_note_failure(remote, &error);
    pthread_mutex_unlock(&remote->reading);
}

static void *remote_run(void *context) {
    Remote *remote = context;
    pthread_setname_np(pthread_self(), "pagoda-remote");
    pthread_mutex_lock(&remote->lock);
    while (!remote->closing || !TAILQ_EMPTY(&remote->writes)) {
        if (!TAILQ_EMPTY(&remote->writes)) {
            remote_write_some(remote);
            continue;
        }
        bool is_up = remote->stats.is_up;
        if (clock_wait(&remote->changed, &remote->lock, is_up ? PING_SECONDS : RETRY_SECONDS))
            continue;
        pthread_mutex_unlock(&remote->lock);
        (is_up ? remote_ping : remote_connect)(remote);
        pthread_mutex_lock(&remote->lock);
    }
    pthread_mutex_unlock(&remote->lock);
    return NULL;
}

static void remote_free(Remote *remote) {
    redis_close(&remote->writer);
    redis_close(&remote->reader);
    arena_free(&remote->arena);
    free(remote->known);
    free(remote);
}

Remote *remote_open(const RemoteOptions *options, Error *error) {
    Remote *remote = malloc(sizeof *remote);
    if (!remote) {
        error_memory(error);
        return NULL;
    }
    *remote = (Remote){.reading = PTHREAD_MUTEX_INITIALIZER,
                       .lock = PTHREAD_MUTEX_INITIALIZER,
                       .changed = PTHREAD_COND_INITIALIZER,
                       .known = calloc(KNOWN_SETS, sizeof *remote->known),
                       .writes = TAILQ_HEAD_INITIALIZER(remote->writes)};
    snprintf(remote->expiry, sizeof remote->expiry, "%d", options->expiry_seconds);
    if ((remote->known || error_memory(error)) &&
        redis_read_address(&remote->address, options->url, options->ca_file, &remote->arena,
                           error)) {
        remote_connect(remote);
        errno = pthread_create(&remote->thread, NULL, remote_run, remote);
        if (!errno) return remote;
        error_errno(error, "cannot start the shared store's thread");
    }
    remote_free(remote);
    return NULL;
}

void remote_finish(Remote *remote) {
    if (!remote) return;
    pthread_mutex_lock(&remote->lock);
    remote->closing = true;
    pthread_cond_signal(&remote->changed);
    pthread_mutex_unlock(&remote->lock);
    pthread_join(remote->thread, NULL);
}

void remote_close(Remote *remote) {
    if (!remote) return;
    remote_finish(remote);
    remote_free(remote);
}
