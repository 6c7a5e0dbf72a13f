// The disk tier: a folder with one file for each page, named by the page's key in hexadecimal.
//
// Nothing in the folder is trusted, locked or synced: a file that is
// torn, damaged or gone is a miss, so processes may share a folder, or die in mid-write. A file's
// modification time is that of its last use.
//
// Any thread may look and read. One thread at a time writes.
#pragma once

#include "base/error.h"
#include "engine/kv/names.h"

typedef struct Disk Disk;

// Makes a private folder inside `folder`, and lists the pages that are in it. One that is there
// already may be read-only. If none can be made for lack of write access, that is
// ERROR_UNAVAILABLE.
Disk *disk_open(const char *folder, uint64_t limit_bytes, Error *error);
void disk_close(Disk *disk);

// These two answer from memory.
bool disk_has(Disk *disk, const PageName *key);
uint64_t disk_used_bytes(Disk *disk);

// False for a miss. A damaged file is removed.
bool disk_read(Disk *disk, const PageName *key, void *page, size_t size_bytes);
// Has a page stay longer.
void disk_note_use(Disk *disk, const PageName *key);
// Makes room by removing the pages that were used longest ago. A failure is only logged.
void disk_write(Disk *disk, const PageName *key, const void *page, size_t size_bytes);
