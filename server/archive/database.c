#include "server/archive/database.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/files.h"
#include "server/archive/wiping_vfs.h"

enum { DISK_RESERVE_BYTES = 16 << 20 }; // a deletion, too, goes through the journal

typedef struct {
    const char *sql;
    sqlite3_stmt *compiled;
} Statement;

struct Database {
    sqlite3 *connection;
    int folder; // which it has locked, or -1
    pthread_mutex_t lock;
    Buffer statements; // Statement
    ApiError *error;   // of the transaction
    bool wipes;        // the transaction
    bool owes_wipe;    // the journal has deleted text
};

// ---- Statements ----

bool database_ok(const Database *database) {
    return !database->error->status;
}

// SQLite reports only ENOSPC as a full disk, and not a quota or a limit on a file's size.
static bool database_check(Database *database, int status) {
    if (status == SQLITE_OK || !database_ok(database)) return database_ok(database);
    if (status == SQLITE_NOMEM) return api_error_memory(database->error);
    if (status == SQLITE_FULL || (status == SQLITE_IOERR && (errno == EDQUOT || errno == EFBIG))) {
        return api_error_set(database->error, STATUS_STORAGE_FULL, "storage_full",
                             "the disk of --state-dir is full");
    }
    return api_error_set(database->error, STATUS_SERVER_ERROR, "storage_error", "SQLite says: %s",
                         sqlite3_errmsg(database->connection));
}

static sqlite3_stmt *database_compile(Database *database, const char *sql) {
    const Statement *known = BUFFER_ITEMS(&database->statements, Statement);
    for (size_t i = 0; i < BUFFER_COUNT(&database->statements, Statement); i++) {
        if (known[i].sql == sql) return known[i].compiled;
    }
    Statement statement = {sql};
    if (!database_check(database,
                        sqlite3_prepare_v2(database->connection, sql, -1, &statement.compiled, 0)))
        return NULL;
    buffer_append(&database->statements, &statement, sizeof statement);
    if (!database->statements.failed) return statement.compiled;
    database->statements.failed = false;
    sqlite3_finalize(statement.compiled);
    api_error_memory(database->error);
    return NULL;
}

static int bind_value(sqlite3_stmt *rows, int index, const SqlValue *value) {
    Text bytes = value->bytes;
    if (value->type == SQLITE_INTEGER) return sqlite3_bind_int64(rows, index, value->integer);
    if (value->type == SQLITE_BLOB)
        return sqlite3_bind_blob64(rows, index, bytes.data ?: "", bytes.size, SQLITE_STATIC);
    return sqlite3_bind_text64(rows, index, bytes.size ? bytes.data : NULL, bytes.size,
                               SQLITE_STATIC, SQLITE_UTF8);
}

sqlite3_stmt *database_query(Database *database, const char *sql, const SqlValue *values) {
    sqlite3_stmt *rows = database_ok(database) ? database_compile(database, sql) : NULL;
    sqlite3_reset(rows);
    for (int i = 0; rows && values && values[i].type; i++)
        database_check(database, bind_value(rows, i + 1, &values[i]));
    return rows;
}

bool database_next(Database *database, sqlite3_stmt *rows) {
    if (!database_ok(database)) return false;
    int status = sqlite3_step(rows);
    if (status != SQLITE_ROW && status != SQLITE_DONE) database_check(database, status);
    return status == SQLITE_ROW;
}

int64_t database_run(Database *database, const char *sql, const SqlValue *values) {
    sqlite3_stmt *rows = database_query(database, sql, values);
    int64_t first = database_next(database, rows) ? sqlite3_column_int64(rows, 0) : 0;
    sqlite3_reset(rows);
    return first;
}

Text database_text(Database *database, sqlite3_stmt *rows, int column) {
    const char *data = sqlite3_column_blob(rows, column);
    if (data) return (Text){data, (size_t)sqlite3_column_bytes(rows, column)};
    if (sqlite3_errcode(database->connection) == SQLITE_NOMEM) api_error_memory(database->error);
    return TEXT("");
}

static bool database_execute(Database *database, const char *script) {
    return database_ok(database) &&
           database_check(database, sqlite3_exec(database->connection, script, NULL, NULL, NULL));
}

// They are written to the journal, and then to the file. Some file systems report no size at all.
void database_check_disk(Database *database, int64_t bytes) {
    struct statvfs disk;
    if (database->folder >= 0 && !fstatvfs(database->folder, &disk) && disk.f_blocks &&
        disk.f_bavail * disk.f_frsize < (uint64_t)(2 * bytes + DISK_RESERVE_BYTES))
        database_check(database, SQLITE_FULL);
}

int64_t database_used_bytes(Database *database) {
    return WIPING_PAGE_BYTES * (database_run(database, "PRAGMA page_count", NULL) -
                                database_run(database, "PRAGMA freelist_count", NULL));
}

// ---- Transactions ----

void database_begin(Database *database, ApiError *error) {
    pthread_mutex_lock(&database->lock);
    database->error = error;
    database->wipes = false;
    database_run(database, "BEGIN", NULL);
}

void database_wipe_at_end(Database *database) {
    database->wipes = database->folder >= 0;
}

// Cached pages have not been through the wiping file system, and must not return to the journal.
// After a failure, later transactions try again.
static void database_empty_journal(Database *database) {
    int status = sqlite3_wal_checkpoint_v2(database->connection, NULL, SQLITE_CHECKPOINT_TRUNCATE,
                                           NULL, NULL);
    database->owes_wipe = status != SQLITE_OK;
    if (database->wipes) database_check(database, status);
    sqlite3_db_release_memory(database->connection);
}

