// What the archive's files share. The functions are for use inside a transaction.
#pragma once

#include "server/archive/archive.h"
#include "server/archive/database.h"

struct Archive {
    Database *database;
    int64_t limit_bytes, lifetime_ms;
    int64_t last_used_ms; // the latest that a response was given; under the database's lock
};

// A row of `responses`.
typedef struct {
    int64_t number; // 0 if there is none
    int64_t caller_id, used_ms, event_count;
    bool is_running;
    char previous_id[48];
} ArchiveRow;

int64_t archive_now_ms(void);
// What the `owner` column holds for a caller. It borrows from that.
Text archive_owner(const Caller *caller);
// One that has not expired. A NULL `caller` finds anybody's.
ArchiveRow archive_find(Archive *archive, const Caller *caller, Text id);
// The same, and its absence is an error.
ArchiveRow archive_require(Archive *archive, const Caller *caller, Text id, ApiError *error);
void archive_append_object(Archive *archive, const ArchiveRow *row, Buffer *out);
// Ends the transaction, which has written to `out`.
bool archive_end_reading(Archive *archive, const Buffer *out, ApiError *error);
