#include "server/hub/cache.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fts.h>
#include <nettle/base16.h>
#include <nettle/nettle-meta.h>
#include <nettle/sha1.h>
#include <nettle/sha2.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/cancel.h"
#include "base/files.h"
#include "base/log.h"
#include "config/hub_refs.h"
#include "server/hub/progress.h"
#include "server/hub/record.h"
#include "server/hub/remote.h"
#include "server/hub/transfer.h"

enum { LOCK_RETRY_MS = 50, COPY_BYTES = 16 << 20 };

static bool revision_is_commit(const HubRepository *repository) {
    return hub_is_hash(text_of(repository->revision), HUB_SHA1_DIGITS);
}

char *hub_cache_ref_path(HubRepository *repository) {
    return arena_printf(&repository->arena, "%s/%s/%s", repository->folder,
                        revision_is_commit(repository) ? HUB_REFS_OF_COMMITS : "refs",
                        repository->revision);
}

Text hub_cache_current_commit(HubRepository *repository) {
    if (revision_is_commit(repository)) return text_of(repository->revision);
    return hub_read_word(&repository->arena, hub_cache_ref_path(repository));
}

bool hub_cache_is_shared(HubRepository *repository, Text commit) {
    Buffer list = {0};
    hub_refs_list(repository->folder, commit, &repository->arena, &list);
    bool is_shared = list.failed;
    for (size_t i = 0; i < BUFFER_COUNT(&list, const char *); i++)
        is_shared |= strcmp(BUFFER_ITEMS(&list, const char *)[i], repository->revision) != 0;
    buffer_free(&list);
    return is_shared;
}

static int snapshot_compare(const void *left, const void *right) {
    double a = ((const HubSnapshot *)left)->changed_seconds;
    double b = ((const HubSnapshot *)right)->changed_seconds;
    return (a < b) - (a > b);
}

void hub_cache_list_snapshots(HubRepository *repository, Buffer *snapshots) {
    if (strcmp(repository->revision, "main") != 0) return;
    const char *path = arena_printf(&repository->arena, "%s/snapshots", repository->folder);
    DIR *folder = path ? opendir(path) : NULL;
    if (!folder) return;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        struct stat status;
        const char *commit = arena_copy(&repository->arena, text_of(entry->d_name));
        if (!commit || !hub_is_hash(text_of(commit), HUB_SHA1_DIGITS) ||
            fstatat(dirfd(folder), commit, &status, 0) != 0 ||
            hub_cache_is_shared(repository, text_of(commit)))
            continue;
        double seconds = (double)status.st_mtim.tv_sec + (double)status.st_mtim.tv_nsec * 1e-9;
        buffer_append(snapshots, &(HubSnapshot){text_of(commit), seconds}, sizeof(HubSnapshot));
    }
    closedir(folder);
    size_t count = BUFFER_COUNT(snapshots, HubSnapshot);
    if (count) qsort(snapshots->data, count, sizeof(HubSnapshot), snapshot_compare);
}

bool hub_cache_list(HubRepository *repository, Text commit, Error *error) {
    Arena *arena = &repository->arena;
    if (!hub_repository_set_commit(repository, commit, error)) return false;
    FTS *walk = fts_open((char *[]){(char *)repository->snapshot, NULL}, FTS_LOGICAL, NULL);
    if (!walk) return error_errno(error, "cannot read %s", repository->snapshot);
    bool ok = true;
    for (const FTSENT *entry; ok && (entry = fts_read(walk));) {
        if (entry->fts_info != FTS_F || entry->fts_level == FTS_ROOTLEVEL) continue;
        const char *name = entry->fts_path + strlen(repository->snapshot) + 1;
        HubFile file = {.name = arena_copy(arena, text_of(name))};
        buffer_append(&repository->files, &file, sizeof file);
        ok = file.name && !repository->files.failed;
    }
    fts_close(walk);
    return ok || error_memory(error);
}

