#version 460
// Chooses a row's experts. A thread finds an expert's rank by counting those that come before it.
#define PUSH RoutePush
#define THREADS ROUTE_THREADS
#include "common.glsl"
#include "reduce.glsl"

layout(local_size_x = ROUTE_THREADS) in;

#define FOR_EXPERTS(expert) for (int expert = THREAD; expert < push.expert_count; expert += THREADS)

shared uvec4 keys[MAX_EXPERTS / 4];
shared int chosen[MAX_CHOSEN_EXPERTS];

// In the order of the logits, with a NaN as minus infinity and one zero. It is never 0.
uint key_of(float logit) {
    uint bits = is_nan(logit) ? 0xff800000u : floatBitsToUint(logit);
    return bits > 0x80000000u ? ~bits : bits | 0x80000000u;
}

// Or any number from `chosen_count` on.
int rank_of(int expert) {
    uint own = keys[expert / 4][expert % 4];
    int rank = 0;
    for (int i = 0; i < push.expert_count && rank < push.chosen_count; i += 4) {
        uvec4 wins_ties = uvec4(lessThan(i + ivec4(0, 1, 2, 3), ivec4(expert)));
        ivec4 before = ivec4(greaterThan(keys[i / 4] + wins_ties, uvec4(own)));
        rank += before.x + before.y + before.z + before.w;
    }
    return rank;
}

void main() {
    if (WORKGROUP >= step_count()) return;
    Floats logits = Floats(float_row(push.logits, push.expert_count, WORKGROUP));
    for (int i = THREAD; 4 * i < push.expert_count; i += THREADS) {
        uvec4 four = uvec4(0);
        [[unroll]] for (int k = 0; k < 4; k++) {
            if (4 * i + k < push.expert_count) four[k] = key_of(logits.at[4 * i + k]);
        }
        keys[i] = four;
    }
    barrier();
    uint counted = 0; // a bit for each of this thread's experts
    FOR_EXPERTS(expert) {
        int rank = rank_of(expert);
        if (rank < push.chosen_count) chosen[rank] = expert;
        if (rank < push.chosen_count || push.among_chosen == 0) counted |= 1u << expert / THREADS;
    }
    barrier();

    float largest = logits.at[chosen[0]], total = 0;
    FOR_EXPERTS(expert) {
        float power = logits.at[expert] - largest;
        total += is_nan(power) ? power : (counted >> expert / THREADS & 1) != 0 ? exp(power) : 0;
    }
    total = workgroup_sum(total);
    if (THREAD >= push.chosen_count) return;
    int expert = chosen[THREAD];
    float share = exp(logits.at[expert] - largest) / total;
    Floats routes = Floats(float_row(push.routes, 2 * push.chosen_count, WORKGROUP));
    routes.at[THREAD] = float(expert);
    routes.at[push.chosen_count + THREAD] =
        push.factors != 0 ? share * Floats(push.factors).at[expert] : share;
    if (push.seats_row == 0) return;
    Words(push.seats).at[THREAD] = 8 * THREAD;
    Groups(push.groups).at[THREAD] = GpuGroup(expert, 8 * THREAD, 1, THREAD);
}
