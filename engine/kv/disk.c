#include "engine/kv/disk.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <nettle/base16.h>
#include <pthread.h>
#include <search.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/common.h"
#include "base/files.h"
#include "base/log.h"
#include "engine/kv/header.h"

enum {
    BLOCK_BYTES = 4096, // a file counts as whole blocks
    // A survey clears this part of the limit, and the next is due when that much was written. So a
    // write costs a few stat calls, and what other processes wrote is soon counted.
    SURVEY_SHARE = 8,
    FILE_NAME_SIZE = 2 * sizeof(PageName) + 1,
};

struct Disk {
    Buffer path;
    DIR *folder;
    uint64_t limit_bytes;
    uint64_t unsurveyed_bytes; // the writer's, like the next
    bool is_failing;

    pthread_mutex_t lock; // for what follows
    void *keys;           // a search tree of PageName
    uint64_t used_bytes;
};

typedef struct {
    PageName key;
    uint64_t size_bytes;
    struct timespec used;
} Listed;

static void key_spell(const PageName *key, char name[FILE_NAME_SIZE]) {
    base16_encode_update(name, sizeof key->bytes, key->bytes);
    name[FILE_NAME_SIZE - 1] = '\0';
}

static bool key_parse(const char *name, PageName *key) {
    if (strspn(name, "0123456789abcdef") != FILE_NAME_SIZE - 1 || name[FILE_NAME_SIZE - 1])
        return false;
    struct base16_decode_ctx decoder;
    size_t size;
    base16_decode_init(&decoder);
    return base16_decode_update(&decoder, &size, key->bytes, FILE_NAME_SIZE - 1, name);
}

// A key for which there is no memory is a miss.
static void keys_add(void **keys, const PageName *key) {
    PageName *copy = malloc(sizeof *copy);
    if (!copy) return;
    *copy = *key;
    PageName **found = tsearch(copy, keys, name_compare);
    if (!found || *found != copy) free(copy);
}

// The kernel's own stamps are too coarse to keep a chain's pages in order.
static bool disk_touch(Disk *disk, const char *name) {
    struct timespec times[2] = {{.tv_nsec = UTIME_OMIT}};
    clock_gettime(CLOCK_REALTIME, &times[1]);
    return !utimensat(dirfd(disk->folder), name, times, AT_SYMLINK_NOFOLLOW);
}

static int listed_compare_newest_first(const void *left, const void *right) {
    struct timespec a = ((const Listed *)left)->used, b = ((const Listed *)right)->used;
    if (a.tv_sec != b.tv_sec) return a.tv_sec > b.tv_sec ? -1 : 1;
    return (a.tv_nsec < b.tv_nsec) - (a.tv_nsec > b.tv_nsec);
}

static void disk_list(Disk *disk, Buffer *listing) {
    rewinddir(disk->folder);
    for (const struct dirent *entry; (entry = readdir(disk->folder));) {
        PageName key;
        struct stat status;
        if (!key_parse(entry->d_name, &key) ||
            fstatat(dirfd(disk->folder), entry->d_name, &status, AT_SYMLINK_NOFOLLOW))
            continue;
        Listed listed = {key, ROUND_UP((uint64_t)status.st_size, BLOCK_BYTES), status.st_mtim};
        buffer_append(listing, &listed, sizeof listed);
    }
}

// Learns what the folder really holds, and cuts that down to `limit_bytes`.
static bool disk_survey(Disk *disk, uint64_t limit_bytes) {
    Buffer listing = {0};
    disk_list(disk, &listing);
    bool ok = !listing.failed;
    Listed *files = BUFFER_ITEMS(&listing, Listed);
    size_t count = BUFFER_COUNT(&listing, Listed);
    if (count) qsort(files, count, sizeof *files, listed_compare_newest_first);
    void *keys = NULL;
    uint64_t seen_bytes = 0, kept_bytes = 0;
    for (size_t i = 0; i < count; i++) {
        seen_bytes += files[i].size_bytes;
        if (seen_bytes <= limit_bytes) {
            keys_add(&keys, &files[i].key);
            kept_bytes = seen_bytes;
        } else {
            char name[FILE_NAME_SIZE];
            key_spell(&files[i].key, name);
            unlinkat(dirfd(disk->folder), name, 0);
        }
    }
    buffer_free(&listing);
    pthread_mutex_lock(&disk->lock);
    void *old_keys = disk->keys;
    disk->keys = keys;
    disk->used_bytes = kept_bytes;
    pthread_mutex_unlock(&disk->lock);
    tdestroy(old_keys, free);
    disk->unsurveyed_bytes = ok ? 0 : disk->limit_bytes;
    return ok;
}

