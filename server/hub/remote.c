#include "server/hub/remote.h"

#include <ctype.h>
#include <curl/curl.h>
#include <unistd.h>

#include "base/log.h"
#include "server/hub/progress.h"

enum {
    // Tries in a row that bring nothing new. The pause between them doubles, so a hub that is out
    // of reach is reported in 2 s, while a download rides out half a minute.
    LIST_TRIES = 4,
    DOWNLOAD_TRIES = 8,
    FIRST_PAUSE_MS = 250,
    CONNECT_SECONDS = 15,
    MAX_REDIRECTS = 10,
    MAX_LIST_PAGES = 100,
    MAX_PAGE_BYTES = 16 << 20,
    RECEIVE_BUFFER_BYTES = 512 << 10,
};

typedef struct {
    HubRepository *repository;
    CURL *curl;
    Error *error;
    bool refused; // by us, and `error` says why
    // The body goes to `page`, or to `descriptor` if there is a `file`.
    Buffer page;
    const HubFile *file;
    int descriptor;
    uint64_t done_bytes;
    bool body_started;
    HubProgress progress;
} Transfer;

static long transfer_status(const Transfer *transfer) {
    long status = 0;
    curl_easy_getinfo(transfer->curl, CURLINFO_RESPONSE_CODE, &status);
    return status;
}

static bool transfer_keep_page(Transfer *transfer, Text bytes) {
    if (transfer->page.size + bytes.size > MAX_PAGE_BYTES)
        return error_set(transfer->error, ERROR_INVALID, "the hub's answer is too long");
    buffer_append_text(&transfer->page, bytes);
    return !transfer->page.failed || error_memory(transfer->error);
}

static bool transfer_keep_file(Transfer *transfer, Text bytes) {
    const HubFile *file = transfer->file;
    if (!transfer->body_started && transfer_status(transfer) != 206) { // all of it, not the rest
        if (ftruncate(transfer->descriptor, 0) != 0)
            return error_errno(transfer->error, "cannot write in %s", transfer->repository->folder);
        transfer->done_bytes = 0;
    }
    transfer->body_started = true;
    if (bytes.size > file->size_bytes - transfer->done_bytes)
        return error_set(transfer->error, ERROR_INVALID, "the hub sent more bytes than it listed");
    while (bytes.size) {
        ssize_t count = write(transfer->descriptor, bytes.data, bytes.size);
        if (count < 0)
            return error_errno(transfer->error, "cannot write in %s", transfer->repository->folder);
        bytes = text_slice(bytes, (size_t)count, bytes.size);
        transfer->done_bytes += (size_t)count;
    }
    meter_set(transfer->repository->meter, transfer->done_bytes, transfer->file->size_bytes);
    hub_progress_update(&transfer->progress, transfer->done_bytes);
    return true;
}

static size_t transfer_receive(char *data, size_t item_size, size_t count, void *context) {
    Transfer *transfer = context;
    Text bytes = {data, item_size * count};
    transfer->refused =
        !(transfer->file ? transfer_keep_file : transfer_keep_page)(transfer, bytes);
    return transfer->refused ? 0 : bytes.size;
}

static bool transfer_open(Transfer *transfer) {
    const HubRepository *repository = transfer->repository;
    CURL *curl = transfer->curl = curl_easy_init();
    if (!curl) return error_memory(transfer->error);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "pagoda");
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
    curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
    curl_easy_setopt(curl, CURLOPT_MAXREDIRS, (long)MAX_REDIRECTS);
    curl_easy_setopt(curl, CURLOPT_FAILONERROR, 1L);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, repository->stall_seconds);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, (long)RECEIVE_BUFFER_BYTES);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, transfer_receive);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, transfer);
    // libcurl leaves the token out once a redirect changes the host, the port or the scheme.
    curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, repository->token);
    return true;
}

static void transfer_close(Transfer *transfer) {
    curl_easy_cleanup(transfer->curl);
    buffer_free(&transfer->page);
}

static bool hub_refuse_access(const HubRepository *repository, Error *error) {
    return error_set(error, ERROR_NOT_FOUND, "access is denied: ask for it at %s/%s%s",
                     repository->endpoint, repository->name,
                     repository->token ? "" : ", and set HF_TOKEN");
}

