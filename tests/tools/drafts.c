// drafts [-d DEVICE] [-m DRAFTER] [-t KINDS] [-n STEPS] -o FILE MODEL TOKEN...
//
// Drives a model and its draft head on a device, without the engine. -t has a bit for each
// DraftKind. The model computes all tokens but the last, and the logits of the second half go to
// FILE as floats. Those of the head follow: for the same rows, unless it is an assistant, and then
// for STEPS steps of a greedy draft. It prints the drafter's kind, the bytes of all weights,
// and the last op that a batch without outputs runs.
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "engine/model/model.h"
#include "engine/model/weights/upload.h"
#include "kernels/registry/registry.h"

enum { EXIT_USAGE = 2, EXIT_REFUSED = 3 }; // not 1, which is what a sanitizer exits with
enum { MOST_TOKENS = 256, GROUP_PAGES = MOST_TOKENS / PAGE_TOKENS };

typedef struct {
    const ModelProgram *program;
    Device *device;
    FILE *file;
    Arena arena;
    float *logits;
    int32_t *pages; // those of each group, and then those of the recurrent state
    int32_t tokens[MOST_TOKENS];
    int token_count, step_count;
    Sample samples[MOST_TOKENS];
    Error *error;
} Rig;

static bool rig_load(Rig *rig, const Checkpoint *checkpoint, Workers *workers) {
    const Program *program = &rig->program->program;
    const DeviceFunctions *functions = rig->device->functions;
    Capacity capacity = {MOST_TOKENS, MOST_TOKENS, MOST_TOKENS};
    size_t page_bytes = functions->footprint(rig->device, program, &capacity).page_bytes;
    capacity.state_page_count = state_page_count(&program->recurrence, page_bytes);
    capacity.page_count = program->group_count * GROUP_PAGES + capacity.state_page_count;
    rig->pages = ARENA_NEW(&rig->arena, int32_t, capacity.page_count);
    rig->logits = ARENA_NEW(&rig->arena, float, rig->program->vocabulary_size);
    WeightDigest *digests = ARENA_NEW(&rig->arena, WeightDigest, program->weight_count);
    if (!rig->pages || !rig->logits || !digests) return error_memory(rig->error);
    for (int i = 0; i < capacity.page_count; i++) rig->pages[i] = i;
    return functions->prepare(rig->device, program, &capacity, rig->error) &&
           weights_upload(&rig->program->weights, checkpoint, rig->device, workers, NULL, digests,
                          rig->error) &&
           device_resume(rig->device, rig->error);
}

// Each of the run's rows takes the token `shift` positions later.
static bool rig_run(Rig *rig, bool is_draft, int shift, Run run) {
    const Program *program = &rig->program->program;
    run.tokens = rig->tokens + shift, run.token_count = run.position + run.row_count;
    run.causal = !run.ahead_count, run.sampling.top_p = 1;
    for (int i = 0; i < program->group_count; i++) run.pages[i] = rig->pages + i * GROUP_PAGES;
    if (!is_draft) run.state_after = rig->pages + program->group_count * GROUP_PAGES;
    Batch batch = {&run,          1,
                   run.row_count, run.output_count,
                   rig->samples,  .first_op = is_draft ? program->second_pass_op : 0,
                   .is_new = true};
    if (!device_run(rig->device, &batch, NULL, rig->error)) return false;
    int logits = is_draft ? rig->program->draft.logits : rig->program->logits;
    for (int i = 0; i < run.output_count; i++) {
        if (!rig->device->functions->read(rig->device, logits, i, rig->logits))
            return error_set(rig->error, ERROR_DEVICE, "the device has faulted");
        fwrite(rig->logits, sizeof(float), (size_t)rig->program->vocabulary_size, rig->file);
    }
    return true;
}

