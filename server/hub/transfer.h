// One thing fetched from the hub, through libcurl: a page, or a range of a file. Requests that fail
// in passing are tried again, after the pause that the server asks for if it does. A transfer ends
// within about a second of being cancelled, as base/cancel.h has it.
//
// The caller owns the transfer and its body. One thread at a time.
#pragma once

#include "base/libcurl.h"
#include "server/hub/progress.h"
#include "server/hub/repository.h"

typedef struct {
    HubRepository *repository;
    Error *error;
    Buffer *body; // if NULL, the bytes are appended to `descriptor`
    int descriptor;
    const HubFile *file;            // NULL for a page
    uint64_t done_bytes, end_bytes; // the range of the file that is still to come
    const char *accepts;            // a whole Accept header, or NULL
    Buffer links;                   // the last answer's Link headers

    // The rest is private.
    CURL *curl;
    struct curl_slist *headers;
    bool refused; // by us, and `error` says why
    bool body_started;
    uint64_t skipped_bytes; // what a server that ignores ranges has yet to send before ours
    // What the last answer's Retry-After and RateLimit headers ask for, or 0.
    double retry_seconds, reset_seconds;
    HubProgress progress;
} Transfer;

bool transfer_open(Transfer *transfer);
// A NULL `url` stands for a failed allocation. A page replaces the body.
bool transfer_run(Transfer *transfer, const char *url);
void transfer_close(Transfer *transfer);
// Whether the last answer means that there is no such thing. A token that is refused does not.
bool transfer_found_nothing(const Transfer *transfer);
// False if the thread's work is cancelled meanwhile.
bool transfer_sleep(long pause_ms, Error *error);
// Says how to get access to the repository. Returns false.
bool transfer_refuse_access(const HubRepository *repository, Error *error);
