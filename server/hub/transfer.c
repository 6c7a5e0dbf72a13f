#include "server/hub/transfer.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/cancel.h"
#include "base/log.h"

enum {
    // Tries in a row that bring nothing new. The pause between them doubles, so a hub that is out
    // of reach is reported in 2 s, while a download rides out half a minute.
    LIST_TRIES = 4,
    DOWNLOAD_TRIES = 8,
    FIRST_PAUSE_MS = 250,
    CANCEL_CHECK_MS = 50,
    MOST_ASKED_PAUSE_SECONDS = 600, // the hub counts requests in windows of 300
    CONNECT_SECONDS = 15,
    MAX_REDIRECTS = 10,
    MAX_PAGE_BYTES = 16 << 20,
    MAX_RANGE_BYTES = 1 << 30, // the hub's storage does not give its largest files in one answer
    RECEIVE_BUFFER_BYTES = 512 << 10,
};

static long transfer_status(const Transfer *transfer) {
    long status = 0;
    curl_easy_getinfo(transfer->curl, CURLINFO_RESPONSE_CODE, &status);
    return status;
}

// ---- Headers ----

// Retry-After holds seconds or a date.
static double header_retry_seconds(const char *value) {
    if (!value[strspn(value, "0123456789")]) return strtod(value, NULL);
    time_t date = curl_getdate(value, NULL);
    return date < 0 ? 0 : difftime(date, time(NULL));
}

// RateLimit holds a list such as `"api";r=0;t=55`: no requests remain for the next 55 seconds.
static double header_reset_seconds(Text list) {
    double seconds = 0;
    while (list.size) {
        double remaining = 1, reset_seconds = 0;
        for (Text item = text_take_until(&list, ','); item.size;) {
            Text value = text_take_until(&item, ';');
            Text key = text_trim(text_take_until(&value, '='));
            if (text_is(key, "r")) remaining = (double)strtol(value.data, NULL, 10);
            if (text_is(key, "t")) reset_seconds = (double)strtol(value.data, NULL, 10);
        }
        if (remaining == 0) seconds = MAX(seconds, reset_seconds);
    }
    return seconds;
}

static void transfer_forget_headers(Transfer *transfer) {
    buffer_truncate(&transfer->links, 0);
    transfer->retry_seconds = transfer->reset_seconds = 0;
}

static size_t transfer_receive_header(char *data, size_t item_size, size_t count, void *context) {
    Transfer *transfer = context;
    Text line = {data, item_size * count};
    if (text_starts_with(line, TEXT("HTTP/"))) transfer_forget_headers(transfer); // of a redirect
    Text name = text_take_until(&line, ':'), value = text_trim(line);
    char string[256];
    snprintf(string, sizeof string, "%.*s", TEXT_ARGS(value));
    if (text_equal_in_any_case(name, TEXT("Link"))) buffer_append_text(&transfer->links, value);
    if (text_equal_in_any_case(name, TEXT("Retry-After")))
        transfer->retry_seconds = header_retry_seconds(string);
    if (text_equal_in_any_case(name, TEXT("RateLimit")))
        transfer->reset_seconds = header_reset_seconds(text_of(string));
    if (transfer->links.failed) transfer->refused = !error_memory(transfer->error);
    return transfer->refused ? 0 : item_size * count;
}

// ---- Bodies ----

static bool transfer_keep_page(Transfer *transfer, Text bytes) {
    if (transfer->body->size + bytes.size > MAX_PAGE_BYTES)
        return error_set(transfer->error, ERROR_INVALID, "the hub's answer is too long");
    buffer_append_text(transfer->body, bytes);
    return !transfer->body->failed || error_memory(transfer->error);
}

static bool transfer_keep_range(Transfer *transfer, Text bytes, bool starts_over) {
    if (starts_over) transfer->skipped_bytes = transfer->done_bytes;
    size_t start = MIN(bytes.size, transfer->skipped_bytes);
    size_t size = MIN(bytes.size - start, transfer->end_bytes - transfer->done_bytes);
    transfer->skipped_bytes -= start;
    transfer->done_bytes += size;
    buffer_append(transfer->body, bytes.data + start, size);
    return !transfer->body->failed || error_memory(transfer->error);
}

static bool transfer_keep_file(Transfer *transfer, Text bytes, bool starts_over) {
    if (starts_over) {
        if (ftruncate(transfer->descriptor, 0) != 0)
            return error_errno(transfer->error, "cannot write in %s", transfer->repository->folder);
        transfer->done_bytes = 0;
    }
    if (bytes.size > transfer->end_bytes - transfer->done_bytes)
        return error_set(transfer->error, ERROR_INVALID, "the hub sent more bytes than it listed");
    while (bytes.size) {
        ssize_t count = write(transfer->descriptor, bytes.data, bytes.size);
        if (count < 0)
            return error_errno(transfer->error, "cannot write in %s", transfer->repository->folder);
        bytes = text_slice(bytes, (size_t)count, bytes.size);
        transfer->done_bytes += (size_t)count;
    }
    hub_repository_report(transfer->repository, transfer->file, transfer->done_bytes);
    hub_progress_update(&transfer->progress, transfer->done_bytes);
    return true;
}

