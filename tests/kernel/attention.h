// The tests of test_ops.c that store keys and values and attend to them.
#pragma once

#include "tests/kernel/rig.h"

// A card stores a NaN value as zero, but its pages may have held anything before.
void fill_pages_with_nans(Rig *rig, Device *device, const Capacity *capacity);
// rig_compare for an op's output, whose rows see up to `length` positions of numbers in [-1, 1].
void compare_attention(Rig *rig, CacheLayer layer, const Op *op, int length, int row_count);

void attention_matches_across_pages_and_spans_over_stale_nans(void **state);
void attention_matches_with_sinks_and_shared_layers(void **state);
void attention_is_the_same_for_runs_that_share_pages(void **state);
void attention_keeps_to_its_window(void **state);
void attention_sees_its_whole_run_when_not_causal(void **state);
void attention_caps_its_scores(void **state);
void attention_adds_a_bias_by_distance(void **state);
void attention_keeps_to_its_window_both_ways(void **state);
void attention_reads_a_latent_exactly_however_it_is_cut(void **state);
void rotation_scales_queries_by_their_temperature(void **state);
void rotation_matches_in_both_pairings_and_on_part_of_a_head(void **state);
void rotation_follows_each_op_s_own_fields(void **state);
void codes_match_across_pages_and_spans_over_stale_nans(void **state);
void codes_match_at_other_head_sizes_and_in_mixed_types(void **state);
void codes_match_with_windows_and_rotation(void **state);
void codes_are_chosen_as_the_reference_chooses_them(void **state);
void codes_spoil_only_the_rows_that_see_a_nan(void **state);
void shorts_lose_less_than_the_worst_rounding_to_halves(void **state);
void shorts_spoil_only_the_rows_that_see_a_nan(void **state);
void rotation_turns_by_the_coordinates_of_pictures(void **state);
