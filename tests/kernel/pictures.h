// The tests of test_ops.c for what only towers and the rows of pictures use.
#pragma once

void pictures_replace_or_add_to_only_their_own_rows(void **state);
void rescaling_takes_any_of_its_weights(void **state);
void matmul_of_rounded_weights_is_right_and_exact(void **state);
void attention_sees_the_positions_stored_ahead_of_its_run(void **state);
