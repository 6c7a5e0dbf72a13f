// The entry points, as CUDA_ENTRIES lists them.
#include "kernels/cuda/adapt.cuh"
#include "kernels/cuda/attention.cuh"
#include "kernels/cuda/encode.cuh"
#include "kernels/cuda/experts.cuh"
#include "kernels/cuda/matmul.cuh"
#include "kernels/cuda/probe.cuh"
#include "kernels/cuda/recurrence.cuh"
#include "kernels/cuda/sample.cuh"

// A block has at most `threads`, and so few registers that a processor holds `blocks` of them.
#define ENTRY(name, threads, blocks, call)                                                         \
    KERNEL(threads, blocks) pagoda_##name(const __grid_constant__ GpuArguments arguments) {        \
        call;                                                                                      \
    }

enum { PIECE_THREADS = PIECE_WARPS * LANES, MATMUL_THREADS = MATMUL_WARPS * LANES };

#define ROW_ENTRY(name, kernel, blocks, make, fill)                                                \
    ENTRY(name, PIECE_THREADS, blocks, make(arguments, fill))

CUDA_ROW_ENTRIES(ROW_ENTRY)
ENTRY(route, LANES, 8, route_rows(arguments))
ENTRY(group, MAX_EXPERTS, 1, group_rows(arguments))
ENTRY(adapt, ADAPT_WARPS *LANES, 4, adapt_rows(arguments))
ENTRY(convolve, CONVOLVE_THREADS, 4, convolve(arguments))
ENTRY(delta, DELTA_WARPS *LANES, 4, apply_delta_rule(arguments))
ENTRY(matmul_8, MATMUL_THREADS, 2, matmul<1>(arguments))
ENTRY(matmul_16, MATMUL_THREADS, 2, matmul<2>(arguments))
ENTRY(matmul_32, MATMUL_THREADS, 2, matmul<4>(arguments))
ENTRY(matmul_64, MATMUL_THREADS, 2, matmul<8>(arguments))
ENTRY(store, STORE_WARPS *LANES, 4, store_kv(arguments))
ENTRY(attention, ATTENTION_MOST_WARPS *LANES, 2, attend<false>(arguments))
ENTRY(encode, ENCODE_THREADS, 4, encode_kv(arguments))
ENTRY(attention_on_codes, ATTENTION_MOST_WARPS *LANES, 2, attend<true>(arguments))
ENTRY(sample, SAMPLE_MOST_THREADS, 1, sample_rows(arguments))
ENTRY(probe, PROBE_THREADS, 2, probe_limit(arguments.probe))
