// Finds the tensors that belong to a model's forward pass, but that its settings would leave
// unused. Towers for pictures or sound, other heads and further layers may stay unused.
#pragma once

#include "engine/model/weights/weights.h"

// Whether a folder that calls its output matrix tied has one that differs from the embedding, as
// fine-tunes often do. Training moves all of its rows, so a few are compared.
bool has_own_output(Weights *weights);

// Refuses the first such tensor by name. `lists` have the weights of all of the model's programs.
void refuse_unread_tensors(Weights *weights, const WeightList *const *lists, int list_count);
// For a tower, whose checkpoint may hold much else.
void refuse_unread_layer_tensors(Weights *weights, const WeightList *list);
// For the layer of a draft head that is being described. It may have left the matrices unused that
// it shares with its model.
void refuse_unread_head_tensors(Weights *weights);
