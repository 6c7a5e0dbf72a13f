// SQLite's secure_delete overwrites a deleted row, but not the copies that it left in the unused
// middle of other pages when it was moved. This file system writes zeroes there. For any thread.
#pragma once

enum {
    WIPING_PAGE_BYTES = 4096,
    // A table's page is told by its first byte. With more pages than this, the page number that
    // starts other kinds could have the same.
    WIPING_MAX_PAGES = 200000000,
};

// Its name, for sqlite3_open_v2.
const char *wiping_vfs_name(void);
