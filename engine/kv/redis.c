#include "engine/kv/redis.h"

#include <poll.h>
#include <unistd.h>

#include "base/common.h"

enum { MOST_WORDS = 5, REPLY_OVERHEAD_BYTES = 512, READ_BYTES = 64 << 10 };

// ---- Addresses ----

static const char *url_part(CURLU *url, CURLUPart part, const char *fallback, Arena *arena) {
    char *value = NULL;
    curl_url_get(url, part, &value,
                 part == CURLUPART_USER || part == CURLUPART_PASSWORD ? CURLU_URLDECODE : 0);
    const char *copy = value ? arena_copy(arena, text_of(value)) : fallback;
    curl_free(value);
    return copy;
}

static bool address_fill(RedisAddress *address, CURLU *url, Arena *arena, Error *error) {
    const char *scheme = url_part(url, CURLUPART_SCHEME, "", arena),
               *host = url_part(url, CURLUPART_HOST, "", arena);
    const char *port = url_part(url, CURLUPART_PORT, "6379", arena),
               *path = url_part(url, CURLUPART_PATH, "/", arena);
    const char *query = url_part(url, CURLUPART_QUERY, "", arena);
    address->user = url_part(url, CURLUPART_USER, "", arena);
    address->password = url_part(url, CURLUPART_PASSWORD, "", arena);
    if (!scheme || !host || !port || !path || !query || !address->user || !address->password)
        return error_memory(error);
    bool is_secure = !strcmp(scheme, "rediss") || !strcmp(scheme, "valkeys");
    address->database = path + 1;
    if ((!is_secure && strcmp(scheme, "redis") != 0 && strcmp(scheme, "valkey") != 0) || *query ||
        address->database[strspn(address->database, "0123456789")])
        return false;
    address->name = arena_printf(arena, "%s:%s", host, port);
    address->origin = arena_printf(arena, "http%s://%s:%s", is_secure ? "s" : "", host, port);
    return (address->name && address->origin) || error_memory(error);
}

bool redis_read_address(RedisAddress *address, const char *url, const char *ca_file, Arena *arena,
                        Error *error) {
    *address = (RedisAddress){.ca_file = ca_file ? arena_copy(arena, text_of(ca_file)) : NULL};
    if (ca_file && access(ca_file, R_OK)) return error_errno(error, "cannot read %s", ca_file);
    if (ca_file && !address->ca_file) return error_memory(error);
    error_set(error, ERROR_INVALID,
              "the KV store's URL must be redis://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE], or the "
              "same with rediss for TLS");
    CURLU *parsed = curl_url();
    bool ok = parsed && !curl_url_set(parsed, CURLUPART_URL, url, CURLU_NON_SUPPORT_SCHEME) &&
              address_fill(address, parsed, arena, error);
    curl_url_cleanup(parsed);
    return ok;
}

// ---- Bytes ----

// After a transfer that moved nothing.
static bool redis_wait(Redis *redis, CURLcode code, short events, Error *error) {
    if (code != CURLE_AGAIN)
        return error_set(error, ERROR_SYSTEM, "%s",
                         code ? curl_easy_strerror(code) : "it closed the connection");
    struct pollfd watched = {.events = events};
    curl_easy_getinfo(redis->curl, CURLINFO_ACTIVESOCKET, &watched.fd);
    int left_ms = (int)((redis->deadline_seconds - clock_seconds()) * 1e3);
    return (left_ms > 0 && poll(&watched, 1, left_ms)) ||
           error_set(error, ERROR_UNAVAILABLE, "it is too slow");
}

void redis_add(Redis *redis, const Text *words, size_t count, size_t value_bytes) {
    const char *starts[MOST_WORDS];
    size_t sizes[MOST_WORDS];
    for (size_t i = 0; i < count; i++) starts[i] = words[i].data, sizes[i] = words[i].size;
    char *command = NULL;
    long long size = redisFormatCommandArgv(&command, (int)count, starts, sizes);
    if (size > 0) buffer_append(&redis->commands, command, (size_t)size);
    redis->awaited_bytes = (redis->commands.size == (size_t)size ? 0 : redis->awaited_bytes) +
                           value_bytes + REPLY_OVERHEAD_BYTES;
    redis->commands.failed |= size <= 0;
    redisFreeCommand(command);
}

