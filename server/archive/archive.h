// The archive: stored responses, with their items and, for those in the background, their events.
// docs/responses.md has its rules and its format.
//
// A response belongs to its caller's key; all callers without one are a single owner. To another
// owner it does not exist. Each function is one transaction, and blocks: any thread but the loop's
// may call it. An `error` must be clear beforehand.
#pragma once

#include "server/api/api.h"
#include "server/http/caller.h"

typedef struct Archive Archive;

typedef struct {
    const char *folder; // NULL keeps it in memory
    size_t limit_bytes;
    int lifetime_seconds;
} ArchiveOptions;

typedef struct {
    Text id;
    Text json; // an object without its id; empty for a reference to the stored item of that id
} ArchiveItem;

// All that it takes to compute a background response again.
typedef struct {
    Text body;            // with its history, and with items in place of references
    Text choices;         // a JSON object of what the server chose for it, such as the seed
    Text prompt;          // int32_t tokens
    int64_t cached_count; // that it reports, or -1 until that is known
} ArchiveReplay;

// A new response, or news of one that runs.
typedef struct {
    const char *id;
    const Caller *caller; // NULL unless it is new
    Text previous_id;
    const Buffer *inputs;  // ArchiveItem
    ArchiveReplay replay;  // only a new one in the background has a `body`
    Text response;         // the object, or empty if it is unchanged
    const Buffer *outputs; // ArchiveItem; NULL until it ends
    // Server-sent events. Those that are stored already must be the same, or nothing is saved.
    Text events;
    int64_t first_sequence;
} ArchiveUpdate;

#define ARCHIVE_NO_ROOM "store_full" // the code for a response that does not fit its caller's share

Archive *archive_open(const ArchiveOptions *options, Error *error);
void archive_close(Archive *archive);

// ---- Writing ----

// Makes room if need be. It fails for a response that has been cancelled or deleted.
bool archive_save(Archive *archive, const ArchiveUpdate *update, ApiError *error);
// Ends a response as failed, if it still runs.
bool archive_fail(Archive *archive, const char *id, const ApiError *failure, ApiError *error);
// A response that has ended stays as it is. Appends its object to `out`.
bool archive_cancel(Archive *archive, const Caller *caller, Text id, Buffer *out, ApiError *error);
bool archive_delete(Archive *archive, const Caller *caller, Text id, ApiError *error);
// Forgets what has expired. Nothing more expires for `*wait_ms`.
bool archive_sweep(Archive *archive, int64_t *wait_ms, ApiError *error);

// ---- Reading ----

typedef struct {
    int64_t sequence; // of the next event to read
    bool has_more;    // that event is stored already
    bool is_running;
} ArchiveCursor;

// Appends a response's object, and sets `is_running`.
bool archive_read(Archive *archive, const Caller *caller, Text id, ArchiveCursor *cursor,
                  Buffer *out, ApiError *error);
// Appends events until there are `limit_bytes` or more, and moves the cursor past them.
bool archive_read_events(Archive *archive, const Caller *caller, Text id, size_t limit_bytes,
                         ArchiveCursor *cursor, Buffer *out, ApiError *error);
// Appends an item's `json`.
bool archive_read_item(Archive *archive, const Caller *caller, Text id, Buffer *out,
                       ApiError *error);
// Appends the items of a conversation up to a response's output, as a JSON array, and adds their
// number to `*item_count`. It stops early once `out` has more than `limit_bytes`.
bool archive_read_history(Archive *archive, const Caller *caller, Text id, size_t limit_bytes,
                          Buffer *out, size_t *item_count, ApiError *error);

typedef struct {
    Text after; // an item's id, or empty
    size_t limit;
    bool is_ascending;
} ArchivePage;

// Appends OpenAI's list of the items that a response has read, those of earlier turns included.
bool archive_list_inputs(Archive *archive, const Caller *caller, Text id, const ArchivePage *page,
                         Buffer *out, ApiError *error);

// ---- After a restart ----

// Appends the ids of the responses that were running, the oldest first, each with a NUL.
bool archive_list_running(Archive *archive, Buffer *ids, ApiError *error);
// The texts are in `arena`.
bool archive_read_replay(Archive *archive, const char *id, Arena *arena, Caller *caller,
                         ArchiveReplay *replay, ApiError *error);
