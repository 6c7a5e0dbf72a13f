#version 460
// Gives each choice a seat, as kernels/gpu/grouping.h says, in one workgroup.
#define PUSH RoutePush
#include "common.glsl"

layout(local_size_x = ROUTE_THREADS) in;

#define FOR_THREADS(index, count) for (int index = THREAD; index < (count); index += ROUTE_THREADS)

shared int counters[MAX_EXPERTS], seat_count, block_count;

int expert_of(int choice) {
    uint64_t routes = float_row(push.routes, 2 * push.chosen_count, choice / push.chosen_count);
    return int(Floats(routes).at[choice % push.chosen_count]);
}

void main() {
    int choice_count = step_count() * push.chosen_count;
    FOR_THREADS (expert, push.expert_count) counters[expert] = 0;
    if (THREAD == 0) seat_count = block_count = 0;
    barrier();
    FOR_THREADS (choice, choice_count) atomicAdd(counters[expert_of(choice)], 1);
    barrier();
    FOR_THREADS (expert, push.expert_count) {
        int count = counters[expert], own_count = DIVIDE_UP(count, push.block_seats);
        GpuGroup group = GpuGroup(expert, atomicAdd(seat_count, DIVIDE_UP(count, 8) * 8), count,
                                  atomicAdd(block_count, own_count));
        for (int i = 0; i < own_count; i++) Groups(push.groups).at[group.first_block + i] = group;
        counters[expert] = group.first_seat;
    }
    barrier();
    FOR_THREADS (choice, choice_count)
        Words(push.seats).at[choice] = atomicAdd(counters[expert_of(choice)], 1);
    FOR_THREADS (i, push.block_count - block_count)
        Groups(push.groups).at[block_count + i] = GpuGroup(0, 0, 0, 0);
}
