#include "server/archive/wiping_vfs.h"

#include <pthread.h>
#include <sqlite3.h>
#include <stdint.h>
#include <string.h>

// A page with a table's rows, by sqlite.org/fileformat2.html:
//
//   kind (1) | ... (2) | row count (2) | start of the rows (2) | ... (1) | 2 bytes for each row
//   | unused | the rows
enum { TABLE_LEAF = 13, ROW_COUNT_AT = 3, ROWS_START_AT = 5, HEADER_BYTES = 8 };

static sqlite3_vfs *plain_vfs, wiping_vfs;

// The plain file comes first, and this follows it.
typedef struct {
    sqlite3_io_methods methods;
    const sqlite3_io_methods *plain_methods;
} Wiper;

static size_t read_u16(const uint8_t *bytes) {
    return (size_t)bytes[0] << 8 | bytes[1];
}

static int wiping_write(sqlite3_file *file, const void *data, int size, sqlite3_int64 offset) {
    const sqlite3_io_methods *plain = ((const Wiper *)file->pMethods)->plain_methods;
    uint8_t page[WIPING_PAGE_BYTES];
    if (size != sizeof page || *(const uint8_t *)data != TABLE_LEAF)
        return plain->xWrite(file, data, size, offset);
    memcpy(page, data, sizeof page);
    size_t start = HEADER_BYTES + 2 * read_u16(page + ROW_COUNT_AT);
    size_t end = read_u16(page + ROWS_START_AT);
    if (start < end && end <= sizeof page) memset(page + start, 0, end - start);
    return plain->xWrite(file, page, size, offset);
}

static int wiping_open(sqlite3_vfs *vfs, const char *name, sqlite3_file *file, int flags,
                       int *out_flags) {
    (void)vfs;
    int status = plain_vfs->xOpen(plain_vfs, name, file, flags, out_flags);
    if (status || !(flags & SQLITE_OPEN_MAIN_DB)) return status;
    Wiper *wiper = (Wiper *)((char *)file + plain_vfs->szOsFile);
    *wiper = (Wiper){*file->pMethods, file->pMethods};
    wiper->methods.xWrite = wiping_write;
    file->pMethods = &wiper->methods;
    return SQLITE_OK;
}

static void wiping_register(void) {
    plain_vfs = sqlite3_vfs_find(NULL);
    if (!plain_vfs) return;
    wiping_vfs = *plain_vfs;
    wiping_vfs.zName = "wiping";
    wiping_vfs.szOsFile += (int)sizeof(Wiper);
    wiping_vfs.xOpen = wiping_open;
    sqlite3_vfs_register(&wiping_vfs, 0);
}

const char *wiping_vfs_name(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, wiping_register);
    return "wiping";
}