bool database_end(Database *database) {
    const Statement *known = BUFFER_ITEMS(&database->statements, Statement);
    for (size_t i = 0; i < BUFFER_COUNT(&database->statements, Statement); i++)
        sqlite3_reset(known[i].compiled);
    database_run(database, "COMMIT", NULL);
    if (!sqlite3_get_autocommit(database->connection))
        sqlite3_exec(database->connection, "ROLLBACK", NULL, NULL, NULL);
    if (database_ok(database) && (database->wipes || database->owes_wipe))
        database_empty_journal(database);
    bool ok = database_ok(database);
    pthread_mutex_unlock(&database->lock);
    return ok;
}

// ---- Opening ----

// SQLite gives a journal the mode of its database.
static bool database_claim_file(Database *database, const char *parent, const char *name,
                                char path[PATH_MAX], Error *error) {
    int folder_size = snprintf(path, PATH_MAX, "%s/%s/", parent, name);
    if (folder_size + strlen(name) + sizeof ".sqlite-journal" > PATH_MAX)
        return error_set(error, ERROR_INVALID, "the path of --state-dir is too long");
    if (!files_make_parents(path, 0700, error)) return false;
    int folder = database->folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0) return error_errno(error, "cannot open %s", path);
    if (flock(folder, LOCK_EX | LOCK_NB)) {
        if (errno != EWOULDBLOCK) return error_errno(error, "cannot lock %s", path);
        return error_set(error, ERROR_UNAVAILABLE,
                         "another server is using %s; give each its own --state-dir", parent);
    }
    if (fchmod(folder, 0700)) return error_errno(error, "cannot make %s private", path);
    snprintf(path + folder_size, (size_t)(PATH_MAX - folder_size), "%s.sqlite", name);
    int file = open(path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    bool ok = (file >= 0 && !fchmod(file, 0600)) || error_errno(error, "cannot open %s", path);
    if (file >= 0) close(file);
    return ok;
}

static void database_create(Database *database, const DatabaseFormat *format) {
    char script[160];
    snprintf(script, sizeof script, "PRAGMA page_size = %d; PRAGMA auto_vacuum = FULL; BEGIN",
             WIPING_PAGE_BYTES);
    database_execute(database, script);
    database_execute(database, format->sql);
    snprintf(script, sizeof script, "PRAGMA application_id = %d; PRAGMA user_version = %d; COMMIT",
             format->application_id, format->version);
    database_execute(database, script);
}

static void database_verify(Database *database, const DatabaseFormat *format) {
    int64_t id = database_run(database, "PRAGMA application_id", NULL);
    int64_t version = database_run(database, "PRAGMA user_version", NULL);
    if (!database_ok(database)) return;
    if (id != format->application_id) {
        api_error_set(database->error, STATUS_SERVER_ERROR, "", "it is another program's database");
    } else if (version != format->version) {
        api_error_set(database->error, STATUS_SERVER_ERROR, "",
                      "its format has version %d, and this release of pagoda reads version %d",
                      (int)version, format->version);
    } else if (database_run(database, "SELECT quick_check != 'ok' FROM pragma_quick_check", NULL)) {
        api_error_set(database->error, STATUS_SERVER_ERROR, "", "it is damaged");
    }
}

// Nothing is written to a file until it has been verified, not even its own journal.
static bool database_set_up(Database *database, const char *path, const DatabaseFormat *format) {
    int flags = SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX;
    if (!database_check(database,
                        sqlite3_open_v2(path, &database->connection, flags, wiping_vfs_name())))
        return false;
    sqlite3_db_config(database->connection, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL);
    database_execute(database, "PRAGMA locking_mode = EXCLUSIVE; PRAGMA temp_store = MEMORY;"
                               "PRAGMA secure_delete = ON; PRAGMA foreign_keys = ON;"
                               "PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 8388608");
    if (database_run(database, "PRAGMA page_count", NULL)) {
        database_verify(database, format);
    } else {
        database_create(database, format);
    }
    char script[96];
    snprintf(script, sizeof script, "PRAGMA journal_mode = WAL; PRAGMA max_page_count = %d",
             WIPING_MAX_PAGES);
    if (!database_execute(database, script)) return false;
    sqlite3_db_config(database->connection, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 0, NULL);
    return true;
}

Database *database_open(const char *parent, const DatabaseFormat *format, Error *error) {
    Database *database = malloc(sizeof *database);
    if (!database) {
        error_memory(error);
        return NULL;
    }
    ApiError failure = {0};
    *database = (Database){.folder = -1, .lock = PTHREAD_MUTEX_INITIALIZER, .error = &failure};
    char path[PATH_MAX] = ":memory:";
    bool ok = (!parent || database_claim_file(database, parent, format->name, path, error)) &&
              (database_set_up(database, path, format) ||
               error_set(error, ERROR_SYSTEM, "cannot use %s, which is left as it is: %s", path,
                         failure.cause.message));
    database->error = NULL;
    database->owes_wipe = parent != NULL; // a kill may have come just after a deletion
    if (ok) return database;
    database_close(database);
    return NULL;
}

void database_close(Database *database) {
    if (!database) return;
    const Statement *known = BUFFER_ITEMS(&database->statements, Statement);
    for (size_t i = 0; i < BUFFER_COUNT(&database->statements, Statement); i++)
        sqlite3_finalize(known[i].compiled);
    buffer_free(&database->statements);
    sqlite3_close(database->connection);
    if (database->folder >= 0) close(database->folder);
    free(database);
}
