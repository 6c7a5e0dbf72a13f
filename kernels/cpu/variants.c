// Which kernels a processor can run. This file is compiled for the oldest processor.
#include "kernels/cpu/kernels.h"

#ifdef __x86_64__
static bool has_avx2(void) {
    return __builtin_cpu_supports("avx2") &&
           __builtin_cpu_supports("fma"); // all of these have F16C
}

static bool has_avx512bw(void) {
    return has_avx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
           __builtin_cpu_supports("avx512vl");
}

static bool has_avx512(void) {
    return has_avx512bw() && __builtin_cpu_supports("avx512vnni");
}
#endif

static bool always(void) {
    return true;
}

const CpuVariant CPU_VARIANTS[] = {
#ifdef __x86_64__
    {"cpu:avx512", "AVX-512 with VNNI", has_avx512, &CPU_KERNELS_AVX512},
    {"cpu:avx512bw", "AVX-512", has_avx512bw, &CPU_KERNELS_AVX512BW},
    {"cpu:avx2", "AVX2 with FMA", has_avx2, &CPU_KERNELS_AVX2},
#endif
    {"cpu:portable", "portable C, for any processor", always, &CPU_KERNELS_PORTABLE},
};
const int CPU_VARIANT_COUNT = COUNT_OF(CPU_VARIANTS);
