// The tests of test_ops.c that attend to a memory, and give out its scores.
#pragma once

void cross_attention_keeps_to_its_mask_alone_and_in_a_crowd(void **state);
void cross_attention_of_an_encoder_is_exact_however_it_is_split(void **state);
