// Saving, ending and forgetting responses, and making room for them.
#include <inttypes.h>

#include "base/common.h"
#include "server/api/responses.h"
#include "server/archive/tables.h"

enum { ROW_BYTES = 48, RESPONSE_ROW_BYTES = 256 }; // about what a row takes beside its text

enum { MAX_LEAD_MS = 60000 }; // of the times that responses are given, over the clock

// ---- Room ----

static void archive_forget(Archive *archive, int64_t number) {
    DATABASE_RUN(archive->database, "DELETE FROM responses WHERE number = ?", SQL_INTEGER(number));
    database_wipe_at_end(archive->database);
}

// Marks a response as used now, with all that it takes to continue it. No others have that time.
static void archive_renew(Archive *archive, ArchiveRow *row) {
    int64_t now_ms = archive_now_ms(), next_ms = archive->last_used_ms + 1;
    bool was_clock_set_back = next_ms > now_ms + MAX_LEAD_MS;
    row->used_ms = archive->last_used_ms = was_clock_set_back ? now_ms : MAX(now_ms, next_ms);
    DATABASE_RUN(
        archive->database,
        "WITH RECURSIVE chain (number, previous) AS ("
        " SELECT number, previous FROM responses WHERE number = ?1 UNION"
        " SELECT r.number, r.previous FROM responses r JOIN chain ON r.id = chain.previous)"
        "UPDATE responses SET used_ms = ?2 WHERE number IN (SELECT number FROM chain UNION"
        " SELECT r.number FROM chain CROSS JOIN items ON response = chain.number"
        " CROSS JOIN responses r ON r.id = source)",
        SQL_INTEGER(row->number), SQL_INTEGER(row->used_ms));
}

// The response that goes to make room for `row`, or 0. It is from the caller that holds the most,
// or else from the row's own. Of one conversation the last turn goes first, so the rest stays
// whole.
// One that runs goes only if it is all that another caller has.
static int64_t archive_find_victim(Archive *archive, const ArchiveRow *row) {
    Database *database = archive->database;
    sqlite3_stmt *rows = DATABASE_QUERY(
        database,
        "SELECT ifnull("
        " (SELECT number FROM responses WHERE caller = shares.caller AND is_running = 0"
        " AND used_ms != ?2 ORDER BY used_ms, number DESC LIMIT 1),"
        " (SELECT number FROM responses WHERE caller = shares.caller AND is_running = 1"
        " AND caller != ?1 ORDER BY used_ms DESC LIMIT 1)) FROM shares"
        " WHERE bytes > (SELECT bytes FROM shares WHERE caller = ?1) OR caller = ?1"
        " ORDER BY bytes DESC",
        SQL_INTEGER(row->caller_id), SQL_INTEGER(row->used_ms));
    int64_t victim = 0;
    while (!victim && database_next(database, rows)) victim = sqlite3_column_int64(rows, 0);
    sqlite3_reset(rows);
    return victim;
}

static void archive_count_bytes(Archive *archive, const ArchiveRow *row, int64_t bytes) {
    DATABASE_RUN(archive->database, "UPDATE responses SET bytes = bytes + ? WHERE number = ?",
                 SQL_INTEGER(bytes), SQL_INTEGER(row->number));
}

// For `bytes` that are counted, but not yet written. A failure rolls all back, so nothing goes
// unless that makes enough room.
static void archive_make_room(Archive *archive, const ArchiveRow *row, int64_t bytes,
                              ApiError *error) {
    while (database_used_bytes(archive->database) + bytes > archive->limit_bytes &&
           !error->status) {
        int64_t victim = bytes < archive->limit_bytes ? archive_find_victim(archive, row) : 0;
        if (victim) {
            archive_forget(archive, victim);
        } else if (!error->status) {
            api_error_set(error, STATUS_STORAGE_FULL, ARCHIVE_NO_ROOM,
                          "the response does not fit its caller's share of the %.1f MiB of "
                          "--responses-size",
                          mebibytes((uint64_t)archive->limit_bytes));
        }
    }
}

// ---- Saving ----

static int64_t items_bytes(const Buffer *items) {
    size_t bytes = 0;
    for (size_t i = 0; items && i < BUFFER_COUNT(items, ArchiveItem); i++) {
        const ArchiveItem *item = &BUFFER_ITEMS(items, ArchiveItem)[i];
        bytes += ROW_BYTES + item->id.size + item->json.size;
    }
    return (int64_t)bytes;
}

