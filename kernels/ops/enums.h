// The enums among the parameters of ops. It is valid C, C++ and GLSL.
//
// Page roots hash these numbers, so none may ever get another meaning.
#ifndef PAGODA_OPS_ENUMS_H
#define PAGODA_OPS_ENUMS_H

// clang-format off
#ifdef GL_core_profile
#define ENUM_BEGIN const int
#define ENUM_END(name)
#else
#define ENUM_BEGIN typedef enum {
#define ENUM_END(name) } name
#endif

ENUM_BEGIN NORM_RMS = 0, NORM_LAYER = 1 ENUM_END(NormKind);

ENUM_BEGIN
    FUNCTION_NONE = 0,
    FUNCTION_SILU = 1,
    FUNCTION_GELU_TANH = 2,
    FUNCTION_SIGMOID = 3,
    FUNCTION_SOFT_CAP = 4, // limit * tanh(x / limit)
    // Only for a gate: y * sigmoid(CLAMPED_GATE_SLOPE * y), where y = min(x, limit). What it
    // multiplies is clamped to [-limit, limit], and has 1 added. A NaN stays one.
    FUNCTION_CLAMPED_GATE = 5,
    FUNCTION_GELU = 6, // x times the normal distribution's share below x
    FUNCTION_RELU_SQUARED = 7 // a NaN stays one
ENUM_END(Function);

// OP_ROUTE adds this to the sum of the chosen sigmoids, which may all be 0.
#define ROUTE_SMALLEST_TOTAL 1e-20f

#define CLAMPED_GATE_SLOPE 1.702f
// FUNCTION_GELU is x * sigmoid(x * GELU_SLOPE(x * x)), to within 7e-8: a minimax fit.
#define GELU_SLOPE(s) \
    (1.59576843f + (s) * (0.072668567f + (s) * (-6.6259968e-5f + (s) * (-1.10480323e-4f + \
     (s) * (7.93821973e-6f + (s) * (-2.66892869e-7f + (s) * 3.61123395e-9f))))))

// All but the first take a run that starts at position 0, and has one output.
ENUM_BEGIN POOLING_LAST = 0, POOLING_FIRST = 1, POOLING_MEAN = 2 ENUM_END(Pooling);

// Which channels a frequency rotates: 2i and 2i + 1, or i and i + the count of frequencies.
// Likewise, the value heads that share a key head of the delta rule: neighbours, or those that are
// the count of key heads apart.
ENUM_BEGIN PAIRING_ADJACENT = 0, PAIRING_HALVES = 1 ENUM_END(Pairing);

// A row's rotary coordinates. Those of text are all equal.
ENUM_BEGIN AXIS_TIME = 0, AXIS_DOWN = 1, AXIS_ACROSS = 2, AXIS_COUNT = 3 ENUM_END(Axis);
// clang-format on

#endif