static bool folder_make_private(int descriptor, const char *path, Error *error) {
    struct stat status;
    if (fstat(descriptor, &status) || status.st_uid != geteuid())
        return error_set(error, ERROR_INVALID, "%s belongs to another user", path);
    return !fchmod(descriptor, status.st_mode & S_IRWXU) || errno == EROFS ||
           error_errno(error, "cannot make %s private", path);
}

// Makes the folder if it is not there. One that was open before keeps its descriptor, which other
// threads may be reading through.
static bool disk_open_folder(Disk *disk, Error *error) {
    const char *path = disk->path.data;
    if (!files_make_parents(path, S_IRWXU, error) ||
        (mkdir(path, S_IRWXU) && errno != EEXIST &&
         !error_errno(error, "cannot create %s", path))) {
        if (errno == EROFS || errno == EACCES || errno == EPERM) error->kind = ERROR_UNAVAILABLE;
        return false;
    }
    int descriptor = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (descriptor < 0) return error_errno(error, "cannot open %s", path);
    bool ok = folder_make_private(descriptor, path, error);
    if (ok && !disk->folder) {
        disk->folder = fdopendir(descriptor);
        if (disk->folder) return true;
        ok = error_memory(error);
    }
    ok = ok && (dup3(descriptor, dirfd(disk->folder), O_CLOEXEC) >= 0 ||
                error_errno(error, "cannot open %s", path));
    close(descriptor);
    return ok;
}

Disk *disk_open(const char *folder, uint64_t limit_bytes, Error *error) {
    Disk *disk = malloc(sizeof *disk);
    if (!disk) {
        error_memory(error);
        return NULL;
    }
    *disk = (Disk){.limit_bytes = limit_bytes, .lock = PTHREAD_MUTEX_INITIALIZER};
    buffer_printf(&disk->path, "%s/pages-v%d", folder, PAGE_FORMAT_VERSION);
    if ((!disk->path.failed || error_memory(error)) && disk_open_folder(disk, error) &&
        (disk_survey(disk, limit_bytes) || error_memory(error)))
        return disk;
    disk_close(disk);
    return NULL;
}

void disk_close(Disk *disk) {
    if (!disk) return;
    if (disk->folder) closedir(disk->folder);
    tdestroy(disk->keys, free);
    buffer_free(&disk->path);
    free(disk);
}

bool disk_has(Disk *disk, const PageName *key) {
    pthread_mutex_lock(&disk->lock);
    bool found = tfind(key, &disk->keys, name_compare);
    pthread_mutex_unlock(&disk->lock);
    return found;
}

uint64_t disk_used_bytes(Disk *disk) {
    pthread_mutex_lock(&disk->lock);
    uint64_t used_bytes = disk->used_bytes;
    pthread_mutex_unlock(&disk->lock);
    return used_bytes;
}

static void disk_forget(Disk *disk, const PageName *key) {
    pthread_mutex_lock(&disk->lock);
    PageName **found = tfind(key, &disk->keys, name_compare), *copy = found ? *found : NULL;
    tdelete(key, &disk->keys, name_compare);
    pthread_mutex_unlock(&disk->lock);
    free(copy);
}

