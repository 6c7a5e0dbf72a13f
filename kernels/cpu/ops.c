// The table of how the CPU computes each kind of op, and the ops that need no file of their own.
#include <math.h>

#include "kernels/cpu/state.h"

static void add_row(const Cpu *cpu, int table, int row, float *values) {
    const Weight *shape = &cpu->program->weights[table];
    if (cpu_has_bfloats(cpu, shape)) {
        BfloatMatrix matrix = cpu_bfloats(cpu, table);
        bfloats_add_row(&matrix, row, values);
    } else {
        panel_add_row(shape, cpu->weights[table], row, values);
    }
}

static void embed(const Cpu *cpu, const Op *op, int row) {
    const Row *place = &cpu->rows[row];
    float *output = cpu_row(cpu, op->output, row);
    memset(output, 0, cpu->activations[op->output].stride * sizeof(float));
    add_row(cpu, op->embed.table, run_token(place->run, place->position), output);
    for (int i = 0; op->embed.scale && i < cpu_width(cpu, op->output); i++)
        output[i] *= op->embed.scale;
    if (op->embed.positions) add_row(cpu, op->embed.positions, place->position, output);
}

static void add_part(const Cpu *cpu, const Op *op, int row) {
    add_row(cpu, op->embed.table, row_part(&cpu->rows[row]), cpu_row(cpu, op->output, row));
}

// A part may write past its end, where the next one then writes.
static void norm(const Cpu *cpu, const Op *op, int row) {
    int weight_width = cpu->program->weights[op->norm.scale.weight].width;
    int width = op->norm.part_width ?: weight_width;
    const float *scale = cpu_vector(cpu, op->norm.scale.weight);
    const float *bias = cpu_vector(cpu, op->norm.scale.bias);
    for (int start = 0; start < cpu_width(cpu, op->input); start += width) {
        int first = start % weight_width;
        cpu->kernels.norm(op, cpu_row(cpu, op->input, row) + start, width, scale + first,
                          bias ? bias + first : NULL, cpu_row(cpu, op->output, row) + start);
    }
}

static void permute(const Cpu *cpu, const Op *op, int row) {
    const float *order = cpu_vector(cpu, op->permute.order), *input = cpu_row(cpu, op->input, row);
    float *output = cpu_row(cpu, op->output, row);
    for (int i = 0, width = cpu_width(cpu, op->output); i < width; i++)
        output[i] = input[(int)order[i]];
}

static void join(const Cpu *cpu, const Op *op, int row) {
    float *output = cpu_row(cpu, op->output, row);
    int width = cpu_width(cpu, op->input), second = op->join.second;
    memcpy(output, cpu_row(cpu, op->input, row), width * sizeof(float));
    if (second)
        memcpy(output + width, cpu_row(cpu, second, row), cpu_width(cpu, second) * sizeof(float));
}

static void recall(const Cpu *cpu, const Op *op, int row) {
    memcpy(cpu_row(cpu, op->output, row), cpu_row(cpu, op->input, row_recalled(&cpu->rows[row])),
           cpu_width(cpu, op->output) * sizeof(float));
}

static void picture(const Cpu *cpu, const Op *op, int row) {
    const float *features = row_features(&cpu->rows[row]);
    float *output = cpu_row(cpu, op->output, row);
    for (int i = 0, width = features ? cpu_width(cpu, op->output) : 0; i < width; i++)
        output[i] = (op->accumulate ? output[i] : 0) + features[op->picture.offset + i];
}

static void rescale(const Cpu *cpu, const Op *op, int row) {
    const RescaleOp *own = &op->rescale;
    cpu->kernels.rescale(
        cpu_row(cpu, op->input, row), cpu_width(cpu, op->output), cpu_vector(cpu, own->scale),
        cpu_vector(cpu, own->bias), own->low ? *cpu_vector(cpu, own->low) : -INFINITY,
        own->high ? *cpu_vector(cpu, own->high) : INFINITY, cpu_row(cpu, op->output, row));
}

static void multiply(const Cpu *cpu, const Op *op, int row) {
    const float *factors = op->multiply.weight ? cpu_vector(cpu, op->multiply.weight)
                                               : cpu_row(cpu, op->input, row) + op->multiply.offset;
    cpu->kernels.multiply(op->multiply.function, cpu_row(cpu, op->output, row),
                          cpu_width(cpu, op->output), factors,
                          op->multiply.weight || cpu_width(cpu, op->input) == 1);
}

static void select_rows(const Cpu *cpu, const Op *op, int output) {
    int last = cpu->output_rows[output], width = cpu_width(cpu, op->output);
    int first = last - row_pooled_before(&cpu->rows[last], op->select_rows.pooling);
    float *values = cpu_row(cpu, op->output, output), share = 1 / (float)(last - first + 1);
    memcpy(values, cpu_row(cpu, op->input, first),
           cpu->activations[op->output].stride * sizeof(float));
    if (op->select_rows.pooling != POOLING_MEAN) return;
    for (int row = first + 1; row <= last; row++) {
        cpu->kernels.blend((Lanes *)values, 1, (Lanes *)cpu_row(cpu, op->input, row), 1,
                           DIVIDE_UP(width, PANEL_ROWS));
    }
    cpu->kernels.multiply(FUNCTION_NONE, values, width, &share, true);
}

// Those with files of their own.
extern const CpuOp CPU_MATMUL, CPU_ROUTE, CPU_EXPERTS, CPU_CONVOLVE, CPU_DELTA, CPU_SCAN,
    CPU_STORE_KV, CPU_ATTENTION, CPU_SCORES, CPU_SAMPLE;

const CpuOp *const CPU_OPS[OP_KIND_COUNT] = {
    [OP_EMBED] = &(const CpuOp){embed},
    [OP_ADD_PART] = &(const CpuOp){add_part},
    [OP_NORM] = &(const CpuOp){norm},
    [OP_SELECT_ROWS] = &(const CpuOp){select_rows},
    [OP_MULTIPLY] = &(const CpuOp){multiply},
    [OP_PERMUTE] = &(const CpuOp){permute},
    [OP_PICTURE] = &(const CpuOp){picture},
    [OP_RESCALE] = &(const CpuOp){rescale},
    [OP_JOIN] = &(const CpuOp){join},
    [OP_RECALL] = &(const CpuOp){recall},
    [OP_ROUTE] = &CPU_ROUTE,
    [OP_EXPERT_UP] = &CPU_EXPERTS,
    [OP_EXPERT_PLAIN_UP] = &CPU_EXPERTS,
    [OP_EXPERT_DOWN] = &CPU_EXPERTS,
    [OP_ADAPT] = &CPU_EXPERTS,
    [OP_CONVOLVE] = &CPU_CONVOLVE,
    [OP_DELTA] = &CPU_DELTA,
    [OP_SCAN] = &CPU_SCAN,
    [OP_MATMUL] = &CPU_MATMUL,
    [OP_GATED_MATMUL] = &CPU_MATMUL,
    [OP_HEAD_MATMUL] = &CPU_MATMUL,
    [OP_STORE_KV] = &CPU_STORE_KV,
    [OP_ATTENTION] = &CPU_ATTENTION,
    [OP_SCORES] = &CPU_SCORES,
    [OP_SAMPLE] = &CPU_SAMPLE,
    [OP_SEND] = &(const CpuOp){0},
    [OP_RECEIVE] = &(const CpuOp){0},
};
