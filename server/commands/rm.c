#include "server/commands/rm.h"

#include <stdio.h>
#include <unistd.h>

#include "base/log.h"
#include "server/hub/remove.h"

static bool rm_one(const Settings *settings, const char *name, Error *error) {
    if (hub_remove(settings, name, error)) {
        printf("deleted '%s'\n", name);
        return true;
    }
    if ((error->kind == ERROR_NOT_FOUND || error->kind == ERROR_INVALID) && !access(name, F_OK))
        error_set(error, ERROR_UNSUPPORTED,
                  "%s is not deleted: it is a path, and not the name of a download; delete it as "
                  "you would any file",
                  name);
    return false;
}

bool rm_run(const Settings *settings, Error *error) {
    bool ok = true;
    for (int i = 0; i < settings->operand_count; i++) {
        Error failure;
        if (rm_one(settings, settings->operands[i], &failure)) continue;
        if (!ok) log_error("%s", error->message); // the caller logs the last
        *error = failure;
        ok = false;
    }
    return ok;
}
