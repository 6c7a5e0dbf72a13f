// One pull or removal, on a thread of its own: it may take hours, and must not hold up libuv's
// pool.
//
// The loop's thread owns it, and looks at it from time to time.
#pragma once

#include <pthread.h>

#include "server/hub/repository.h"

typedef enum {
    DOWNLOAD_PULL,
    DOWNLOAD_PULL_DETACHED, // its client does not wait for the end
    DOWNLOAD_REMOVE,
} DownloadKind;

typedef struct {
    char hash[HUB_SHA256_DIGITS + 1];
    uint64_t done_bytes, total_bytes;
    bool has_news;
} DownloadFile;

typedef struct {
    DownloadKind kind;
    Settings settings; // the strings are the owner's
    bool is_hub_first; // for a name that fits both sources
    char name[MODEL_REFERENCE_BYTES];
    atomic_bool is_cancelled, is_done;
    Error error; // once it is done; of no kind after a success

    // The rest is private.
    pthread_t thread;
    pthread_mutex_t lock;
    Buffer files; // of DownloadFile
} DownloadWork;

// The first four members must be set, and the others zero.
bool download_work_start(DownloadWork *work, Error *error);
// Appends each DownloadFile that has moved on since the last call.
void download_work_take_news(DownloadWork *work, Buffer *news);
// Once it is done.
void download_work_close(DownloadWork *work);