// Opens `path` for appending, creating it and its folders. Returns -1 on failure.
static int cache_open(const char *path, Error *error) {
    if (!files_make_parents(path, 0777, error)) return -1;
    int descriptor = open(path, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    if (descriptor < 0) error_errno(error, "cannot write %s", path);
    return descriptor;
}

int hub_cache_lock(HubRepository *repository, const char *key, const char *purpose, Error *error) {
    char *path = arena_printf(&repository->arena, "%s/%s.lock", repository->lock_folder, key);
    if (!path) {
        error_memory(error);
        return -1;
    }
    int lock = cache_open(path, error);
    // It tries again and again, since a flock that waits could not be cancelled.
    for (bool is_first = true; lock >= 0 && flock(lock, LOCK_EX | LOCK_NB) != 0; is_first = false) {
        bool waits =
            (errno == EWOULDBLOCK && purpose) || error_errno(error, "cannot lock %s", path);
        if (waits && is_first) log_info("waiting for another download of %s", purpose);
        if (waits && transfer_sleep(LOCK_RETRY_MS, error)) continue;
        close(lock);
        return -1;
    }
    return lock;
}

static bool cache_has(const char *path, const HubFile *file) {
    struct stat status;
    return path && stat(path, &status) == 0 && (uint64_t)status.st_size == file->size_bytes;
}

static char *cache_blob_path(HubRepository *repository, const HubFile *file, const char *ending) {
    return arena_printf(&repository->arena, "%s/blobs/%s%s%s", repository->folder,
                        repository->is_registry ? "sha256-" : "", file->hash, ending);
}

bool hub_cache_has(HubRepository *repository, const HubFile *file) {
    return !file->hash || cache_has(hub_repository_path(repository, file->name), file) ||
           cache_has(cache_blob_path(repository, file, ""), file);
}

bool hub_cache_check_room(HubRepository *repository, const HubFile *file, Error *error) {
    const char *partial = cache_blob_path(repository, file, ".incomplete");
    if (!partial) return error_memory(error);
    // huggingface_hub takes a repository without a folder of snapshots for damaged.
    if (!files_make_parents(partial, 0777, error) ||
        !files_make_parents(repository->snapshot, 0777, error))
        return false;
    struct stat status;
    uint64_t done_bytes = stat(partial, &status) == 0 ? (uint64_t)status.st_size : 0;
    struct statvfs disk;
    if (statvfs(repository->folder, &disk) != 0 ||
        done_bytes + disk.f_bavail * disk.f_frsize >= file->size_bytes)
        return true;
    return error_set(error, ERROR_SYSTEM, "it needs %s, but the disk of %s has only %s free",
                     hub_size_text(file->size_bytes - done_bytes).text, repository->folder,
                     hub_size_text(disk.f_bavail * disk.f_frsize).text);
}

// Reads the bytes back from the disk, so it does not matter how they came to be there.
// False too if the work is cancelled.
static bool cache_checksum_matches(int descriptor, const HubFile *file) {
    bool from_git = strlen(file->hash) == HUB_SHA1_DIGITS;
    const struct nettle_hash *hash = from_git ? &nettle_sha1 : &nettle_sha256;
    union {
        struct sha1_ctx sha1;
        struct sha256_ctx sha256;
    } state;
    uint8_t chunk[65536], digest[SHA256_DIGEST_SIZE];
    hash->init(&state);
    if (from_git) { // git hashes a header and its NUL first
        int size = snprintf((char *)chunk, sizeof chunk, "blob %ju", (uintmax_t)file->size_bytes);
        hash->update(&state, (size_t)size + 1, chunk);
    }
    off_t offset = 0;
    for (ssize_t size; (size = pread(descriptor, chunk, sizeof chunk, offset)) > 0;
         offset += size) {
        if (!cancel_check(&(Error){0})) return false;
        hash->update(&state, (size_t)size, chunk);
    }
    hash->digest(&state, hash->digest_size, digest);
    char digits[HUB_SHA256_DIGITS + 1] = {0};
    base16_encode_update(digits, hash->digest_size, digest);
    return strcmp(digits, file->hash) == 0;
}

// Completes and verifies the partial blob that `descriptor` holds.
static bool cache_fill(HubRepository *repository, const HubFile *file, int descriptor,
                       Error *error) {
    uint64_t done_bytes = (uint64_t)lseek(descriptor, 0, SEEK_END);
    if (!hub_cache_check_room(repository, file, error) ||
        !hub_remote_download(repository, file, descriptor, error))
        return false;
    if (cache_checksum_matches(descriptor, file)) return true;
    if (!cancel_check(error)) return false;
    if (ftruncate(descriptor, 0) != 0)
        return error_errno(error, "cannot write in %s", repository->folder);
    // What an earlier run left may have been at fault.
    if (done_bytes) return cache_fill(repository, file, descriptor, error);
    return error_set(error, ERROR_INVALID, "the download does not match its checksum");
}

// Gives a finished file its real name, in one step that a crash cannot leave half done.
static bool cache_commit(int descriptor, const char *partial, const char *path, Error *error) {
    return (fsync(descriptor) == 0 && rename(partial, path) == 0) ||
           error_errno(error, "cannot write %s", path);
}

static bool cache_provide_blob(HubRepository *repository, const HubFile *file, Error *error) {
    char *path = cache_blob_path(repository, file, "");
    char *partial = cache_blob_path(repository, file, ".incomplete");
    if (!path || !partial) return error_memory(error);
    if (cache_has(path, file)) return true;
    int descriptor = cache_open(partial, error);
    if (descriptor < 0) return false;
    bool ok = hub_record_add(repository, partial, error) &&
              cache_fill(repository, file, descriptor, error) &&
              hub_record_add(repository, path, error) &&
              cache_commit(descriptor, partial, path, error);
    close(descriptor);
    if (ok) hub_record_drop(repository, partial);
    return ok;
}

static bool cache_link(HubRepository *repository, char *path, const HubFile *file, Error *error) {
    if (cache_has(path, file)) return true;
    if (!files_make_parents(path, 0777, error)) return false;
    Buffer target = {0};
    for (const char *at = file->name; (at = strchr(at, '/')); at++) buffer_printf(&target, "../");
    buffer_printf(&target, "../../blobs/%s", file->hash);
    unlink(path); // a broken link may be in the way
    bool ok = target.failed
                  ? error_memory(error)
                  : symlink(target.data, path) == 0 || error_errno(error, "cannot link %s", path);
    buffer_free(&target);
    return ok && hub_record_add(repository, path, error);
}

bool hub_cache_provide(HubRepository *repository, const HubFile *file, Error *error) {
    char *path = hub_repository_path(repository, file->name);
    if (!path) return error_memory(error);
    if (!file->hash) return true;
    if (cache_has(path, file)) {
        hub_repository_report(repository, file, file->size_bytes);
        return true;
    }
    int lock = hub_cache_lock(repository, file->hash, file->name, error);
    if (lock < 0) return false;
    bool ok =
        cache_provide_blob(repository, file, error) && cache_link(repository, path, file, error);
    close(lock);
    if (ok) hub_repository_report(repository, file, file->size_bytes);
    return ok || error_prefix(error, "%s", file->name);
}

static bool cache_copy(HubRepository *repository, const HubFile *file, int source, const char *path,
                       Error *error) {
    char *partial = cache_blob_path(repository, file, ".incomplete");
    if (!partial) return error_memory(error);
    if (!hub_cache_check_room(repository, file, error)) return false;
    int copy = open(partial, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    bool ok = copy >= 0 || error_errno(error, "cannot write %s", partial);
    for (off_t done = 0; ok && (uint64_t)done < file->size_bytes;) {
        ok = cancel_check(error) && (sendfile(copy, source, &done, COPY_BYTES) > 0 ||
                                     error_errno(error, "cannot write %s", partial));
        hub_repository_report(repository, file, (uint64_t)done);
    }
    ok = ok && cache_commit(copy, partial, path, error);
    if (copy >= 0) close(copy);
    return ok;
}

// A hard link takes no room, and outlasts the source. Another disk or owner rules it out.
bool hub_cache_adopt(HubRepository *repository, const HubFile *file, const char *source,
                     Error *error) {
    char *path = cache_blob_path(repository, file, "");
    if (!path) return error_memory(error);
    int lock = hub_cache_lock(repository, file->hash, file->name, error);
    if (lock < 0) return false;
    int descriptor = open(source, O_RDONLY | O_CLOEXEC);
    bool ok = cache_has(path, file) ||
              ((descriptor >= 0 || error_errno(error, "cannot open %s", source)) &&
               (cache_checksum_matches(descriptor, file) ||
                error_set(error, ERROR_INVALID, "%s does not match its checksum", source)) &&
               files_make_parents(path, 0777, error) &&
               (linkat(AT_FDCWD, source, AT_FDCWD, path, AT_SYMLINK_FOLLOW) == 0 ||
                cache_copy(repository, file, descriptor, path, error)));
    if (descriptor >= 0) close(descriptor);
    close(lock);
    return ok;
}

static char *cache_absence_path(HubRepository *repository, const char *name) {
    return arena_printf(&repository->arena, "%s/.no_exist/%s/%s", repository->folder,
                        repository->commit, name);
}

bool hub_cache_is_absent(HubRepository *repository, const char *name) {
    const char *path = cache_absence_path(repository, name);
    return path && access(path, F_OK) == 0;
}

void hub_cache_note_absent(HubRepository *repository, const char *name) {
    const char *path = cache_absence_path(repository, name);
    int descriptor = path ? cache_open(path, &(Error){0}) : -1;
    if (descriptor >= 0) close(descriptor);
}

bool hub_cache_replace(const char *path, const char *partial, Text content, Error *error) {
    if (!files_make_parents(path, 0777, error)) return false;
    unlink(partial);
    int descriptor = cache_open(partial, error);
    if (descriptor < 0) return false;
    errno = ENOSPC; // a short write sets none
    bool ok = write(descriptor, content.data, content.size) == (ssize_t)content.size
                  ? cache_commit(descriptor, partial, path, error)
                  : error_errno(error, "cannot write %s", path);
    close(descriptor);
    return ok;
}

bool hub_cache_publish(HubRepository *repository, Error *error) {
    char *path = hub_cache_ref_path(repository);
    // Not in refs/, where other programs would take it for a branch.
    char *partial = arena_printf(&repository->arena, "%s/main.incomplete", repository->folder);
    if (!path || !partial) return error_memory(error);
    if (text_is(hub_read_word(&repository->arena, path), repository->commit)) return true;
    int lock = hub_cache_lock(repository, "main", repository->name, error);
    if (lock < 0) return false;
    bool ok = hub_cache_replace(path, partial, text_of(repository->commit), error);
    close(lock);
    return ok;
}
