// Reductions over a workgroup of THREADS, which all get the result. With HAS_SUBGROUPS they start
// within subgroups, of any size; otherwise they use shared memory alone.
#ifndef REDUCE_GLSL
#define REDUCE_GLSL

#include "common.glsl"

#if HAS_SUBGROUPS
#extension GL_KHR_shader_subgroup_arithmetic : require
#endif

shared uint partials[THREADS];

#if HAS_SUBGROUPS
#define DEFINE_REDUCTION(name, Type, to_bits, from_bits, combine, across)                          \
    Type name(Type value) {                                                                        \
        value = across(value);                                                                     \
        if (subgroupElect()) partials[gl_SubgroupID] = to_bits(value);                             \
        barrier();                                                                                 \
        value = from_bits(partials[0]);                                                            \
        for (uint i = 1; i < gl_NumSubgroups; i++) value = combine(value, from_bits(partials[i])); \
        barrier();                                                                                 \
        return value;                                                                              \
    }
#else
#define DEFINE_REDUCTION(name, Type, to_bits, from_bits, combine, across)                          \
    Type name(Type value) {                                                                        \
        partials[THREAD] = to_bits(value);                                                         \
        barrier();                                                                                 \
        for (int count = THREADS / 2; count > 0; count /= 2) {                                     \
            if (THREAD < count) {                                                                  \
                value = combine(value, from_bits(partials[THREAD + count]));                       \
                partials[THREAD] = to_bits(value);                                                 \
            }                                                                                      \
            barrier();                                                                             \
        }                                                                                          \
        value = from_bits(partials[0]);                                                            \
        barrier();                                                                                 \
        return value;                                                                              \
    }
#endif

#define ADD(a, b) ((a) + (b))
DEFINE_REDUCTION(workgroup_sum, float, floatBitsToUint, uintBitsToFloat, ADD, subgroupAdd)
DEFINE_REDUCTION(workgroup_sum, uint, uint, uint, ADD, subgroupAdd)
DEFINE_REDUCTION(workgroup_least, uint, uint, uint, min, subgroupMin)

#endif
