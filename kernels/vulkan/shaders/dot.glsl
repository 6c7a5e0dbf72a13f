// The sum of the products of four signed bytes.
#ifndef DOT_GLSL
#define DOT_GLSL

#include "common.glsl"

#if HAS_DOT
// By its number, since older compilers have no word for OpSDot.
#extension GL_EXT_spirv_intrinsics : require
spirv_instruction(extensions = ["SPV_KHR_integer_dot_product"], capabilities = [ 6018, 6019 ],
                  id = 4450) int packed_dot(uint a, uint b, spirv_literal int packing);
#define DOT(a, b) packed_dot(a, b, 0)
#else
ivec4 bytes_of(uint word) {
    return ivec4(word) << ivec4(24, 16, 8, 0) >> 24;
}

int DOT(uint a, uint b) {
    ivec4 products = bytes_of(a) * bytes_of(b);
    return products.x + products.y + products.z + products.w;
}
#endif

#endif
