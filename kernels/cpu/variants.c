// Which kernels a processor can run. This file is compiled for the oldest processor.
#include "kernels/cpu/kernels.h"

#ifdef __x86_64__
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>

static bool has_avx2(void) {
    return __builtin_cpu_supports("avx2") &&
           __builtin_cpu_supports("fma"); // all of these have F16C
}

static bool has_avxvnni(void) {
    unsigned a, b, c, d;
    return has_avx2() && __get_cpuid_count(7, 1, &a, &b, &c, &d) && a & 1 << 4;
}

static bool has_avx512bw(void) {
    return has_avx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
           __builtin_cpu_supports("avx512vl");
}

static bool has_avx512(void) {
    return has_avx512bw() && __builtin_cpu_supports("avx512vnni");
}

// The bits are the same without, so this needs no variant of its own.
static void amend_for_avx512(CpuKernels *kernels) {
    enum { AVX512_BF16 = 1 << 5 };
    unsigned a, b, c, d;
    if (__get_cpuid_count(7, 1, &a, &b, &c, &d) && a & AVX512_BF16)
        kernels->bfloats = BFLOAT_KERNELS_AVX512;
}

// Linux kills a process that uses the tiles without asking first. Older headers lack these numbers.
static bool has_amx(void) {
    enum { REQUEST_PERMISSION = 0x1023, TILE_DATA = 18, AMX_BF16 = 1 << 22, AMX_INT8 = 1 << 25 };
    unsigned a, b, c, d;
    return has_avx512() && __get_cpuid_count(7, 0, &a, &b, &c, &d) && d & AMX_INT8 &&
           d & AMX_BF16 && syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0;
}
#elif defined(__aarch64__)
#include <sys/auxv.h>

static bool has_dot_product(void) {
    return getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
}

static bool has_i8mm(void) {
    return has_dot_product() && getauxval(AT_HWCAP2) & HWCAP2_I8MM;
}

static bool has_bf16(void) {
    return has_i8mm() && getauxval(AT_HWCAP2) & HWCAP2_BF16;
}
#endif

bool cpu_prefers_one_stream(void) {
#ifdef __x86_64__
    return __builtin_cpu_is("amd");
#else
    return false;
#endif
}

static bool always(void) {
    return true;
}

const CpuVariant CPU_VARIANTS[] = {
#ifdef __x86_64__
    {"cpu:amx", "AVX-512 with AMX, under Linux 5.16 or later", has_amx, &CPU_KERNELS_AVX512,
     cpu_amend_for_amx},
    {"cpu:avx512", "AVX-512 with VNNI", has_avx512, &CPU_KERNELS_AVX512, amend_for_avx512},
    {"cpu:avx512bw", "AVX-512", has_avx512bw, &CPU_KERNELS_AVX512BW},
    {"cpu:avxvnni", "AVX2 with AVX-VNNI", has_avxvnni, &CPU_KERNELS_AVXVNNI},
    {"cpu:avx2", "AVX2 with FMA", has_avx2, &CPU_KERNELS_AVX2},
#elif defined(__aarch64__)
    {"cpu:bfdot", "NEON with i8mm and BF16", has_bf16, &CPU_KERNELS_I8MM, cpu_amend_for_arm_bf16},
    {"cpu:i8mm", "NEON with i8mm", has_i8mm, &CPU_KERNELS_I8MM},
    {"cpu:neon", "NEON with dot product", has_dot_product, &CPU_KERNELS_NEON},
#endif
    {"cpu:portable", "portable C, for any processor", always, &CPU_KERNELS_PORTABLE},
};
const int CPU_VARIANT_COUNT = COUNT_OF(CPU_VARIANTS);
