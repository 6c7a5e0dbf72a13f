#version 460
// A row times its adapter's matrix. Each 32 threads have the lanes of a panel's chunks.
#define PUSH AdaptPush
#include "common.glsl"
#include "tiles.glsl"

layout(local_size_x = GROUP_THREADS) in;

const int F16 = TRAIT_FLOAT | 16;
const int TEAMS = GROUP_THREADS / CHUNK_QUADS;

shared vec2 partials[GROUP_THREADS]; // for rows g and g + 8

vec2 sum_columns(int panel, int turn, int lane, uint64_t source) {
    precise vec2 sums = vec2(0);
    for (int step = turn; 16 * step < push.input_width; step += push.turn_count) {
        Quads tile = tile_at(push.tiles, F16, DIVIDE_UP(push.input_width, 64), panel, step / 4);
        int column = 16 * step + lane % 4 * 4;
        if (column >= push.input_width) break;
        vec4 four = mix(vec4(0), Vectors(source).at[column / 4],
                        lessThan(column + ivec4(0, 1, 2, 3), ivec4(push.input_width)));
        [[unroll]] for (int i = 0; i < 2; i++) {
            precise vec4 terms = tile_floats(tile, F16, step % 4, lane, i) * four;
            sums[i] += terms.x + terms.y + (terms.z + terms.w);
        }
    }
    return sums;
}

void main() {
    int panel_count = DIVIDE_UP(push.width, 16);
    int group_count = DIVIDE_UP(panel_count * push.turn_count, TEAMS);
    int row = WORKGROUP / group_count, team = THREAD / CHUNK_QUADS, lane = THREAD % CHUNK_QUADS;
    int panel = (WORKGROUP % group_count * TEAMS + team) / push.turn_count;
    if (row >= step_count()) return;
    int adapter = step_row(push.dispatch.selected != 0 ? step_output(row).row : row).adapter;
    if (adapter == 0) return;
    if (panel < panel_count) {
        partials[THREAD] = sum_columns((adapter - 1) * panel_count + panel, team % push.turn_count,
                                       lane, float_row(push.source, push.input_width, row));
    }
    barrier();
    int column = 16 * panel + lane;
    if (team % push.turn_count != 0 || lane >= 16 || column >= push.width) return;
    precise float sum = 0;
    for (int i = 0; i < 4 * push.turn_count; i++)
        sum += partials[(team + i / 4) * CHUNK_QUADS + lane % 8 * 4 + i % 4][lane / 8];
    Floats target = Floats(float_row(push.target, push.width, row));
    target.at[column] = push.accumulate != 0 ? target.at[column] + sum : sum;
}
