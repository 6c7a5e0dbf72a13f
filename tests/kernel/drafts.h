// The tests of test_ops.c for what a draft pass needs.
#pragma once

void join_takes_inputs_of_any_width(void **state);
void draft_pass_recalls_features_and_draws_from_its_own_vocabulary(void **state);
void draft_pass_gives_the_same_bits_in_stages_and_chunks(void **state);
void draft_attends_only_to_the_positions_before_its_own(void **state);