static size_t transfer_receive(char *data, size_t item_size, size_t count, void *context) {
    Transfer *transfer = context;
    Text bytes = {data, item_size * count};
    // The server may send the whole file in place of a range.
    bool starts_over = !transfer->body_started && transfer_status(transfer) != 206;
    transfer->body_started = true;
    if (!transfer->file) {
        transfer->refused = !transfer_keep_page(transfer, bytes);
    } else if (!transfer->body) {
        transfer->refused = !transfer_keep_file(transfer, bytes, starts_over);
    } else if (transfer->done_bytes < transfer->end_bytes) {
        transfer->refused = !transfer_keep_range(transfer, bytes, starts_over);
    } else {
        return 0; // the range is complete, so the rest is cut off
    }
    return transfer->refused ? 0 : bytes.size;
}

// ---- Requests ----

// libcurl calls this at least once a second, also while nothing arrives.
static int transfer_check_cancel(void *context, curl_off_t to_receive, curl_off_t received,
                                 curl_off_t to_send, curl_off_t sent) {
    (void)to_receive, (void)received, (void)to_send, (void)sent;
    Transfer *transfer = context;
    transfer->refused = transfer->refused || !cancel_check(transfer->error);
    return transfer->refused;
}

bool transfer_open(Transfer *transfer) {
    const HubRepository *repository = transfer->repository;
    CURL *curl = transfer->curl = curl_easy_init();
    if (!curl) return error_memory(transfer->error);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "pagoda");
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_PROTOCOLS, (long)(CURLPROTO_HTTP | CURLPROTO_HTTPS));
    curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
    curl_easy_setopt(curl, CURLOPT_MAXREDIRS, (long)MAX_REDIRECTS);
    curl_easy_setopt(curl, CURLOPT_FAILONERROR, 1L);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, repository->stall_seconds);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, (long)RECEIVE_BUFFER_BYTES);
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, transfer_receive_header);
    curl_easy_setopt(curl, CURLOPT_HEADERDATA, transfer);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, transfer_receive);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, transfer);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, transfer_check_cancel);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, transfer);
    if (transfer->accepts) {
        transfer->headers = curl_slist_append(NULL, transfer->accepts);
        if (!transfer->headers) return error_memory(transfer->error);
        curl_easy_setopt(curl, CURLOPT_HTTPHEADER, transfer->headers);
    }
    // libcurl leaves the token out once a redirect changes the host, the port or the scheme.
    curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, repository->token);
    if (repository->ca_file || repository->ca_folder) {
        curl_easy_setopt(curl, CURLOPT_CAINFO, repository->ca_file);
        curl_easy_setopt(curl, CURLOPT_CAPATH, repository->ca_folder);
    }
    return true;
}

void transfer_close(Transfer *transfer) {
    curl_easy_cleanup(transfer->curl);
    curl_slist_free_all(transfer->headers);
    buffer_free(&transfer->links);
}

static CURLcode transfer_request(Transfer *transfer) {
    transfer->body_started = false;
    transfer->skipped_bytes = 0;
    transfer_forget_headers(transfer);
    return curl_easy_perform(transfer->curl);
}

// Asks for range after range, for as long as each brings something.
static CURLcode transfer_request_ranges(Transfer *transfer) {
    for (;;) {
        uint64_t start = transfer->done_bytes;
        uint64_t end = MIN(transfer->end_bytes, start + MAX_RANGE_BYTES);
        // Unlike CURLOPT_RESUME_FROM, this lets a server answer with the whole file.
        char range[48];
        int size = snprintf(range, sizeof range, "%ju-", (uintmax_t)start);
        if (end < transfer->file->size_bytes)
            snprintf(range + size, sizeof range - (size_t)size, "%ju", (uintmax_t)end - 1);
        curl_easy_setopt(transfer->curl, CURLOPT_RANGE, range);
        CURLcode code = transfer_request(transfer);
        if (transfer->done_bytes == transfer->end_bytes) return CURLE_OK;
        if (code != CURLE_OK) return code;
        if (transfer->done_bytes <= start) return CURLE_PARTIAL_FILE;
    }
}

static CURLcode transfer_try(Transfer *transfer) {
    if (!transfer->file) {
        buffer_truncate(transfer->body, 0);
        return transfer_request(transfer);
    }
    if (transfer->body) return transfer_request_ranges(transfer);
    transfer->progress =
        hub_progress_start(transfer->file->name, transfer->done_bytes, transfer->end_bytes);
    hub_repository_report(transfer->repository, transfer->file, transfer->done_bytes);
    CURLcode code = transfer_request_ranges(transfer);
    hub_progress_stop(&transfer->progress);
    return code;
}

// ---- Failures ----

bool transfer_refuse_access(const HubRepository *repository, Error *error) {
    return error_set(error, ERROR_NOT_FOUND, "access is denied: ask for it at %s/%s%s",
                     repository->endpoint, repository->name,
                     repository->token ? "" : ", and set HF_TOKEN");
}

