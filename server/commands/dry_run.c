#include "server/commands/dry_run.h"

#include <stdio.h>

#include "base/log.h"
#include "server/hub/hub.h"
#include "server/slots/plan.h"

static bool slot_print_plan(const Slot *slot, Error *error) {
    Buffer plan = {0};
    plan_write(slot->entry->name, &slot->info, &plan);
    bool ok = (!plan.failed || error_memory(error)) &&
              ((fputs(plan.data, stdout) != EOF && !fflush(stdout)) ||
               error_errno(error, "cannot write the plan"));
    buffer_free(&plan);
    return ok;
}

static void slot_forget(Slot *slot) {
    open_model_free(slot->model);
    slot->model = NULL;
    slot_state_init(&slot->state);
    slot->info = (EngineInfo){0};
}

// A pinned model stays, as if it were awake, so that later ones have to fit beside it.
static bool slot_rehearse(Slots *slots, Slot *slot, Error *error) {
    const Settings *settings = &slot->entry->settings;
    HubModel found = {0};
    if (hub_fetch_model(settings, HUB_CACHE_ONLY, NULL, &found, error))
        slot->model = slot_open_model(slot, slot->entry, &found, &slot->options, error);
    hub_model_free(&found);
    if (!slot->model) return false;
    slot->info = *engine_info(slot->model->engine);
    slot->state.phase = SLOT_AWAKE;
    slot->state.has_model = true;
    bool ok = slot_print_plan(slot, error) &&
              eviction_check_fit(&slots->list, slot, slots_most_awake(slots), error);
    if (!ok || !slot->policy.is_pinned) slot_forget(slot);
    return ok;
}

// As at the start, the pinned models open all at once. Each other one is then the first to be asked
// for.
bool dry_run(Slots *slots, Error *error) {
    int count = 0, failed_count = 0;
    Slot *slot;
    for (int pinned = 1; pinned >= 0; pinned--) {
        slots_share_places(slots);
        TAILQ_FOREACH (slot, &slots->list, link) {
            if (slot->policy.is_pinned != pinned) continue;
            count++;
            if (slot_rehearse(slots, slot, error)) continue;
            failed_count++;
            if (!slots->catalog->is_lone)
                log_error("cannot load %s: %s", slot->entry->name, error->message);
        }
    }
    TAILQ_FOREACH (slot, &slots->list, link) slot_forget(slot);
    if (failed_count && !slots->catalog->is_lone)
        error_set(error, ERROR_INVALID, "%d of %d models would not load", failed_count, count);
    return !failed_count;
}
