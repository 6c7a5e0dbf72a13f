#include "engine/fit/fit.h"

#include <math.h>
#include <stdio.h>

#include "base/log.h"
#include "base/machine.h"
#include "engine/kv/sequence.h"

enum {
    CHUNKS_PER_CARD = 2,
    LEAST_OUTPUTS = 64, // so that scoring a prompt goes in tiles of a useful size
};

bool fit_check_context(const ModelConfig *config, int wanted, Error *error) {
    if (wanted <= config->context_size) return true;
    if (config->has_learned_positions || wanted > MAX_DIMENSION) {
        return error_set(error, ERROR_INVALID,
                         "a context of %d tokens is more than the %d positions that the model has",
                         wanted, config->context_size);
    }
    log_warning("the context of %d tokens is longer than the %d that the model was trained for",
                wanted, config->context_size);
    return true;
}

// A placement, before its layers are divided.
typedef struct {
    const Device *const *devices;
    int count;
    int host_layer_count, host_expert_layer_count;
    bool ignores_split;
} Outline;

typedef struct {
    const Model *model;
    const DeviceSet *set;
    const EngineOptions *options;
    int least_context;
    bool spares_pinned; // it keeps to what pinned models leave
    // As the last try left them.
    EngineInfo *info;
    Capacity *capacity;
    Error *error;
    bool has_failed; // for lack of memory, and not of room
} Fit;

static bool is_on_card(const Device *device) {
    return device->card != PLACE_HOST;
}

static Budget find_budget(const Device *device, const EngineOptions *options) {
    const PlacementOptions *asked = &options->placement;
    Budget budget = {options->memory_bytes ?: machine_free_bytes("")};
    if (is_on_card(device)) {
        uint64_t share_bytes = (uint64_t)((double)device->card_bytes * (asked->card_share ?: 1));
        budget.place_bytes = MIN(share_bytes, options->card_limit_bytes ?: UINT64_MAX);
        int index = MIN(card_index(device->card), asked->card_limit_count - 1);
        if (index >= 0)
            budget.place_bytes =
                MIN(budget.place_bytes, asked->card_limits_bytes[index] ?: UINT64_MAX);
    }
    const Claims *claims = &options->claims[device->card];
    budget.shared_bytes = budget.place_bytes - MIN(budget.place_bytes, claims->pinned_bytes);
    budget.sharer_count = MAX(claims->sharer_count, 1);
    return budget;
}

static uint64_t fit_room_bytes(const Fit *fit, int place) {
    const Budget *budget = &fit->info->budgets[place];
    return fit->spares_pinned ? budget->shared_bytes : budget->place_bytes;
}

// ---- One try ----

static bool has_experts(const Model *model) {
    return model->config.mixture.count > 0;
}

static bool stage_may_start_at(const Model *model, int layer) {
    return layer <= model->main->last_free_layer || layer == model->config.layer_count;
}

static void share_find_experts(Share *share, bool is_first, int host_expert_layer_count) {
    int end = MAX(share->first_layer + share->layer_count, host_expert_layer_count);
    share->first_expert_layer = is_first ? 0 : MAX(share->first_layer, host_expert_layer_count);
    share->expert_layer_count = end - share->first_expert_layer;
}