bool redis_send(Redis *redis, Error *error) {
    Text rest = buffer_text(&redis->commands);
    redis->deadline_seconds =
        clock_seconds() + REDIS_PATIENCE_SECONDS +
        (double)(rest.size + redis->awaited_bytes) / REDIS_LEAST_BYTES_PER_SECOND;
    bool ok = !redis->commands.failed || error_memory(error);
    while (ok && rest.size) {
        size_t size = 0;
        CURLcode code = curl_easy_send(redis->curl, rest.data, rest.size, &size);
        ok = !code || redis_wait(redis, code, POLLOUT, error);
        if (!code) rest = text_slice(rest, size, rest.size);
    }
    buffer_free(&redis->commands);
    return ok;
}

static bool redis_read(Redis *redis, Error *error) {
    char bytes[READ_BYTES];
    size_t size = 0;
    CURLcode code = curl_easy_recv(redis->curl, bytes, sizeof bytes, &size);
    if (code || !size) return redis_wait(redis, code, POLLIN, error);
    if (size > redis->awaited_bytes)
        return error_set(error, ERROR_INVALID, "it sent more than was asked for");
    redis->awaited_bytes -= size;
    return redisReaderFeed(redis->reader, bytes, size) == REDIS_OK || error_memory(error);
}

redisReply *redis_receive(Redis *redis, bool takes_errors, Error *error) {
    redisReply *reply = NULL;
    while (redisReaderGetReply(redis->reader, (void **)&reply) == REDIS_OK && !reply) {
        if (!redis_read(redis, error)) return NULL;
    }
    if (reply && (takes_errors || reply->type != REDIS_REPLY_ERROR)) return reply;
    error_set(error, ERROR_INVALID, "%s", reply ? reply->str : redis->reader->errstr);
    freeReplyObject(reply);
    return NULL;
}

// ---- Connections ----

static bool redis_call(Redis *redis, const Text *words, size_t count, Error *error) {
    redis_add(redis, words, count, 0);
    redisReply *reply = redis_send(redis, error) ? redis_receive(redis, false, error) : NULL;
    bool ok = reply;
    freeReplyObject(reply);
    return ok;
}

bool redis_ping(Redis *redis, Error *error) {
    return redis_call(redis, &TEXT("PING"), 1, error);
}

static bool redis_log_in(Redis *redis, const RedisAddress *address, Error *error) {
    Text words[] = {TEXT("AUTH"), text_of(*address->user ? address->user : address->password),
                    text_of(address->password)};
    if (*address->password && !redis_call(redis, words, *address->user ? 3 : 2, error)) {
        // The rest of an error reply may repeat the password.
        if (error->kind == ERROR_INVALID) error->message[strcspn(error->message, " ")] = '\0';
        return error_prefix(error, "cannot log in");
    }
    return (!*address->database ||
            redis_call(redis, (Text[]){TEXT("SELECT"), text_of(address->database)}, 2, error));
}

bool redis_open(Redis *redis, const RedisAddress *address, Error *error) {
    *redis = (Redis){curl_easy_init(), redisReaderCreate()};
    CURL *curl = redis->curl;
    if (!curl || !redis->reader) return error_memory(error);
    redis->reader->maxbuf = 0; // it keeps its room from one page to the next
    curl_easy_setopt(curl, CURLOPT_URL, address->origin);
    curl_easy_setopt(curl, CURLOPT_CONNECT_ONLY, 1L);
    curl_easy_setopt(curl, CURLOPT_PROXY, "");
    curl_easy_setopt(curl, CURLOPT_SSL_ENABLE_ALPN, 0L);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT_MS, (long)(REDIS_PATIENCE_SECONDS * 1e3));
    if (address->ca_file) {
        curl_easy_setopt(curl, CURLOPT_CAINFO, address->ca_file);
        curl_easy_setopt(curl, CURLOPT_CAPATH, NULL);
    }
    CURLcode code = curl_easy_perform(curl);
    if (code) return error_set(error, ERROR_SYSTEM, "%s", curl_easy_strerror(code));
    return redis_log_in(redis, address, error) && redis_ping(redis, error);
}

void redis_close(Redis *redis) {
    if (redis->reader) redisReaderFree(redis->reader);
    curl_easy_cleanup(redis->curl);
    buffer_free(&redis->commands);
    *redis = (Redis){0};
}
