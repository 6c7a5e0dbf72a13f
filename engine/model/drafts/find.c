#include "engine/model/drafts/drafts.h"

static bool options_allow(const DraftOptions *options, DraftKind kind) {
    return !options->has_kinds || options->kinds >> kind & 1;
}

bool drafter_find(Model *model, const DraftOptions *options, DraftKind *kind, Error *error) {
    const Checkpoint *drafter = model->config.checkpoint->drafter;
    *kind = DRAFT_NONE;
    if (options->has_kinds && !options->kinds) return true;
    if (drafter && options_allow(options, DRAFT_MODEL)) {
        *kind = DRAFT_MODEL;
        return draft_model_read(model, error) ||
               error_prefix(error, "the draft model %s", drafter->path);
    }
    if (options_allow(options, DRAFT_SELF)) *kind = DRAFT_SELF;
    return *kind || error_set(error, ERROR_INVALID, "it has no drafter of the kind that is asked for");
}
