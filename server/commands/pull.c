#include "server/commands/pull.h"

#include <stdio.h>

#include "server/hub/hub.h"

bool pull_run(const Settings *settings, Error *error) {
    HubModel model = {0};
    bool ok = hub_fetch_model(settings, HUB_PULL, NULL, &model, error);
    if (ok) puts(model.path.data);
    hub_model_free(&model);
    return ok;
}