// Device i has the layers from starts[i] on. One between others that has no layer is left out.
static void fit_arrange(Fit *fit, const Outline *outline, const int *starts) {
    Placement *placement = &fit->info->placement;
    const Device *devices[MAX_SHARES];
    int count = 0, card_count = 0, layer_count = fit->model->config.layer_count;
    *placement = (Placement){.host_expert_layer_count = outline->host_expert_layer_count};
    bool uses_host = fit->set->host && (starts[0] || outline->host_expert_layer_count);
    for (int i = uses_host ? -1 : 0; i < outline->count; i++) {
        int first = i < 0 ? 0 : starts[i],
            end = i + 1 < outline->count ? starts[i + 1] : layer_count;
        if (i >= 0 && first == end && i + 1 < outline->count) continue;
        devices[count] = i < 0 ? fit->set->host : outline->devices[i];
        card_count += is_on_card(devices[count]);
        placement->shares[count] =
            (Share){devices[count]->name, devices[count]->card, first, end - first};
        if (has_experts(fit->model))
            share_find_experts(&placement->shares[count], !count, outline->host_expert_layer_count);
        count++;
    }
    placement->share_count = count;
    bool is_two_way = fit->model->config.sight.two_way,
         is_causal = !fit->info->is_encoder && !is_two_way;
    bool is_chain = outline->host_expert_layer_count <= starts[0];
    placement->chunk_count =
        is_chain && card_count > 1 && is_causal ? CHUNKS_PER_CARD * card_count : 1;
    *fit->capacity =
        (Capacity){.row_count = fit->options->batch_rows ?: FIT_CHUNK_ROWS * placement->chunk_count,
                   .output_count = MAX(fit->info->parallel, LEAST_OUTPUTS)};
    // With a whole window of sound in one piece, its rows stay on the card between stages.
    if (model_hears(fit->model) && card_count && !fit->options->batch_rows)
        fit->capacity->row_count = SPEECH_POSITIONS;
    // An encoder cannot spread a text's outputs over several steps.
    if (fit->info->is_encoder && fit->info->readout.kind == READOUT_TOKEN_VECTORS)
        fit->capacity->output_count = MAX(fit->capacity->output_count, fit->capacity->row_count);
    if (is_two_way) // a picture has to fit one step, beside all streams
        fit->capacity->row_count =
            MAX(fit->capacity->row_count,
                tower_most_view_tokens(fit->model->tower) + fit->info->parallel);
    fit->has_failed = fit->has_failed ||
                      !placement_measure(placement, fit->model, devices, fit->capacity, fit->error);
}

// It is least where the cards are equally full, with the pages of the least context.
static double fit_strain(const Fit *fit) {
    const EngineInfo *info = fit->info;
    int context_size =
        fit->options->context_size ?: MIN(fit->least_context, info->trained_context_size);
    uint64_t page_count =
        MAX(cache_least_pages(&fit->model->main->program, fit->capacity, context_size),
            fit->options->kv_memory_bytes /
                MAX(1, placement_footprint(&info->placement, -1).page_bytes));
    double strain = 0;
    for (int place = PLACE_HOST + 1; place < PLACE_COUNT; place++) {
        double need_bytes =
            (double)footprint_bytes(placement_footprint(&info->placement, place), page_count);
        strain += pow(need_bytes / (double)MAX(1, fit_room_bytes(fit, place)), 8);
    }
    return strain;
}

// Moves single layers from card to card, as long as that eases the fullest.
static void fit_balance(Fit *fit, const Outline *outline, int *starts) {
    int layer_count = fit->model->config.layer_count;
    fit_arrange(fit, outline, starts);
    double least = fit_strain(fit);
    for (int move = 0, fruitless_count = 0, move_count = 2 * (outline->count - 1);
         fruitless_count < move_count && !fit->has_failed; move = (move + 1) % move_count) {
        int index = 1 + move / 2, step = move % 2 ? -1 : 1, before = starts[index];
        int end = index + 1 < outline->count ? starts[index + 1] : layer_count;
        do starts[index] += step;
        while (starts[index] < layer_count && !stage_may_start_at(fit->model, starts[index]));
        double strain = INFINITY;
        if (starts[index] >= starts[index - 1] && starts[index] <= end) {
            fit_arrange(fit, outline, starts);
            strain = fit_strain(fit);
        }
        fruitless_count = strain < least ? 0 : fruitless_count + 1;
        if (strain >= least) starts[index] = before;
        least = fmin(least, strain);
    }
}

// Cards without a given split get layers by their memory, and other devices equally many.
static void fit_divide(Fit *fit, const Outline *outline) {
    const double *given = fit->options->placement.split;
    double parts[MAX_SHARES] = {0}, total = 0, given_total = 0, sum = 0;
    bool balances = true;
    for (int i = 0; i < outline->count; i++) {
        given_total += outline->ignores_split ? 0 : given[i];
        for (int k = 0; k <= i; k++)
            balances &= k < i ? outline->devices[k]->card != outline->devices[i]->card
                              : is_on_card(outline->devices[i]);
    }
    balances &= given_total == 0 && outline->count > 1;
    for (int i = 0; i < outline->count; total += parts[i++]) {
        double size_bytes = (double)MAX(1, fit_room_bytes(fit, outline->devices[i]->card));
        parts[i] = given_total > 0 ? given[i] : balances ? size_bytes : 1;
    }
    int starts[MAX_SHARES] = {0}, first = outline->host_layer_count,
        layer_count = fit->model->config.layer_count;
    if (!stage_may_start_at(fit->model, first)) first = layer_count;
    Outline used = *outline;
    while (used.count > 1 && parts[used.count - 1] == 0) used.count--;
    for (int i = 0; i < used.count; sum += parts[i++]) {
        starts[i] = first + (int)lround((layer_count - first) * sum / total);
        if (!stage_may_start_at(fit->model, starts[i]))
            starts[i] = fit->model->main->last_free_layer;
    }
    if (balances) fit_balance(fit, &used, starts);
    fit_arrange(fit, &used, starts);
}

