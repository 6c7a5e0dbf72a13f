// A conversation's items. Each response stores only its own, and names the response before it.
#include <inttypes.h>
#include <stdio.h>

#include "base/common.h"
#include "engine/text/grammar/interner.h"
#include "server/api/responses.h"
#include "server/archive/tables.h"

// An item in a conversation.
typedef struct {
    int64_t row;     // in `items`
    Text id, own_id; // as it came, and that of its place
    bool is_reference;
} Entry;

typedef struct {
    Archive *archive;
    const Caller *caller;
    ApiError *error;
    Arena arena;
    Buffer entries; // Entry, the last of the conversation first
} History;

static bool archive_append_item(Archive *archive, const Caller *caller, Text id, Buffer *out) {
    Database *database = archive->database;
    ItemPlace place;
    if (!responses_locate_item(id, &place)) return false;
    ArchiveRow row = archive_find(archive, caller, text_of(place.response_id));
    sqlite3_stmt *rows = DATABASE_QUERY(
        database,
        "SELECT json FROM items"
        " WHERE response = ? AND is_output = ? AND position = ? AND source IS NULL",
        SQL_INTEGER(row.number), SQL_INTEGER(place.is_output), SQL_INTEGER(place.position));
    if (!database_next(database, rows)) return false;
    buffer_append_text(out, database_text(database, rows, 0));
    return true;
}

bool archive_read_item(Archive *archive, const Caller *caller, Text id, Buffer *out,
                       ApiError *error) {
    database_begin(archive->database, error);
    if (!archive_append_item(archive, caller, id, out) && !error->status) {
        api_error_set(error, STATUS_NOT_FOUND, "item_not_found",
                      "there is no item '%.*s': its response was not stored, or is deleted or "
                      "expired",
                      TEXT_ARGS(id));
    }
    return archive_end_reading(archive, out, error);
}

// ---- Walking back ----

static void history_refuse_gap(const History *history, const char *noun, Text id) {
    if (history->error->status) return;
    api_error_set(
        history->error, STATUS_NOT_FOUND, "response_not_found",
        "the conversation is no longer whole: its earlier %s '%.*s' is deleted or expired", noun,
        TEXT_ARGS(id));
}

static void history_add_entries(History *history, const ArchiveRow *row, Text id,
                                bool with_output) {
    Database *database = history->archive->database;
    sqlite3_stmt *rows = DATABASE_QUERY(
        database,
        "SELECT rowid, id, is_output, position, source IS NOT NULL FROM items"
        " WHERE response = ? AND is_output <= ? ORDER BY is_output DESC, position DESC",
        SQL_INTEGER(row->number), SQL_INTEGER(with_output));
    while (database_next(database, rows)) {
        char own_id[RESPONSES_ITEM_ID_BYTES];
        responses_name_item(own_id, "item", id, sqlite3_column_int(rows, 2),
                            (size_t)sqlite3_column_int64(rows, 3));
        Entry entry = {sqlite3_column_int64(rows, 0), database_text(database, rows, 1),
                       text_of(own_id), sqlite3_column_int(rows, 4)};
        if (!arena_keep(&history->arena, &entry.id) || !arena_keep(&history->arena, &entry.own_id))
            api_error_memory(history->error);
        buffer_append(&history->entries, &entry, sizeof entry);
    }
}

// Begins the transaction, and finds the entries. Returns the response's own row.
static ArchiveRow history_open(History *history, Text id, bool with_output) {
    database_begin(history->archive->database, history->error);
    ArchiveRow last = archive_require(history->archive, history->caller, id, history->error);
    history_add_entries(history, &last, id, with_output);
    for (ArchiveRow row = last; *row.previous_id;) {
        Text previous_id = text_of(row.previous_id);
        ArchiveRow previous = archive_find(history->archive, history->caller, previous_id);
        if (!previous.number) history_refuse_gap(history, "response", previous_id);
        history_add_entries(history, &previous, previous_id, true);
        row = previous;
    }
    if (history->entries.failed) api_error_memory(history->error);
    return last;
}

static bool history_close(History *history, const Buffer *out) {
    arena_free(&history->arena);
    buffer_free(&history->entries);
    return archive_end_reading(history->archive, out, history->error);
}

