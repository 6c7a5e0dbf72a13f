// All kernels, as one image.
#include "kernels/cuda/adapt.cuh"
#include "kernels/cuda/attention.cuh"
#include "kernels/cuda/encode.cuh"
#include "kernels/cuda/experts.cuh"
#include "kernels/cuda/latent_attention.cuh"
#include "kernels/cuda/matmul_streaming.cuh"
#include "kernels/cuda/matmul_tiled.cuh"
#include "kernels/cuda/merge.cuh"
#include "kernels/cuda/probe.cuh"
#include "kernels/cuda/recurrence.cuh"
#include "kernels/cuda/sample.cuh"
#include "kernels/cuda/scan.cuh"
#include "kernels/cuda/scores.cuh"

// The tails of other images run the code of these kernels too, so their headers have no entry
// points.
#define ROW_ENTRY(name, blocks, make, fill)                                                        \
    ENTRY(name, (PIECE_WARPS * LANES), blocks, make(arguments, fill))

ROW_ENTRY(ROUND, 4, make_rows, fill_from_output)
ROW_ENTRY(GATE, 4, make_rows, fill_gated)
ROW_ENTRY(MULTIPLY, 4, make_rows, fill_multiplied)
ROW_ENTRY(PERMUTE, 4, make_rows, fill_permuted)
ROW_ENTRY(PICTURE, 4, make_rows, fill_picture)
ROW_ENTRY(RESCALE, 4, make_rows, fill_rescaled)
ROW_ENTRY(CLAMP, 4, make_rows, fill_clamped)
ROW_ENTRY(JOIN, 4, make_rows, fill_joined)
ROW_ENTRY(RECALL, 4, make_rows, fill_recalled)
ROW_ENTRY(SELECT, 4, make_rows, fill_selected)
ROW_ENTRY(EMBED, 2, make_rows, fill_embedded)
ROW_ENTRY(NORM, 3, make_rows, fill_normalized)
ENTRY(ROUTE, LANES, 8, route_rows(arguments))
ENTRY(GROUP, MAX_EXPERTS, 1, group_rows(arguments))
ROW_ENTRY(SEAT, 4, make_choices, fill_seated)
ROW_ENTRY(EXPERT_GATE, 4, make_choices, fill_expert_gated)
ROW_ENTRY(COMBINE, 2, make_rows, fill_combined)
ENTRY(MERGE, (PIECE_WARPS * LANES), 3, merge_rows(arguments))
ENTRY(STORE, (STORE_WARPS * LANES), 4, store_kv(arguments))
ENTRY(STORE_CODES, ENCODE_THREADS, 4, encode_kv(arguments))
