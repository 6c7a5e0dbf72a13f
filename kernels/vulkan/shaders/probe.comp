#version 460
// Loops that do nothing but load, or nothing but multiply: the card's limits.
#define PUSH ProbePush
#include "common.glsl"
#include "dot.glsl"

const int THREADS = 256, CHAINS = 8, READ = 0, INT8 = 1;

layout(local_size_x = THREADS) in;
layout(constant_id = 0) const int PROBE = 0;

void main() {
    Quads memory =
        Quads(push.memory + uint64_t(WORKGROUP * push.round_count) * (16 * CHAINS * THREADS));
    uvec4 words[2] = {uvec4(0, 1, 2, 3) + THREAD, uvec4(4, 5, 6, 7) + THREAD};
    vec4 floats[2] = {vec4(words[0]), vec4(words[1])};
    for (int i = 0; i < push.round_count; i++) {
        if (PROBE == READ) {
            [[unroll]] for (int chain = 0; chain < CHAINS; chain++) {
                words[0] ^= memory.at[(i * CHAINS + chain) * THREADS + THREAD];
            }
            continue;
        }
        // A thread's share of a tile is 32 dot products, or 64 multiply-adds.
        [[unroll]] for (int link = 0; link < 32; link++) {
            [[unroll]] for (int chain = 0; chain < CHAINS; chain++) {
                if (PROBE == INT8)
                    words[chain / 4][chain % 4] += DOT(words[chain / 4][chain % 4], uint(THREAD));
            }
            [[unroll]] for (int k = 0; k < 4; k++) {
                precise vec4 next = fma(floats[k % 2], vec4(0.999), vec4(1));
                if (PROBE != INT8) floats[k % 2] = next;
            }
        }
    }
    uvec4 result = words[0] ^ words[1] ^ floatBitsToUint(floats[0] + floats[1]);
    if (result == uvec4(0x12345679)) Words(push.memory).at[0] = 0; // so that it is needed
}
