// Opening the archive, and finding and reading its responses.
#include <stdlib.h>

#include "base/common.h"
#include "server/archive/tables.h"

// Users' text is only in tables with a rowid, and in no index: see wiping_vfs.h. What changes often
// is in `responses`, whose rows are short.
#define OF_RESPONSE "REFERENCES responses ON DELETE CASCADE"
static const DatabaseFormat FORMAT = {
    "responses", .application_id = 0x70677273 /* "pgrs" */, .version = 1,
    "CREATE TABLE responses (number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE,"
    " owner BLOB NOT NULL, caller INTEGER NOT NULL, previous TEXT, used_ms INTEGER NOT NULL,"
    " is_running INTEGER NOT NULL, event_count INTEGER NOT NULL, cached_count INTEGER NOT NULL,"
    " bytes INTEGER NOT NULL);"
    "CREATE INDEX responses_by_age ON responses (is_running, used_ms);"
    "CREATE INDEX responses_by_caller ON responses (caller, is_running, used_ms, number DESC);"
    "CREATE TABLE objects (response INTEGER PRIMARY KEY " OF_RESPONSE ", json TEXT NOT NULL);"
    "CREATE TABLE items (response INTEGER NOT NULL " OF_RESPONSE ", is_output INTEGER NOT NULL,"
    " position INTEGER NOT NULL, id TEXT NOT NULL, source TEXT, json TEXT,"
    " UNIQUE (response, is_output, position));"
    "CREATE TABLE events (response INTEGER NOT NULL " OF_RESPONSE ", sequence INTEGER NOT NULL,"
    " text TEXT NOT NULL, UNIQUE (response, sequence));"
    "CREATE TABLE replays (response INTEGER PRIMARY KEY " OF_RESPONSE ", choices TEXT NOT NULL,"
    " prompt BLOB NOT NULL, body TEXT NOT NULL);"
    "CREATE TABLE shares (caller INTEGER PRIMARY KEY, bytes INTEGER NOT NULL);"
    "CREATE INDEX shares_by_size ON shares (bytes);"
    "CREATE TRIGGER share_changes AFTER UPDATE OF bytes ON responses BEGIN"
    " INSERT INTO shares VALUES (new.caller, new.bytes - old.bytes)"
    " ON CONFLICT (caller) DO UPDATE SET bytes = bytes + excluded.bytes; END;"
    "CREATE TRIGGER share_shrinks AFTER DELETE ON responses BEGIN"
    " UPDATE shares SET bytes = bytes - old.bytes WHERE caller = old.caller;"
    " DELETE FROM shares WHERE caller = old.caller AND bytes <= 0; END;"};

int64_t archive_now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return now.tv_sec * INT64_C(1000) + now.tv_nsec / 1000000;
}

Archive *archive_open(const ArchiveOptions *options, Error *error) {
    Archive *archive = malloc(sizeof *archive);
    if (!archive) {
        error_memory(error);
        return NULL;
    }
    *archive = (Archive){database_open(options->folder, &FORMAT, error),
                         (int64_t)MIN(options->limit_bytes, INT64_MAX),
                         options->lifetime_seconds * INT64_C(1000)};
    if (archive->database) return archive;
    free(archive);
    return NULL;
}

void archive_close(Archive *archive) {
    if (archive) database_close(archive->database);
    free(archive);
}

// ---- Finding ----

Text archive_owner(const Caller *caller) {
    return (Text){(const char *)&caller->digest, caller->has_key ? sizeof caller->digest : 0};
}

ArchiveRow archive_find(Archive *archive, const Caller *caller, Text id) {
    Database *database = archive->database;
    sqlite3_stmt *rows = DATABASE_QUERY(
        database,
        "SELECT number, caller, used_ms, event_count, is_running, previous FROM responses"
        " WHERE id = ? AND (? OR owner = ?) AND (is_running OR used_ms > ?)",
        SQL_TEXT(id), SQL_INTEGER(!caller), SQL_BLOB(caller ? archive_owner(caller) : TEXT("")),
        SQL_INTEGER(archive_now_ms() - archive->lifetime_ms));
    if (!database_next(database, rows)) return (ArchiveRow){0};
    ArchiveRow row = {sqlite3_column_int64(rows, 0), sqlite3_column_int64(rows, 1),
                      sqlite3_column_int64(rows, 2), sqlite3_column_int64(rows, 3),
                      sqlite3_column_int(rows, 4)};
    Text previous = database_text(database, rows, 5);
    memcpy(row.previous_id, previous.data, MIN(previous.size, sizeof row.previous_id - 1));
    sqlite3_reset(rows);
    return row;
}