static void history_append(const History *history, const Entry *entry, Buffer *out) {
    Database *database = history->archive->database;
    if (entry->is_reference) {
        if (!archive_append_item(history->archive, history->caller, entry->id, out))
            history_refuse_gap(history, "item", entry->id);
        return;
    }
    sqlite3_stmt *rows =
        DATABASE_QUERY(database, "SELECT json FROM items WHERE rowid = ?", SQL_INTEGER(entry->row));
    if (database_next(database, rows)) buffer_append_text(out, database_text(database, rows, 0));
}

bool archive_read_history(Archive *archive, const Caller *caller, Text id, size_t limit_bytes,
                          Buffer *out, size_t *item_count, ApiError *error) {
    History history = {archive, caller, error};
    if (history_open(&history, id, true).is_running && !error->status) {
        api_error_set(error, STATUS_BAD_REQUEST, "invalid_value",
                      "the response '%.*s' is still in progress", TEXT_ARGS(id));
    }
    *item_count += BUFFER_COUNT(&history.entries, Entry);
    buffer_append_text(out, TEXT("["));
    for (size_t i = BUFFER_COUNT(&history.entries, Entry); i-- && out->size <= limit_bytes;) {
        history_append(&history, &BUFFER_ITEMS(&history.entries, Entry)[i], out);
        if (i) buffer_append_text(out, TEXT(","));
    }
    buffer_append_text(out, TEXT("]"));
    return history_close(&history, out);
}

// ---- Listing ----

// Paging needs ids that differ. So `own_id` becomes the id that an entry is listed under: the one
// that it came with, unless an earlier entry has that.
static void history_choose_ids(History *history) {
    Interner seen = {0};
    for (size_t i = BUFFER_COUNT(&history->entries, Entry); i-- && !history->error->status;) {
        Entry *entry = &BUFFER_ITEMS(&history->entries, Entry)[i];
        uint32_t count = seen.count;
        if (interner_add(&seen, entry->id.data, entry->id.size) == count) entry->own_id = entry->id;
        if (seen.failed) api_error_memory(history->error);
    }
    interner_free(&seen);
}

static const Entry *history_entry(const History *history, const ArchivePage *page, size_t index) {
    size_t count = BUFFER_COUNT(&history->entries, Entry);
    return &BUFFER_ITEMS(&history->entries, Entry)[page->is_ascending ? count - 1 - index : index];
}

static size_t history_find_start(const History *history, const ArchivePage *page) {
    size_t count = BUFFER_COUNT(&history->entries, Entry);
    if (!page->after.size || history->error->status) return 0;
    for (size_t i = 0; i < count; i++) {
        if (text_equal(history_entry(history, page, i)->own_id, page->after)) return i + 1;
    }
    api_error_set(history->error, STATUS_BAD_REQUEST, "invalid_value",
                  "'after' is '%.*s', which is not among the response's input items",
                  TEXT_ARGS(page->after));
    snprintf(history->error->param, sizeof history->error->param, "after");
    return count;
}

bool archive_list_inputs(Archive *archive, const Caller *caller, Text id, const ArchivePage *page,
                         Buffer *out, ApiError *error) {
    History history = {archive, caller, error};
    history_open(&history, id, false);
    history_choose_ids(&history);
    size_t count = BUFFER_COUNT(&history.entries, Entry);
    size_t start = history_find_start(&history, page), end = MIN(start + page->limit, count);
    Text first_id = TEXT(""), last_id = TEXT("");
    buffer_append_text(out, TEXT("{\"object\":\"list\",\"data\":["));
    for (size_t i = start; i < end && !error->status; i++) {
        const Entry *entry = history_entry(&history, page, i);
        last_id = entry->own_id;
        if (i == start) first_id = last_id;
        history_append(&history, entry, out);
        buffer_truncate(out, out->size - 1); // the closing brace
        buffer_append_text(out, TEXT(",\"id\":"));
        json_print(json_create_text(last_id), out);
        buffer_append_text(out, i + 1 < end ? TEXT("},") : TEXT("}"));
    }
    buffer_append_text(out, TEXT("],\"first_id\":"));
    json_print(json_create_text(first_id), out);
    buffer_append_text(out, TEXT(",\"last_id\":"));
    json_print(json_create_text(last_id), out);
    buffer_printf(out, ",\"has_more\":%s}", end < count ? "true" : "false");
    return history_close(&history, out);
}
