#include <stdlib.h>

#include "engine/model/drafts/drafts.h"
#include "engine/model/drafts/head.h"

// llama.cpp counts Gemma 4's assistant as an MTP layer, and so may users.
static bool options_allow(const DraftOptions *options, DraftKind kind) {
    return !options->has_kinds || options->kinds >> kind & 1 ||
           (kind == DRAFT_ASSISTANT && options_allow(options, DRAFT_MTP));
}

static bool head_read(Model *model, DraftKind kind, const Checkpoint *checkpoint, Error *error) {
    ModelConfig *head = model->draft_config = calloc(1, sizeof *head);
    if (!head) return error_memory(error);
    __typeof__(mtp_read) *read = kind == DRAFT_MTP      ? mtp_read
                                 : kind == DRAFT_EAGLE3 ? eagle3_read
                                                        : assistant_read;
    return read(head, checkpoint, &model->config, error) ||
           head_blame(kind, checkpoint, &model->config, error);
}

static bool refuse_kinds(const Model *model, const DraftOptions *options, Error *error) {
    const Checkpoint *checkpoint = model->config.checkpoint;
    DraftKind kind = DRAFT_MODEL;
    while (kind < DRAFT_SELF && !options_allow(options, kind)) kind++;
    if (checkpoint->drafter)
        return error_set(error, ERROR_INVALID, "the drafter %s is of the kind \"%s\", not \"%s\"",
                         checkpoint->drafter->path,
                         draft_kind_name(drafter_kind(checkpoint->drafter)), draft_kind_name(kind));
    if (kind != DRAFT_MTP)
        return error_set(error, ERROR_INVALID,
                         "a drafter of the kind \"%s\" has to be given to -md",
                         draft_kind_name(kind));
    if (mtp_layer_number(checkpoint) < 0)
        return error_set(error, ERROR_INVALID, "its files have no MTP layer, and -md gives none");
    return error_set(error, ERROR_UNSUPPORTED, "the MTP layer of a %s model is not supported",
                     model->config.architecture->name);
}

bool drafter_find(Model *model, const DraftOptions *options, DraftKind *kind, Error *error) {
    const Checkpoint *checkpoint = model->config.checkpoint, *drafter = checkpoint->drafter;
    *kind = DRAFT_NONE;
    if (options->has_kinds && !options->kinds) return true;
    if (drafter && options_allow(options, drafter_kind(drafter))) {
        *kind = drafter_kind(drafter);
        if (*kind != DRAFT_MODEL) return head_read(model, *kind, drafter, error);
        return draft_model_read(model, error) ||
               error_prefix(error, "the draft model %s", drafter->path);
    }
    if (options_allow(options, DRAFT_MTP) && model->config.architecture->layer &&
        mtp_layer_number(checkpoint) >= 0) {
        *kind = DRAFT_MTP;
        return head_read(model, *kind, checkpoint, error);
    }
    if (!options_allow(options, DRAFT_SELF)) return refuse_kinds(model, options, error);
    *kind = DRAFT_SELF;
    return true;
}