static bool rig_draft(Rig *rig) {
    int count = rig->token_count - 1, first = count / 2, rest = count - first;
    DraftKind kind = rig->program->draft.kind;
    if (!rig_run(rig, false, 0, (Run){.row_count = count, .output_count = rest})) return false;
    if (!draft_is_head(kind)) return true;
    if (kind == DRAFT_ASSISTANT) {
        for (int step = 0; step < rig->step_count; step++) {
            if (!rig_run(rig, true, 0,
                         (Run){.position = count,
                               .row_count = 1,
                               .output_count = 1,
                               .ahead_count = -1,
                               .recalled_row = step ? 0 : count - 1}))
                return false;
            rig->tokens[count] = rig->samples[0].token;
        }
        return true;
    }
    bool ok =
        rig_run(rig, true, 1, (Run){.row_count = first}) && rig_run(rig, true, 1,
                                                                    (Run){.position = first,
                                                                          .row_count = rest,
                                                                          .output_count = rest,
                                                                          .recalled_row = first});
    for (int step = 1, last = rest - 1; ok && step < rig->step_count; step++, last = 0) {
        rig->tokens[count + step] = rig->samples[last].token;
        ok = rig_run(rig, true, 1,
                     (Run){.position = count + step - 1,
                           .row_count = 1,
                           .output_count = 1,
                           .recalled_row = last});
    }
    return ok;
}

static void print_drafter(const ModelProgram *program) {
    size_t sum_bytes = 0;
    for (int i = 1; i < program->program.weight_count; i++)
        sum_bytes += weight_bytes(&program->program.weights[i]);
    const Op *last = program->program.ops + program->program.op_count - 1;
    while (last->selected) last--;
    printf("%s\n%zu\n%s\n", draft_kind_name(program->draft.kind), sum_bytes, OPS[last->kind].name);
}

static bool run(Rig *rig, const Checkpoint *checkpoint, const DraftOptions *drafts,
                const char *device) {
    static Model model;
    bool ok = model_build(
        &model, checkpoint,
        &(ModelOptions){.avoids_fp8 = !device_takes_fp8(device), .drafts = drafts}, rig->error);
    Workers *workers = ok && model.main ? workers_create(1, rig->error) : NULL;
    rig->program = model.main;
    rig->device = workers ? device_open(device, workers, rig->error) : NULL;
    ok = rig->device && rig_load(rig, checkpoint, workers) && rig_draft(rig);
    if (ok) print_drafter(model.main);
    device_close(rig->device);
    if (workers) workers_destroy(workers);
    model_free(&model);
    arena_free(&rig->arena);
    return ok;
}

int main(int count, char **arguments) {
    Error error = {0};
    Rig rig = {.step_count = 1};
    DraftOptions drafts = {0};
    const char *device = "cpu", *drafter = NULL, *path = NULL;
    for (int option; (option = getopt(count, arguments, "d:m:n:o:t:")) != -1;) {
        switch (option) {
        case 'd': device = optarg; break;
        case 'm': drafter = optarg; break;
        case 'n': rig.step_count = (int)strtol(optarg, NULL, 10); break;
        case 'o': path = optarg; break;
        case 't': drafts = (DraftOptions){true, (unsigned)strtol(optarg, NULL, 10)}; break;
        default: return EXIT_USAGE;
        }
    }
    rig.token_count = count - optind - 1;
    if (!path || rig.token_count < 3 || rig.token_count + rig.step_count > MOST_TOKENS)
        return EXIT_USAGE;
    for (int i = 0; i < rig.token_count; i++)
        rig.tokens[i] = (int32_t)strtol(arguments[optind + 1 + i], NULL, 10);
    rig.error = &error, rig.file = fopen(path, "wb");
    if (!rig.file) return EXIT_USAGE;
    Checkpoint *checkpoint = checkpoint_open(arguments[optind], &error);
    bool ok = checkpoint && (!drafter || checkpoint_add_drafter(checkpoint, drafter, &error)) &&
              run(&rig, checkpoint, &drafts, device);
    checkpoint_close(checkpoint);
    if (fclose(rig.file) && ok) ok = error_errno(&error, "cannot write %s", path);
    if (!ok) fputs(error.message, stderr);
    return ok ? 0 : EXIT_REFUSED;
}
