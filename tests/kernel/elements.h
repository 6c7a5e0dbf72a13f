// The tests of test_ops.c for what works on each number by itself.
#pragma once

void matmul_applies_sigmoids_caps_and_clamped_gates(void **state);
void multiplication_takes_a_view_a_channel_or_a_weight(void **state);
