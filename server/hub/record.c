#include "server/hub/record.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/files.h"

static bool record_path(Text folder, const char *path, char record[PATH_MAX]) {
    return snprintf(record, PATH_MAX, "%.*s/" HUB_RECORD_FOLDER "%s", (int)folder.size, folder.data,
                    path + folder.size) < PATH_MAX;
}

bool hub_record_add(const HubRepository *repository, const char *path, Error *error) {
    if (repository->is_registry) return true;
    char record[PATH_MAX];
    if (!record_path(text_of(repository->folder), path, record))
        return error_set(error, ERROR_INVALID, "the path %s is too long", path);
    if (!files_make_parents(record, 0777, error)) return false;
    int descriptor = open(record, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    return (descriptor >= 0 && close(descriptor) == 0) ||
           error_errno(error, "cannot write %s", record);
}

void hub_record_drop(const HubRepository *repository, const char *path) {
    char record[PATH_MAX];
    if (!repository->is_registry && record_path(text_of(repository->folder), path, record))
        unlink(record);
}

bool hub_record_has(Text folder, const char *path) {
    char record[PATH_MAX];
    struct stat noted, file;
    if (!record_path(folder, path, record) || stat(record, &noted) != 0 ||
        lstat(path, &file) != 0 || S_ISDIR(file.st_mode))
        return false;
    // An unfinished blob has grown since.
    return text_ends_with(text_of(path), TEXT(".incomplete")) ||
           file.st_mtim.tv_sec < noted.st_mtim.tv_sec ||
           (file.st_mtim.tv_sec == noted.st_mtim.tv_sec &&
            file.st_mtim.tv_nsec <= noted.st_mtim.tv_nsec);
}
