// One connection to Valkey or Redis. hiredis writes the commands and reads the replies. libcurl
// carries the bytes, since it has TLS and timeouts, which Debian 12's hiredis lacks.
//
// One thread at a time. After a failure a connection is only fit to close.
#pragma once

#include <hiredis/hiredis.h>

#include "base/arena.h"
#include "base/buffer.h"
#include "base/libcurl.h"

// Commands and their replies get so long, and then time for their bytes at this pace.
#define REDIS_PATIENCE_SECONDS 2.0
#define REDIS_LEAST_BYTES_PER_SECOND 10e6

typedef struct {
    const char *name;                       // HOST:PORT, for the log
    const char *origin;                     // as libcurl takes it
    const char *user, *password, *database; // each may be empty
    const char *ca_file;                    // or NULL for the system's
} RedisAddress;

// Start from zeroes.
typedef struct {
    CURL *curl;
    redisReader *reader;
    Buffer commands;
    size_t awaited_bytes; // the most that the replies may still take
    double deadline_seconds;
} Redis;

// The strings are in `arena`. No message repeats the URL, which may hold a password.
bool redis_read_address(RedisAddress *address, const char *url, const char *ca_file, Arena *arena,
                        Error *error);
// Connects, logs in, and waits for a first reply.
bool redis_open(Redis *redis, const RedisAddress *address, Error *error);
void redis_close(Redis *redis);

// Adds a command of up to five words, whose reply has a value of up to `value_bytes`.
void redis_add(Redis *redis, const Text *words, size_t count, size_t value_bytes);
// Sends all that were added, at once.
bool redis_send(Redis *redis, Error *error);
// The next reply, for freeReplyObject, or NULL. So is an error reply, unless `takes_errors`.
redisReply *redis_receive(Redis *redis, bool takes_errors, Error *error);
bool redis_ping(Redis *redis, Error *error);