// An integrated card's memory is the host's too.
static uint64_t fit_borrowed_bytes(const Fit *fit) {
    uint64_t sum_bytes = 0;
    for (int i = 0; i < fit->set->count && engine_is_in(fit->info, PLACE_HOST); i++) {
        const Device *device = fit->set->devices[i];
        if (device->shares_host_memory) sum_bytes += engine_awake_bytes(fit->info, device->card);
    }
    return sum_bytes;
}

// The most that the model may have of the host's memory. Pinned models may hold spare memory too.
static uint64_t fit_host_bytes(const Fit *fit) {
    uint64_t all_bytes = fit->info->budgets[PLACE_HOST].place_bytes + fit->options->spare_bytes;
    uint64_t taken_bytes = fit_borrowed_bytes(fit);
    if (fit->spares_pinned) taken_bytes += fit->options->claims[PLACE_HOST].pinned_bytes;
    return all_bytes - MIN(all_bytes, taken_bytes);
}

static bool fit_check_place(const Fit *fit, int place) {
    const EngineInfo *info = fit->info;
    bool is_on_host = place == PLACE_HOST;
    uint64_t most_bytes = is_on_host ? fit_host_bytes(fit) : fit_room_bytes(fit, place);
    if (engine_awake_bytes(info, place) <= most_bytes) return true;
    const Share *share = info->placement.shares;
    while (share->place != place) share++;
    bool is_named = !is_on_host || info->placement.share_count > 1;
    Footprint footprint = placement_footprint(&info->placement, place);
    return error_set(fit->error, ERROR_INVALID,
                     "the model does not fit%s%s: it needs %.1f MiB (%.1f for weights, %.1f for a "
                     "batch, %.1f for KV pages with a context of %d), and there are %.1f MiB",
                     is_named ? " on " : "", is_named ? share->device : "",
                     mebibytes(engine_awake_bytes(info, place)), mebibytes(footprint.weight_bytes),
                     mebibytes(footprint.work_bytes),
                     mebibytes(info->page_count * footprint.page_bytes), info->context_size,
                     mebibytes(most_bytes));
}

// Whether the cards hold their shares.
static bool fit_try(Fit *fit, const Outline *outline) {
    fit_divide(fit, outline);
    bool ok = !fit->has_failed && fit_size_pool(fit->info, &fit->model->main->program, fit->options,
                                                fit->least_context, fit->capacity, fit->error);
    for (int place = PLACE_HOST + 1; ok && place < PLACE_COUNT; place++)
        ok = fit_check_place(fit, place);
    return ok;
}

// ---- The search ----

// Raises `*count`, a part of the outline that does not fit as it is, as little as will do. If even
// `most` does not, it is left there.
static bool fit_raise(Fit *fit, Outline *outline, int *count, int most) {
    int too_few = *count, enough = most;
    if (too_few >= most) return false;
    *count = most;
    if (!fit_try(fit, outline)) return false;
    while (too_few + 1 < enough) {
        *count = (too_few + enough) / 2;
        *(fit_try(fit, outline) ? &enough : &too_few) = *count;
    }
    *count = enough;
    return fit_try(fit, outline);
}

// As it was asked for.
static Outline fit_first_outline(const Fit *fit) {
    const PlacementOptions *asked = &fit->options->placement;
    int layer_count = fit->model->config.layer_count;
    Outline outline = {fit->set->devices, fit->set->count};
    if (!fit->set->host) return outline;
    if (asked->limits_layers)
        outline.host_layer_count = MAX(0, layer_count - asked->card_layer_count);
    if (has_experts(fit->model))
        outline.host_expert_layer_count = MIN(asked->host_expert_layer_count, layer_count);
    return outline;
}

