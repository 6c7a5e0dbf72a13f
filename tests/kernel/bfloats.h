// BF16 on the CPU: weights are packed without loss, and inputs are rounded to the nearest.
#pragma once

void bfloats_lose_no_weight(void **state);
void bfloats_round_inputs_to_the_nearest(void **state);
void bfloats_have_the_same_bits_among_denormals(void **state);