static bool transfer_explain_certificate(const HubRepository *repository, CURLcode code,
                                         Error *error) {
    const char *place = repository->ca_file ?: repository->ca_folder;
    const char *variable = repository->ca_folder ? "SSL_CERT_DIR" : "SSL_CERT_FILE";
    return error_set(error, ERROR_SYSTEM, "the connection to %s failed: %s; %s %s%s",
                     repository->endpoint, curl_easy_strerror(code), variable,
                     place ? "is " : "can name the certificates to trust", place ?: "");
}

// Fills the error. Returns whether another try might do better.
static bool transfer_explain(const Transfer *transfer, CURLcode code) {
    const HubRepository *repository = transfer->repository;
    Error *error = transfer->error;
    if (code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE)
        return transfer_explain_certificate(repository, code, error);
    if (code != CURLE_HTTP_RETURNED_ERROR) {
        error_set(error, ERROR_SYSTEM, "the connection to %s failed: %s", repository->endpoint,
                  curl_easy_strerror(code));
        return code != CURLE_UNSUPPORTED_PROTOCOL && code != CURLE_URL_MALFORMAT &&
               code != CURLE_TOO_MANY_REDIRECTS;
    }
    long status = transfer_status(transfer);
    if (repository->is_registry && (status == 401 || status == 403)) {
        error_set(error, ERROR_NOT_FOUND,
                  "it does not exist on %s, or needs a sign-in, which only Ollama can do",
                  repository->endpoint);
    } else if (status == 401) { // which the hub also answers for a name that it does not know
        error_set(error, ERROR_NOT_FOUND, "it does not exist, or %s",
                  repository->token ? "the token is not valid for it"
                                    : "it is private or gated and needs HF_TOKEN");
    } else if (status == 403) {
        transfer_refuse_access(repository, error);
    } else if (status == 404) {
        error_set(error, ERROR_NOT_FOUND, "it does not exist on %s", repository->endpoint);
    } else {
        error_set(error, ERROR_SYSTEM, "%s answered with HTTP status %ld", repository->endpoint,
                  status);
    }
    return status == 408 || status == 429 || status >= 500;
}

// The pause that the last answer asks for, or 0.
static double transfer_asked_seconds(const Transfer *transfer) {
    // RateLimit is rounded to seconds, and comes with every answer.
    bool is_limited = transfer_status(transfer) == 429 && transfer->reset_seconds > 0;
    return MAX(transfer->retry_seconds, is_limited ? transfer->reset_seconds + 1 : 0);
}

bool transfer_sleep(long pause_ms, Error *error) {
    for (; pause_ms > 0; pause_ms -= CANCEL_CHECK_MS) {
        if (!cancel_check(error)) return false;
        struct timespec left = {.tv_nsec = MIN(pause_ms, CANCEL_CHECK_MS) * 1000000};
        TEMP_FAILURE_RETRY(nanosleep(&left, &left));
    }
    return true;
}

// Waits after the failure of try number `tries`. False if it is time to give up.
static bool transfer_pause(Transfer *transfer, int tries) {
    const HubRepository *repository = transfer->repository;
    double asked_seconds = transfer_asked_seconds(transfer);
    if (!transfer->file && repository->tries_once) return false;
    if (tries >= (transfer->file || asked_seconds > 0 ? DOWNLOAD_TRIES : LIST_TRIES)) return false;
    if (asked_seconds > MOST_ASKED_PAUSE_SECONDS) {
        return error_set(transfer->error, ERROR_UNAVAILABLE,
                         "%s answered with HTTP status %ld, and asks for a wait of %.6g s; the "
                         "limit is %d s",
                         repository->endpoint, transfer_status(transfer), asked_seconds,
                         MOST_ASKED_PAUSE_SECONDS);
    }
    long pause_ms = (long)FIRST_PAUSE_MS << (tries - 1);
    if (asked_seconds > 0) {
        pause_ms = (long)(asked_seconds * 1000);
        log_warning("%s; waiting %.0f s, as it asks", transfer->error->message, asked_seconds);
    } else if (transfer->file) {
        log_warning("%s; trying again", transfer->error->message);
    }
    return transfer_sleep(pause_ms, transfer->error);
}

bool transfer_found_nothing(const Transfer *transfer) {
    long status = transfer_status(transfer);
    return status == 404 || (status == 401 && !transfer->repository->token);
}

bool transfer_run(Transfer *transfer, const char *url) {
    if (!url) return error_memory(transfer->error);
    curl_easy_setopt(transfer->curl, CURLOPT_URL, url);
    uint64_t furthest_bytes = transfer->done_bytes;
    for (int tries = 1;; tries++) {
        CURLcode code = transfer_try(transfer);
        if (transfer->refused) return false;
        if (code == CURLE_OK) return true;
        if (transfer->done_bytes > furthest_bytes) {
            furthest_bytes = transfer->done_bytes;
            tries = 1;
        }
        if (!transfer_explain(transfer, code) || !transfer_pause(transfer, tries)) return false;
    }
}
