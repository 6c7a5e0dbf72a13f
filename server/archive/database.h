// A SQLite database in memory, or in a private folder that one process has to itself.
//
// All use of it is between database_begin and database_end, which is one transaction and holds a
// lock. After a failure the calls in between do nothing, so their caller checks once, at the end.
// They block, and any thread but the loop's may make them.
#pragma once

#include <sqlite3.h>

#include "server/api/api.h"

#define STATUS_STORAGE_FULL 507

typedef struct Database Database;

typedef struct {
    const char *name; // of its folder, and of its file without ".sqlite"
    int application_id, version;
    const char *sql; // makes the tables
} DatabaseFormat;

// A parameter of a statement. It borrows its bytes until the statement is next used.
typedef struct {
    int type; // SQLITE_INTEGER, SQLITE_TEXT or SQLITE_BLOB; 0 ends a list
    int64_t integer;
    Text bytes;
} SqlValue;

#define SQL_INTEGER(value) ((SqlValue){SQLITE_INTEGER, .integer = (int64_t)(value)})
#define SQL_TEXT(text) ((SqlValue){SQLITE_TEXT, .bytes = (text)}) // NULL if it is empty
#define SQL_BLOB(text) ((SqlValue){SQLITE_BLOB, .bytes = (text)})

// In `parent`, or in memory if that is NULL. A file that is damaged, or of another format or
// version, is refused and left as it is.
Database *database_open(const char *parent, const DatabaseFormat *format, Error *error);
void database_close(Database *database);

// Failures are kept in `error`, which must be clear. Setting it rolls the transaction back.
void database_begin(Database *database, ApiError *error);
// Once this returns true, the changes outlast a loss of power.
bool database_end(Database *database);
bool database_ok(const Database *database);
// The transaction deletes users' text, so its end also clears that from the journal.
void database_wipe_at_end(Database *database);
// Fails unless the disk could take so many more bytes, and still has room to delete something.
void database_check_disk(Database *database, int64_t bytes);
// Of the pages that are in use.
int64_t database_used_bytes(Database *database);

// Starts a statement, which is compiled once: `sql` must be a constant.
sqlite3_stmt *database_query(Database *database, const char *sql, const SqlValue *values);
// Moves to its next row. False after the last.
bool database_next(Database *database, sqlite3_stmt *rows);
// Runs a statement. Returns the integer that its first row starts with, or 0.
int64_t database_run(Database *database, const char *sql, const SqlValue *values);
// Valid until the next row. Empty for NULL.
Text database_text(Database *database, sqlite3_stmt *rows, int column);

#define DATABASE_QUERY(database, sql, ...)                                                         \
    database_query(database, sql, (const SqlValue[]){__VA_ARGS__, {0}})
#define DATABASE_RUN(database, sql, ...)                                                           \
    database_run(database, sql, (const SqlValue[]){__VA_ARGS__, {0}})