static void archive_add_items(Archive *archive, const ArchiveRow *row, const Buffer *items,
                              bool is_output) {
    for (size_t i = 0; items && i < BUFFER_COUNT(items, ArchiveItem); i++) {
        const ArchiveItem *item = &BUFFER_ITEMS(items, ArchiveItem)[i];
        ItemPlace source = {0};
        if (!item->json.size) responses_locate_item(item->id, &source);
        DATABASE_RUN(archive->database, "INSERT INTO items VALUES (?, ?, ?, ?, ?, ?)",
                     SQL_INTEGER(row->number), SQL_INTEGER(is_output), SQL_INTEGER(i),
                     SQL_TEXT(item->id), SQL_TEXT(text_of(source.response_id)),
                     SQL_TEXT(item->json));
    }
}

static void archive_add_events(Archive *archive, ArchiveRow *row, Text events) {
    if (!events.size) return;
    while (events.size) {
        Text event = responses_take_event(&events);
        DATABASE_RUN(archive->database, "INSERT INTO events VALUES (?, ?, ?)",
                     SQL_INTEGER(row->number), SQL_INTEGER(row->event_count++), SQL_TEXT(event));
    }
    DATABASE_RUN(archive->database, "UPDATE responses SET event_count = ? WHERE number = ?",
                 SQL_INTEGER(row->event_count), SQL_INTEGER(row->number));
}

static void archive_set_object(Archive *archive, const ArchiveRow *row, Text object) {
    DATABASE_RUN(archive->database, "REPLACE INTO objects VALUES (?, ?)", SQL_INTEGER(row->number),
                 SQL_TEXT(object));
}

// It no longer runs, so its replay and its object for the meantime can go.
static void archive_settle(Archive *archive, ArchiveRow *row) {
    Database *database = archive->database;
    SqlValue number = SQL_INTEGER(row->number);
    DATABASE_RUN(database,
                 "UPDATE responses SET is_running = 0, bytes = bytes - ifnull(("
                 " SELECT length(CAST(body AS BLOB)) + length(prompt) + length(CAST(json AS BLOB))"
                 " FROM replays JOIN objects USING (response) WHERE response = ?1), 0)"
                 " WHERE number = ?1",
                 number);
    if (row->event_count) database_wipe_at_end(database); // its history may have been deleted
    DATABASE_RUN(database, "DELETE FROM replays WHERE response = ?", number);
    DATABASE_RUN(database, "DELETE FROM objects WHERE response = ?", number);
    archive_renew(archive, row);
}

static ArchiveRow archive_add_row(Archive *archive, const ArchiveUpdate *update) {
    DATABASE_RUN(archive->database,
                 "INSERT INTO responses VALUES (NULL, ?, ?, ?, ?, 0, 1, 0, -1, 0)",
                 SQL_TEXT(text_of(update->id)), SQL_BLOB(archive_owner(update->caller)),
                 SQL_INTEGER(caller_id(update->caller)), SQL_TEXT(update->previous_id));
    return archive_find(archive, NULL, text_of(update->id));
}

// Returns those of the update's events that are new.
static Text archive_compare_events(Archive *archive, const ArchiveRow *row,
                                   const ArchiveUpdate *update, ApiError *error) {
    Text events = update->events;
    for (int64_t at = update->first_sequence; events.size && at < row->event_count; at++) {
        Text event = responses_take_event(&events);
        if (DATABASE_RUN(archive->database,
                         "SELECT text = ? FROM events WHERE response = ? AND sequence = ?",
                         SQL_TEXT(event), SQL_INTEGER(row->number), SQL_INTEGER(at)) ||
            error->status)
            continue;
        api_error_set(
            error, STATUS_SERVER_ERROR, "replay_differs",
            "the response cannot go on after a restart: its event %" PRId64
            " came out differently, so the model, its settings or its device have changed",
            at);
    }
    return events;
}

