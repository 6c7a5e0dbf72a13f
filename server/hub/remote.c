#include "server/hub/remote.h"

#include <ctype.h>
#include <unistd.h>

#include "base/common.h"
#include "server/hub/transfer.h"

enum {
    MAX_LIST_PAGES = 100,
    MOST_OPTIONAL_SECONDS = 5, // that a silent hub may hold up a model which could start
};

// ---- Listing ----

static const Json *hub_get_json(Transfer *transfer, const char *url, JsonKind kind) {
    if (!transfer_run(transfer, url)) return NULL;
    HubRepository *repository = transfer->repository;
    const Json *json = json_parse(&repository->arena, buffer_text(transfer->body), transfer->error);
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
    if (text_starts_with(hash, TEXT("*"))) return transfer_refuse_access(repository, error);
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
    const char *links = buffer_text(&transfer->links).data;
    const char *next = strstr(links, ">; rel=\"next\"");
    const char *query = next ? memrchr(links, '?', (size_t)(next - links)) : NULL;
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

// Escapes all but letters, digits and `marks`.
static void hub_append_escaped(Buffer *url, const char *text, const char *marks) {
    for (; *text; text++) {
        bool plain = isalnum((unsigned char)*text) || strchr(marks, *text);
        buffer_printf(url, plain ? "%c" : "%%%02X", (unsigned char)*text);
    }
}

static bool hub_find_head(Transfer *transfer) {
    HubRepository *repository = transfer->repository;
    Buffer url = {0};
    buffer_printf(&url, "%s/api/models/%s/revision/", repository->endpoint, repository->name);
    hub_append_escaped(&url, repository->revision, "-._~");
    const Json *head = hub_get_json(transfer, url.failed ? NULL : url.data, JSON_OBJECT);
    buffer_free(&url);
    repository->is_unknown = !head && transfer_found_nothing(transfer);
    return head &&
           hub_repository_set_commit(repository, json_text(json_get(head, "sha")), transfer->error);
}

static bool hub_list_now(HubRepository *repository, bool moves_to_head, Error *error) {
    Buffer page = {0};
    Transfer transfer = {.repository = repository, .error = error, .body = &page};
    if (!transfer_open(&transfer)) return false;
    buffer_truncate(&repository->files, 0);
    bool ok = (!moves_to_head || hub_find_head(&transfer)) && hub_list_files(&transfer);
    transfer_close(&transfer);
    buffer_free(&page);
    return ok;
}

static bool hub_list(HubRepository *repository, bool moves_to_head, Error *error) {
    long stall_seconds = repository->stall_seconds;
    if (repository->is_optional) {
        repository->stall_seconds = MIN(stall_seconds, MOST_OPTIONAL_SECONDS);
        repository->tries_once = true;
    }
    bool ok = hub_list_now(repository, moves_to_head, error);
    repository->stall_seconds = stall_seconds;
    return ok;
}

bool hub_remote_list(HubRepository *repository, Error *error) {
    return hub_list(repository, true, error);
}

bool hub_remote_list_commit(HubRepository *repository, Error *error) {
    return hub_list(repository, false, error);
}

// ---- Downloading ----

static bool hub_get_file(Transfer *transfer) {
    const HubRepository *repository = transfer->repository;
    Buffer url = {0};
    if (repository->is_registry) {
        buffer_printf(&url, "%s/v2/%s/blobs/sha256:%s", repository->endpoint, repository->name,
                      transfer->file->hash);
    } else {
        buffer_printf(&url, "%s/%s/resolve/%s/", repository->endpoint, repository->name,
                      repository->commit);
        hub_append_escaped(&url, transfer->file->name, "/-._~");
    }
    bool ok = transfer_open(transfer) && transfer_run(transfer, url.failed ? NULL : url.data);
    buffer_free(&url);
    transfer_close(transfer);
    return ok;
}

bool hub_remote_download(HubRepository *repository, const HubFile *file, int descriptor,
                         Error *error) {
    Transfer transfer = {.repository = repository,
                         .error = error,
                         .file = file,
                         .descriptor = descriptor,
                         .done_bytes = (uint64_t)lseek(descriptor, 0, SEEK_END),
                         .end_bytes = file->size_bytes};
    return transfer.done_bytes >= file->size_bytes || hub_get_file(&transfer);
}

bool hub_remote_read(HubRepository *repository, const HubFile *file, uint64_t start, uint64_t end,
                     Buffer *bytes, Error *error) {
    Transfer transfer = {.repository = repository,
                         .error = error,
                         .body = bytes,
                         .file = file,
                         .done_bytes = start,
                         .end_bytes = end};
    return hub_get_file(&transfer) || error_prefix(error, "%s", file->name);
}