ArchiveRow archive_require(Archive *archive, const Caller *caller, Text id, ApiError *error) {
    ArchiveRow row = archive_find(archive, caller, id);
    if (!row.number && !error->status) {
        api_error_set(error, STATUS_NOT_FOUND, "response_not_found",
                      "there is no response '%.*s': it was not stored, or is deleted or expired",
                      TEXT_ARGS(id));
    }
    return row;
}

// ---- Reading ----

void archive_append_object(Archive *archive, const ArchiveRow *row, Buffer *out) {
    Database *database = archive->database;
    sqlite3_stmt *rows = DATABASE_QUERY(database, "SELECT json FROM objects WHERE response = ?",
                                        SQL_INTEGER(row->number));
    while (database_next(database, rows)) buffer_append_text(out, database_text(database, rows, 0));
}

bool archive_end_reading(Archive *archive, const Buffer *out, ApiError *error) {
    if (out->failed) api_error_memory(error);
    return database_end(archive->database);
}

bool archive_read(Archive *archive, const Caller *caller, Text id, ArchiveCursor *cursor,
                  Buffer *out, ApiError *error) {
    database_begin(archive->database, error);
    ArchiveRow row = archive_require(archive, caller, id, error);
    archive_append_object(archive, &row, out);
    cursor->is_running = row.is_running;
    return archive_end_reading(archive, out, error);
}

bool archive_read_events(Archive *archive, const Caller *caller, Text id, size_t limit_bytes,
                         ArchiveCursor *cursor, Buffer *out, ApiError *error) {
    Database *database = archive->database;
    database_begin(database, error);
    ArchiveRow row = archive_require(archive, caller, id, error);
    if (row.number && !row.event_count) {
        api_error_set(error, STATUS_BAD_REQUEST, "invalid_value",
                      "only a response that was created with 'background' can be streamed again");
    }
    sqlite3_stmt *rows = DATABASE_QUERY(
        database, "SELECT text FROM events WHERE response = ? AND sequence >= ? ORDER BY sequence",
        SQL_INTEGER(row.number), SQL_INTEGER(cursor->sequence));
    for (; out->size < limit_bytes && database_next(database, rows); cursor->sequence++)
        buffer_append_text(out, database_text(database, rows, 0));
    cursor->has_more = cursor->sequence < row.event_count;
    cursor->is_running = row.is_running;
    return archive_end_reading(archive, out, error);
}

// ---- After a restart ----

bool archive_list_running(Archive *archive, Buffer *ids, ApiError *error) {
    Database *database = archive->database;
    database_begin(database, error);
    sqlite3_stmt *rows = database_query(
        database, "SELECT id FROM responses WHERE is_running = 1 ORDER BY used_ms", NULL);
    while (database_next(database, rows)) {
        buffer_append_text(ids, database_text(database, rows, 0));
        buffer_append(ids, "", 1);
    }
    return archive_end_reading(archive, ids, error);
}

bool archive_read_replay(Archive *archive, const char *id, Arena *arena, Caller *caller,
                         ArchiveReplay *replay, ApiError *error) {
    Database *database = archive->database;
    database_begin(database, error);
    sqlite3_stmt *rows =
        DATABASE_QUERY(database,
                       "SELECT body, choices, prompt, cached_count, owner, caller"
                       " FROM responses JOIN replays ON response = number WHERE id = ?",
                       SQL_TEXT(text_of(id)));
    if (database_next(database, rows)) {
        *replay =
            (ArchiveReplay){database_text(database, rows, 0), database_text(database, rows, 1),
                            database_text(database, rows, 2), sqlite3_column_int64(rows, 3)};
        Text owner = database_text(database, rows, 4);
        *caller = (Caller){.has_key = owner.size > 0,
                           .address_hash = (uint64_t)sqlite3_column_int64(rows, 5)};
        memcpy(&caller->digest, owner.data, MIN(owner.size, sizeof caller->digest));
        if (!arena_keep(arena, &replay->body) || !arena_keep(arena, &replay->choices) ||
            !arena_keep(arena, &replay->prompt))
            api_error_memory(error);
    } else if (!error->status) {
        api_error_set(error, STATUS_NOT_FOUND, "response_not_found", "its request is not stored");
    }
    return database_end(database);
}