// References are written before room is made, so that what they refer to is renewed and stays.
bool archive_save(Archive *archive, const ArchiveUpdate *update, ApiError *error) {
    Database *database = archive->database;
    const ArchiveReplay *replay = &update->replay;
    database_begin(database, error);
    ArchiveRow row = update->caller ? archive_add_row(archive, update)
                                    : archive_find(archive, NULL, text_of(update->id));
    if (!row.is_running && !error->status)
        api_error_set(error, STATUS_NOT_FOUND, "response_not_found", "it was cancelled or deleted");
    Text events = archive_compare_events(archive, &row, update, error);
    int64_t input_bytes = items_bytes(update->inputs) + (update->caller ? RESPONSE_ROW_BYTES : 0);
    int64_t bytes =
        items_bytes(update->outputs) +
        (int64_t)(update->response.size + events.size + replay->body.size + replay->prompt.size);
    if (input_bytes + bytes >= archive->limit_bytes)
        archive_make_room(archive, &row, input_bytes + bytes, error); // fails before it is written
    if (input_bytes + bytes) database_check_disk(database, input_bytes + bytes);
    archive_add_items(archive, &row, update->inputs, false);
    if (update->outputs) {
        archive_settle(archive, &row);
    } else if (update->caller) {
        archive_renew(archive, &row);
    }
    if (input_bytes + bytes) {
        archive_count_bytes(archive, &row, input_bytes + bytes);
        archive_make_room(archive, &row, bytes, error);
    }
    if (update->response.size) archive_set_object(archive, &row, update->response);
    if (replay->body.size) {
        DATABASE_RUN(database, "INSERT INTO replays VALUES (?, ?, ?, ?)", SQL_INTEGER(row.number),
                     SQL_TEXT(replay->choices), SQL_BLOB(replay->prompt), SQL_TEXT(replay->body));
    }
    DATABASE_RUN(database,
                 "UPDATE responses SET cached_count = ?1"
                 " WHERE number = ?2 AND cached_count < 0 AND ?1 >= 0",
                 SQL_INTEGER(replay->cached_count), SQL_INTEGER(row.number));
    archive_add_items(archive, &row, update->outputs, true);
    archive_add_events(archive, &row, events);
    return database_end(database);
}

// ---- Ending early ----

// As failed or, without a `failure`, as cancelled. It asks for no room, so that it cannot lack it.
static void archive_stop(Archive *archive, ArchiveRow *row, const ApiError *failure,
                         ApiError *error) {
    Buffer running = {0}, stopped = {0}, event = {0};
    archive_append_object(archive, row, &running);
    responses_write_stopped(buffer_text(&running), failure, &stopped);
    if (failure) responses_write_failed(buffer_text(&stopped), row->event_count, &event);
    if (running.failed || stopped.failed || event.failed) api_error_memory(error);
    archive_settle(archive, row);
    archive_count_bytes(archive, row, (int64_t)(stopped.size + event.size));
    archive_set_object(archive, row, buffer_text(&stopped));
    archive_add_events(archive, row, buffer_text(&event));
    buffer_free(&running);
    buffer_free(&stopped);
    buffer_free(&event);
}

bool archive_fail(Archive *archive, const char *id, const ApiError *failure, ApiError *error) {
    database_begin(archive->database, error);
    ArchiveRow row = archive_find(archive, NULL, text_of(id));
    if (row.is_running) archive_stop(archive, &row, failure, error);
    return database_end(archive->database);
}

bool archive_cancel(Archive *archive, const Caller *caller, Text id, Buffer *out, ApiError *error) {
    database_begin(archive->database, error);
    ArchiveRow row = archive_require(archive, caller, id, error);
    if (row.number && !row.event_count) {
        api_error_set(error, STATUS_BAD_REQUEST, "invalid_value",
                      "only a response that was created with 'background' can be cancelled");
    }
    if (row.is_running) archive_stop(archive, &row, NULL, error);
    archive_append_object(archive, &row, out);
    return archive_end_reading(archive, out, error);
}

// ---- Forgetting ----

bool archive_delete(Archive *archive, const Caller *caller, Text id, ApiError *error) {
    database_begin(archive->database, error);
    archive_forget(archive, archive_require(archive, caller, id, error).number);
    return database_end(archive->database);
}

bool archive_sweep(Archive *archive, int64_t *wait_ms, ApiError *error) {
    static const char OLDEST[] = "SELECT min(used_ms) FROM responses WHERE is_running = 0";
    Database *database = archive->database;
    database_begin(database, error);
    int64_t now_ms = archive_now_ms(), oldest_ms = database_run(database, OLDEST, NULL);
    if (oldest_ms && oldest_ms <= now_ms - archive->lifetime_ms) {
        DATABASE_RUN(database, "DELETE FROM responses WHERE is_running = 0 AND used_ms <= ?",
                     SQL_INTEGER(now_ms - archive->lifetime_ms));
        database_wipe_at_end(database);
        oldest_ms = database_run(database, OLDEST, NULL);
    }
    *wait_ms = (oldest_ms ?: now_ms) + archive->lifetime_ms - now_ms;
    return database_end(database);
}
