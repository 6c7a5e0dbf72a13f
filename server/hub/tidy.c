#include "server/hub/tidy.h"

#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { MOST_OPEN_FOLDERS = 8 };

bool tidy_delete(const char *root, const char *path, Error *error) {
    if (unlink(path) != 0) return error_errno(error, "cannot delete %s", path);
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%s", path);
    for (char *slash; (slash = strrchr(folder + strlen(root) + 1, '/'));) {
        *slash = 0;
        if (rmdir(folder) != 0) break;
    }
    return true;
}

static int tidy_visit(const char *path, const struct stat *status, int kind, struct FTW *place) {
    (void)status, (void)kind, (void)place;
    remove(path);
    return 0;
}

void tidy_delete_tree(const char *path) {
    nftw(path, tidy_visit, MOST_OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS);
}