bool disk_read(Disk *disk, const PageName *key, void *page, size_t size_bytes) {
    char name[FILE_NAME_SIZE];
    key_spell(key, name);
    int file = openat(dirfd(disk->folder), name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (file < 0) return false;
    PageHeader header;
    struct iovec parts[] = {{&header, sizeof header}, {page, size_bytes}};
    bool is_whole = readv(file, parts, COUNT_OF(parts)) == (ssize_t)(sizeof header + size_bytes);
    close(file);
    PageHeader expected = page_header_of(key, page, size_bytes);
    if (is_whole && !memcmp(&header, &expected, sizeof header)) {
        disk_touch(disk, name);
        return true;
    }
    log_warning("a stored KV page is damaged, and will be computed again");
    disk_forget(disk, key);
    unlinkat(dirfd(disk->folder), name, 0);
    return false;
}

static bool disk_create_file(Disk *disk, const char *name, const PageHeader *header,
                             const void *page, size_t size_bytes) {
    int file = openat(dirfd(disk->folder), name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                      S_IRUSR | S_IWUSR);
    if (file < 0) return errno == EEXIST; // another process was quicker
    struct iovec parts[] = {{(void *)header, sizeof *header}, {(void *)page, size_bytes}};
    errno = ENOSPC; // a short write sets none
    bool ok = writev(file, parts, COUNT_OF(parts)) == (ssize_t)(sizeof *header + size_bytes);
    ok &= !close(file);
    int cause = errno;
    if (!ok) unlinkat(dirfd(disk->folder), name, 0);
    errno = cause;
    return ok && disk_touch(disk, name);
}

static bool disk_make_room(Disk *disk, uint64_t file_bytes) {
    uint64_t slack_bytes = MAX(disk->limit_bytes / SURVEY_SHARE, file_bytes);
    if (file_bytes > disk->limit_bytes) return false;
    return (disk_used_bytes(disk) + file_bytes <= disk->limit_bytes &&
            disk->unsurveyed_bytes < slack_bytes) ||
           disk_survey(disk, disk->limit_bytes - slack_bytes);
}

// To delete the folder is how one clears it, so it is made again.
static bool disk_create_page(Disk *disk, const char *name, const PageHeader *header,
                             const void *page, size_t size_bytes) {
    return disk_create_file(disk, name, header, page, size_bytes) ||
           (errno == ENOENT && disk_open_folder(disk, &(Error){0}) &&
            disk_survey(disk, disk->limit_bytes) &&
            disk_create_file(disk, name, header, page, size_bytes));
}

// A file that a kill has cut short may never be read, and would then stand in for its page for
// good.
static bool disk_keep_if_whole(Disk *disk, const char *name, size_t size_bytes) {
    struct stat status;
    if (fstatat(dirfd(disk->folder), name, &status, AT_SYMLINK_NOFOLLOW)) return false;
    bool is_whole = (size_t)status.st_size == sizeof(PageHeader) + size_bytes;
    if (is_whole) return disk_touch(disk, name) || errno == EROFS;
    unlinkat(dirfd(disk->folder), name, 0);
    return false;
}

void disk_note_use(Disk *disk, const PageName *key) {
    char name[FILE_NAME_SIZE];
    key_spell(key, name);
    if (!disk_touch(disk, name) && errno == ENOENT) disk_forget(disk, key);
}

void disk_write(Disk *disk, const PageName *key, const void *page, size_t size_bytes) {
    char name[FILE_NAME_SIZE];
    key_spell(key, name);
    uint64_t added_bytes = 0;
    if (!disk_keep_if_whole(disk, name, size_bytes)) {
        added_bytes = ROUND_UP(sizeof(PageHeader) + size_bytes, BLOCK_BYTES);
        if (!disk_make_room(disk, added_bytes)) return;
        PageHeader header = page_header_of(key, page, size_bytes);
        bool was_failing = disk->is_failing;
        disk->is_failing = !disk_create_page(disk, name, &header, page, size_bytes);
        if (disk->is_failing && !was_failing) log_warning("cannot store KV pages on disk: %m");
        if (disk->is_failing) return;
    }
    disk->unsurveyed_bytes += added_bytes;
    pthread_mutex_lock(&disk->lock);
    keys_add(&disk->keys, key);
    disk->used_bytes += added_bytes;
    pthread_mutex_unlock(&disk->lock);
}