// The `count` devices with the most room, in the order of the set.
static Outline fit_outline_largest(const Fit *fit, int count, const Device **chosen) {
    const DeviceSet *set = fit->set;
    Outline outline = fit_first_outline(fit);
    outline.devices = chosen, outline.count = 0;
    for (int i = 0; i < set->count; i++) {
        int rank = 0;
        for (int k = 0; k < set->count; k++) {
            uint64_t other_bytes = fit_room_bytes(fit, set->devices[k]->card);
            uint64_t own_bytes = fit_room_bytes(fit, set->devices[i]->card);
            rank += other_bytes > own_bytes || (other_bytes == own_bytes && k < i);
        }
        if (rank < count) chosen[outline.count++] = set->devices[i];
    }
    return outline;
}

// Experts leave from the first layers, so a split by layers would then leave the first card empty.
static bool fit_spill(Fit *fit, Outline outline) {
    int layer_count = fit->model->config.layer_count;
    outline.ignores_split = has_experts(fit->model);
    for (int i = 0; i < outline.count; i++)
        outline.ignores_split &= fit->options->placement.split[i] > 0;
    return (outline.ignores_split && fit_try(fit, &outline)) ||
           (has_experts(fit->model) &&
            fit_raise(fit, &outline, &outline.host_expert_layer_count, layer_count)) ||
           fit_raise(fit, &outline, &outline.host_layer_count, layer_count - 1);
}

static bool fit_search_cards(Fit *fit) {
    const DeviceSet *set = fit->set;
    const Device *chosen[MAX_SHARES];
    bool is_indivisible = model_hears(fit->model); // its encoder writes every layer's pages
    for (int i = 0; (is_indivisible || !set->takes_all) && i < set->count; i++) {
        Outline alone = fit_first_outline(fit);
        alone.devices += i, alone.count = 1, alone.ignores_split = is_indivisible;
        if (fit_try(fit, &alone)) return true;
    }
    if (is_indivisible) return false;
    for (int count = set->takes_all ? set->count : 2; count <= set->count; count++) {
        Outline outline = fit_outline_largest(fit, count, chosen);
        if (fit_try(fit, &outline)) return true;
    }
    if (!set->host || fit->options->placement.is_strict) return false;
    // A card may be too full even for the output head.
    for (int count = set->count; count >= (set->takes_all ? set->count : 1); count--) {
        if (fit_spill(fit, fit_outline_largest(fit, count, chosen))) return true;
    }
    return false;
}

// Makes room for a useful context, or else for half as much, and so on.
static bool fit_search_contexts(Fit *fit) {
    for (int size = FIT_USEFUL_CONTEXT; size >= FIT_LEAST_CONTEXT && !fit->has_failed; size /= 2) {
        fit->least_context = size;
        if (fit_search_cards(fit) && fit_check_place(fit, PLACE_HOST)) return true;
        if (fit->options->context_size) break;
    }
    return false;
}

// A model that fits only without the pinned ones still gets a plan: they may be sent to sleep.
static bool fit_search(Fit *fit) {
    fit->spares_pinned = true;
    if (fit_search_contexts(fit)) return true;
    fit->spares_pinned = false;
    return fit_search_contexts(fit);
}

static void fit_name_devices(EngineInfo *info) {
    size_t size = 0;
    for (int i = 0; i < info->placement.share_count && size < sizeof info->device; i++) {
        size += snprintf(info->device + size, sizeof info->device - size, "%s%s", i ? "," : "",
                         info->placement.shares[i].device);
    }
}

bool fit_choose(const Model *model, const DeviceSet *set, const EngineOptions *options,
                EngineInfo *info, Capacity *capacity, Error *error) {
    info->parallel = options->parallel ? options->parallel : ENGINE_DEFAULT_PARALLEL;
    info->trained_context_size = model->config.context_size;
    info->layer_count = model->config.layer_count;
    for (int i = set->host ? -1 : 0; i < set->count; i++) {
        const Device *device = i < 0 ? set->host : set->devices[i];
        info->budgets[device->card] = find_budget(device, options);
    }
    Error problem = {0};
    Fit fit = {model, set, options, .info = info, .capacity = capacity, .error = &problem};
    bool ok = fit_search(&fit);
    if (fit.has_failed) return error_memory(error);
    fit_name_devices(info);
    if (!ok) *error = problem;
    return ok;
}

bool fit_is_placed_alike(const EngineInfo *plain, const EngineInfo *info) {
    const Placement *before = &plain->placement, *after = &info->placement;
    return !strcmp(plain->device, info->device) &&
           before->host_expert_layer_count == after->host_expert_layer_count &&
           (before->shares[0].place != PLACE_HOST ||
            before->shares[0].layer_count == after->shares[0].layer_count);
}
