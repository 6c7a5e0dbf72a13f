#include "engine/model/weights/derivation.h"

#include "engine/model/weights/tensor_rows.h"

const float *derivation_read(DerivationInput *input, int first_row, int row_count) {
    buffer_truncate(input->floats, 0);
    float *values = (float *)buffer_extend(input->floats, (size_t)row_count * input->tensor->width *
                                                              sizeof(float));
    bool ok = !values ? error_memory(input->error)
              : tensor_is_whole(input->tensor)
                  ? checkpoint_read_whole(input->checkpoint, input->tensor, values, input->error)
                  : tensor_rows_read_floats(input->checkpoint, input->tensor, (size_t)first_row,
                                            (size_t)row_count, values, input->stored, input->error);
    return ok ? values : NULL;
}