// Fills the error. Returns whether another try might do better.
static bool transfer_explain(const Transfer *transfer, CURLcode code) {
    const HubRepository *repository = transfer->repository;
    Error *error = transfer->error;
    if (code != CURLE_HTTP_RETURNED_ERROR) {
        error_set(error, ERROR_SYSTEM, "the connection to %s failed: %s", repository->endpoint,
                  curl_easy_strerror(code));
        return code != CURLE_PEER_FAILED_VERIFICATION && code != CURLE_UNSUPPORTED_PROTOCOL &&
               code != CURLE_URL_MALFORMAT && code != CURLE_TOO_MANY_REDIRECTS;
    }
    long status = transfer_status(transfer);
    if (status == 401) { // which the hub also answers for a name that it does not know
        error_set(error, ERROR_NOT_FOUND, "it does not exist, or %s",
                  repository->token ? "the token is not valid for it"
                                    : "it is private or gated and needs HF_TOKEN");
    } else if (status == 403) {
        hub_refuse_access(repository, error);
    } else if (status == 404) {
        error_set(error, ERROR_NOT_FOUND, "it does not exist on %s", repository->endpoint);
    } else {
        error_set(error, ERROR_SYSTEM, "%s answered with HTTP status %ld", repository->endpoint,
                  status);
    }
    return status == 408 || status == 429 || status >= 500;
}

static CURLcode transfer_try(Transfer *transfer) {
    if (!transfer->file) {
        buffer_truncate(&transfer->page, 0);
        return curl_easy_perform(transfer->curl);
    }
    const HubFile *file = transfer->file;
    // Unlike CURLOPT_RESUME_FROM, this lets a server answer with the whole file.
    char range[32];
    snprintf(range, sizeof range, "%ju-", (uintmax_t)transfer->done_bytes);
    curl_easy_setopt(transfer->curl, CURLOPT_RANGE, transfer->done_bytes ? range : NULL);
    transfer->body_started = false;
    transfer->progress = hub_progress_start(file->name, transfer->done_bytes, file->size_bytes);
    meter_set(transfer->repository->meter, transfer->done_bytes, file->size_bytes);
    CURLcode code = curl_easy_perform(transfer->curl);
    hub_progress_stop(&transfer->progress);
    if (transfer->done_bytes == file->size_bytes) return CURLE_OK;
    return code == CURLE_OK ? CURLE_PARTIAL_FILE : code;
}

static bool transfer_run(Transfer *transfer, const char *url, int try_limit) {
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
        if (!transfer_explain(transfer, code) || tries == try_limit) return false;
        if (transfer->file) log_warning("%s; trying again", transfer->error->message);
        long pause_ms = (long)FIRST_PAUSE_MS << (tries - 1);
        nanosleep(&(struct timespec){pause_ms / 1000, pause_ms % 1000 * 1000000}, NULL);
    }
}

// ---- Listing ----

static const Json *hub_get_json(Transfer *transfer, const char *url, JsonKind kind) {
    if (!transfer_run(transfer, url, LIST_TRIES)) return NULL;
    HubRepository *repository = transfer->repository;
    const Json *json =
        json_parse(&repository->arena, buffer_text(&transfer->page), transfer->error);
    if (json_is(json, kind)) return json;
    error_set(transfer->error, ERROR_INVALID, "%s does not answer as a Hugging Face hub does",
              repository->endpoint);
    return NULL;
}

// Whether `path` stays below the folder that it is joined to.
static bool hub_is_inner_path(Text path) {
    if (strlen(path.data) != path.size) return false;
    for (const char *part = path.data;; part++) {
        size_t size = strcspn(part, "/");
        if (size <= 2 && strspn(part, ".") == size) return false;
        part += size;
        if (!*part) return true;
    }
}

