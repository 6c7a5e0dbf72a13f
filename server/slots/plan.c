#include "server/slots/plan.h"

#include <stdio.h>

#include "base/common.h"

// ---- Text ----

typedef struct {
    char text[24];
} Range;

static Range range_of(int first, int count) {
    Range range = {"none"};
    if (count == 1) snprintf(range.text, sizeof range.text, "%d", first);
    if (count > 1) snprintf(range.text, sizeof range.text, "%d-%d", first, first + count - 1);
    return range;
}

static void plan_write_shares(const EngineInfo *info, Buffer *out) {
    const Placement *placement = &info->placement;
    buffer_printf(out, "  device         layers experts   weights     batch   KV pool   at most\n");
    for (const Share *share = placement->shares; share < placement->shares + placement->share_count;
         share++) {
        const Budget *budget = &info->budgets[share->place];
        Footprint footprint = share->footprint;
        buffer_printf(out, "  %-13s %7s %7s %9.1f %9.1f %9.1f %9.1f  of %.1f for %d awake\n",
                      share->device, range_of(share->first_layer, share->layer_count).text,
                      range_of(share->first_expert_layer, share->expert_layer_count).text,
                      mebibytes(footprint.weight_bytes), mebibytes(footprint.work_bytes),
                      mebibytes(info->page_count * footprint.page_bytes),
                      mebibytes(footprint_bytes(footprint, info->page_count)),
                      mebibytes(budget->shared_bytes), budget->sharer_count);
    }
}

void plan_write(const char *name, const EngineInfo *info, Buffer *out) {
    buffer_printf(out, "the plan for %s, in MiB:\n", name);
    buffer_printf(out, "  weights  %9.1f  %s in %s, on %s\n", mebibytes(info->weight_bytes),
                  info->architecture, info->format, info->device);
    if (info->drafter)
        buffer_printf(out, "  drafter  %9.1f  of those: %s\n", mebibytes(info->drafter_bytes),
                      draft_kind_name(info->drafter));
    buffer_printf(out, "  batch    %9.1f  up to %d requests at once\n", mebibytes(info->work_bytes),
                  info->parallel);
    buffer_printf(out,
                  "  KV pool  %9.1f  %zu pages at %.3g bits a value, and a context of %d tokens\n",
                  mebibytes(info->page_count * info->page_bytes), info->page_count, info->kv_bits,
                  info->context_size);
    if (info->placement.share_count > 1) {
        plan_write_shares(info, out);
        return;
    }
    const Budget *budget = &info->budgets[info->placement.shares[0].place];
    buffer_printf(out, "  at most  %9.1f  of %.1f for %d awake\n",
                  mebibytes(engine_awake_bytes(info, -1)), mebibytes(budget->shared_bytes),
                  budget->sharer_count);
}

// ---- JSON ----

static void describe_footprint(Footprint footprint, size_t page_count, cJSON *object) {
    cJSON_AddNumberToObject(object, "weight_bytes", (double)footprint.weight_bytes);
    cJSON_AddNumberToObject(object, "batch_bytes", (double)footprint.work_bytes);
    cJSON_AddNumberToObject(object, "pool_bytes", (double)(page_count * footprint.page_bytes));
}

static void describe_share(const EngineInfo *info, const Share *share, cJSON *list) {
    cJSON *object = cJSON_CreateObject();
    if (!cJSON_AddItemToArray(list, object)) {
        cJSON_Delete(object);
        return;
    }
    cJSON_AddStringToObject(object, "device", share->device);
    cJSON_AddNumberToObject(object, "first_layer", share->first_layer);
    cJSON_AddNumberToObject(object, "layers", share->layer_count);
    cJSON_AddNumberToObject(object, "first_expert_layer", share->first_expert_layer);
    cJSON_AddNumberToObject(object, "expert_layers", share->expert_layer_count);
    describe_footprint(share->footprint, info->page_count, object);
    cJSON_AddNumberToObject(object, "budget_bytes",
                            (double)info->budgets[share->place].shared_bytes);
}

void plan_describe(const EngineInfo *info, cJSON *plan) {
    cJSON_AddStringToObject(plan, "architecture", info->architecture);
    cJSON_AddStringToObject(plan, "device", info->device);
    cJSON_AddStringToObject(plan, "format", info->format);
    cJSON_AddNumberToObject(plan, "parameters", (double)info->parameter_count);
    cJSON_AddNumberToObject(plan, "context_tokens", info->context_size);
    cJSON_AddNumberToObject(plan, "kv_bits", info->kv_bits);
    if (info->drafter) {
        cJSON_AddStringToObject(plan, "drafter", draft_kind_name(info->drafter));
        cJSON_AddNumberToObject(plan, "drafter_bytes", (double)info->drafter_bytes);
    }
    describe_footprint(placement_footprint(&info->placement, -1), info->page_count, plan);
    cJSON *list = cJSON_AddArrayToObject(plan, "shares");
    for (int i = 0; i < info->placement.share_count; i++)
        describe_share(info, &info->placement.shares[i], list);
}
