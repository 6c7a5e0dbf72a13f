// Multi-token prediction, as in DeepSeek V3: one more layer of the model's own kind. It takes a
// token's hidden state after the last norm, and the next token. Of several, the first serves for
// every step of a draft.
#include "engine/model/config/file_kinds.h"
#include "engine/model/drafts/head.h"
#include "engine/model/families/list.h"
#include "engine/model/weights/unread_tensors.h"

// A head in a file of its own has the model's two matrices outside of its layer. Those are left.
static void mtp_pass(Builder *b) {
    while (next_layer(b)) {
        Value hidden = rms_norm(b, recall_features(b), "nextn.hnorm");
        Value token = rms_norm(b, head_embed(b, "nextn.embed_tokens"), "nextn.enorm");
        Value x = linear(b, join(b, token, hidden), "nextn.eh_proj", b->config->width);
        x = b->head->model->architecture->layer(b, x);
        x = select_rows(b, rms_norm(b, x, "nextn.shared_head_norm"));
        pass_on_features(b, x);
        head_sample(b, head_logits(b, x, "nextn.shared_head_head"));
        refuse_unread_head_tensors(b->weights);
    }
    if (has_tensor(b, "token_embd"))
        head_check_vocabulary(b, weights_row_count(b->weights, "token_embd"));
}

static const Architecture MTP = {"MTP", .decoder = mtp_pass};

// Its settings are those of the model's last layer of attention, whatever files it is in.
bool mtp_read(ModelConfig *head, const Checkpoint *checkpoint, const ModelConfig *model,
              Error *error) {
    const Architecture *family = checkpoint == model->checkpoint
                                     ? model->architecture
                                     : architecture_find(checkpoint, error);
    if (!family) return false;
    if (!family->layer || family->layer != model->architecture->layer)
        return error_set(error, ERROR_INVALID, "it is for a %s model, and this is a %s model",
                         family->name, model->architecture->name);
    *head = *model;
    head->architecture = &MTP, head->checkpoint = checkpoint;
    head->convention = checkpoint->kind == CHECKPOINT_FOLDER && family->mtp_folder
                           ? family->mtp_folder
                           : file_convention(checkpoint, family);
    head->first_layer = mtp_layer_number(checkpoint), head->layer_count = 1;
    FOR_EACH_LAYER (layer, model) {
        if (layer->mixer == MIXER_ATTENTION) head->layers[0] = *layer;
    }
    head->layers[0].kv_layer = 0;
    if (head->first_layer && head->first_layer != model->layer_count)
        return error_set(error, ERROR_INVALID,
                         "it is for a model of %d layers, and this one has %d", head->first_layer,
                         model->layer_count);
    const Tensor *norm =
        weights_tensor(&(Weights){head, .layer = head->first_layer}, "nextn.hnorm");
    return !norm || head_check_width((int)MIN(norm->width, MAX_DIMENSION), model, error);
}