static bool hub_add_file(HubRepository *repository, const Json *entry, Error *error) {
    if (!text_is(json_text(json_get(entry, "type")), "file")) return true;
    const Json *large = json_get(entry, "lfs");
    Text name = json_text(json_get(entry, "path"));
    Text hash = json_text(json_get(large ? large : entry, "oid"));
    // A gated repository shows its list to everyone, with stars for the hashes.
    if (text_starts_with(hash, TEXT("*"))) return hub_refuse_access(repository, error);
    int64_t size_bytes;
    if (!hub_is_inner_path(name) ||
        !hub_is_hash(hash, large ? HUB_SHA256_DIGITS : HUB_SHA1_DIGITS) ||
        !json_integer(json_get(entry, "size"), &size_bytes) || size_bytes < 0) {
        return error_set(error, ERROR_INVALID,
                         "the hub lists \"%.*s\" with an invalid name, hash or size",
                         TEXT_ARGS(name));
    }
    HubFile file = {name.data, hash.data, (uint64_t)size_bytes};
    buffer_append(&repository->files, &file, sizeof file);
    return !repository->files.failed || error_memory(error);
}

// The query of the link to the next page, or an empty text. The rest of the link is not used, so
// that the token goes to the endpoint alone, even if a mirror passes on the origin's links.
static Text hub_next_query(const Transfer *transfer) {
    struct curl_header *link;
    if (curl_easy_header(transfer->curl, "Link", 0, CURLH_HEADER, -1, &link) != CURLHE_OK)
        return TEXT("");
    const char *next = strstr(link->value, ">; rel=\"next\"");
    const char *query = next ? memrchr(link->value, '?', (size_t)(next - link->value)) : NULL;
    return query ? (Text){query, (size_t)(next - query)} : TEXT("");
}

static bool hub_list_files(Transfer *transfer) {
    HubRepository *repository = transfer->repository;
    Text query = TEXT("?recursive=true");
    for (int page_count = 0; query.size; page_count++, query = hub_next_query(transfer)) {
        if (page_count == MAX_LIST_PAGES)
            return error_set(transfer->error, ERROR_UNSUPPORTED, "it has too many files");
        const char *url =
            arena_printf(&repository->arena, "%s/api/models/%s/tree/%s%.*s", repository->endpoint,
                         repository->name, repository->commit, (int)query.size, query.data);
        const Json *entries = hub_get_json(transfer, url, JSON_ARRAY);
        if (!entries) return false;
        for (size_t i = 0; i < entries->count; i++) {
            if (!hub_add_file(repository, &entries->items[i], transfer->error)) return false;
        }
    }
    return true;
}

bool hub_remote_list(HubRepository *repository, Error *error) {
    Transfer transfer = {.repository = repository, .error = error};
    if (!transfer_open(&transfer)) return false;
    const char *url = arena_printf(&repository->arena, "%s/api/models/%s/revision/main",
                                   repository->endpoint, repository->name);
    const Json *head = hub_get_json(&transfer, url, JSON_OBJECT);
    bool ok = head &&
              hub_repository_set_commit(repository, json_text(json_get(head, "sha")), error) &&
              hub_list_files(&transfer);
    transfer_close(&transfer);
    return ok;
}

// ---- Downloading ----

static void hub_append_escaped(Buffer *url, const char *path) {
    for (; *path; path++) {
        bool plain = isalnum((unsigned char)*path) || strchr("/-._~", *path);
        buffer_printf(url, plain ? "%c" : "%%%02X", (unsigned char)*path);
    }
}

bool hub_remote_download(HubRepository *repository, const HubFile *file, int descriptor,
                         Error *error) {
    Transfer transfer = {.repository = repository,
                         .error = error,
                         .file = file,
                         .descriptor = descriptor,
                         .done_bytes = (uint64_t)lseek(descriptor, 0, SEEK_END)};
    if (transfer.done_bytes >= file->size_bytes) return true;
    if (!transfer_open(&transfer)) return false;
    Buffer url = {0};
    buffer_printf(&url, "%s/%s/resolve/%s/", repository->endpoint, repository->name,
                  repository->commit);
    hub_append_escaped(&url, file->name);
    bool ok = transfer_run(&transfer, url.failed ? NULL : url.data, DOWNLOAD_TRIES);
    buffer_free(&url);
    transfer_close(&transfer);
    return ok;
}
