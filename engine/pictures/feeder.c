#include "engine/pictures/feeder.h"

#include <errno.h>
#include <stdlib.h>

// One picture's features, for as long as a sequence needs them.
struct Supply {
    TAILQ_ENTRY(Supply) link;
    enum { SUPPLY_WANTED, SUPPLY_TAKEN, SUPPLY_DECODED, SUPPLY_READY, SUPPLY_FAILED } state;
    bool is_needed; // as of the last round
    bool catches_up;
    int held_step_count;

    // The feeder's thread has the rest to itself while the state is SUPPLY_TAKEN.
    PageName name;
    RequestGroup *group; // retained, since it has the file
    const PromptPicture *shown;
    FeatureTiers tiers;
    int first_row; // the rows before it are not wanted, and stay untouched memory
    float *features;
    int next_view; // the first that still lacks features
    uint8_t *pixels;
    Error error;
};

static const Tower *feeder_tower(const Feeder *feeder) {
    return feeder->encoder->tower;
}

static ViewFeatures supply_view(const Feeder *feeder, const Supply *supply) {
    const Tower *tower = feeder_tower(feeder);
    int row_count = tower_view_tokens(tower, &supply->shown->layout),
        width = tower_feature_width(tower);
    return (ViewFeatures){supply->name, supply->next_view, row_count, width,
                          supply->features + (size_t)supply->next_view * row_count * width};
}

static bool supply_is_whole(const Supply *supply) {
    return supply->next_view == layout_view_count(&supply->shown->layout);
}

static void feeder_drop(Feeder *feeder, Supply *supply) {
    if (feeder->encoding == supply) {
        pieces_drop(&feeder->encoder->pieces);
        feeder->encoding = NULL;
    }
    if (feeder->holder == supply) feeder->holder = NULL;
    if (!supply->catches_up) feeder->turn_step_count += supply->held_step_count;
    TAILQ_REMOVE(&feeder->supplies, supply, link);
    request_group_release(supply->group);
    free(supply->features);
    free(supply->pixels);
    free(supply);
}

static Supply *feeder_find_in_state(const Feeder *feeder, unsigned state) {
    Supply *supply = TAILQ_FIRST(&feeder->supplies);
    while (supply && supply->state != state) supply = TAILQ_NEXT(supply, link);
    return supply;
}

// ---- On the feeder's thread ----

// Returns the supply's next state.
static unsigned supply_fetch(Feeder *feeder, Supply *supply) {
    const Tower *tower = feeder_tower(feeder);
    const PromptPicture *shown = supply->shown;
    supply->features = malloc(tower_feature_bytes(tower, tower_tokens(tower, &shown->layout)));
    if (!supply->features) {
        error_memory(&supply->error);
        return SUPPLY_FAILED;
    }
    int view_rows = tower_view_tokens(tower, &shown->layout);
    for (supply->next_view = supply->first_row / view_rows; !supply_is_whole(supply);
         supply->next_view++) {
        ViewFeatures view = supply_view(feeder, supply);
        if (!features_load(supply->tiers, &view, MAX(0, supply->first_row - view.view * view_rows)))
            break;
    }
    if (supply_is_whole(supply)) return SUPPLY_READY;
    if (!encoder_load(feeder->encoder, &supply->error)) return SUPPLY_FAILED;
    ++*feeder->decode_count;
    Error cause;
    supply->pixels =
        picture_decode_views(&shown->picture, &shown->layout, tower->processor.filter, &cause);
    if (supply->pixels) return SUPPLY_DECODED;
    supply->error = cause;
    if (cause.kind != ERROR_MEMORY)
        error_set(&supply->error, cause.kind, "a picture %s", cause.message);
    return SUPPLY_FAILED;
}

// Waits for a supply to fetch, or for the root to be wanted. False once the feeder is closing.
static bool feeder_take_job(Feeder *feeder, Supply **supply) {
    pthread_mutex_lock(&feeder->lock);
    while (!(*supply = feeder_find_in_state(feeder, SUPPLY_WANTED)) && !feeder->closing &&
           feeder->root_state != ROOT_WANTED)
        pthread_cond_wait(&feeder->wanted, &feeder->lock);
    bool goes_on = feeder->is_busy = !feeder->closing;
    if (*supply) (*supply)->state = SUPPLY_TAKEN;
    pthread_mutex_unlock(&feeder->lock);
    return goes_on;
}

static void *feeder_thread(void *argument) {
    Feeder *feeder = argument;
    pthread_setname_np(pthread_self(), "pagoda-feeder");
    for (Supply *supply; feeder_take_job(feeder, &supply);) {
        Error error = {0};
        unsigned state = supply                                  ? supply_fetch(feeder, supply)
                         : encoder_load(feeder->encoder, &error) ? ROOT_KNOWN
                                                                 : ROOT_FAILED;
        pthread_mutex_lock(&feeder->lock);
        if (supply) {
            supply->state = state;
        } else {
            feeder->root_state = state, feeder->root_error = error;
        }
        feeder->is_busy = false;
        pthread_mutex_unlock(&feeder->lock);
        feeder->on_news(feeder->context);
    }
    return NULL;
}

// ---- Serving sequences ----

const PageName *feeder_find_root(Feeder *feeder, Error *error) {
    pthread_mutex_lock(&feeder->lock);
    bool is_known = feeder->root_state == ROOT_KNOWN;
    if (feeder->root_state == ROOT_FAILED) {
        *error = feeder->root_error;
        feeder->root_state = ROOT_UNKNOWN;
    } else if (!is_known) {
        feeder->root_state = ROOT_WANTED;
        pthread_cond_signal(&feeder->wanted);
    }
    pthread_mutex_unlock(&feeder->lock);
    return is_known ? &feeder->encoder->root : NULL;
}

// What is held at once is bounded. The few rows after a hit never wait for that.
static bool feeder_has_room(const Feeder *feeder, int row_count) {
    const Tower *tower = feeder_tower(feeder);
    if (row_count <= FEATURE_BLOCK_ROWS) return true;
    const Supply *supply;
    TAILQ_FOREACH (supply, &feeder->supplies, link)
        row_count += tower_tokens(tower, &supply->shown->layout) - supply->first_row;
    return row_count <= tower_most_held_tokens(tower);
}

// NULL if there is no room for it, or no memory.
static Supply *feeder_supply_for(Feeder *feeder, Generation *generation, PictureNeed need) {
    const PageName *name = &generation->picture_names[need.picture];
    const PromptPicture *shown = &generation->group->pictures[need.picture];
    Supply *supply;
    TAILQ_FOREACH (supply, &feeder->supplies, link) {
        if (!name_compare(&supply->name, name) && supply->first_row <= need.first_row)
            return supply;
    }
    if (!feeder_has_room(feeder,
                         tower_tokens(feeder_tower(feeder), &shown->layout) - need.first_row))
        return NULL;
    supply = malloc(sizeof *supply);
    if (!supply) {
        generation->progress.finish = FINISH_ERROR;
        error_memory(&generation->progress.error);
        return NULL;
    }
    *supply = (Supply){.catches_up = generation->sequence.slept_count > 0,
                       .name = *name,
                       .group = request_group_retain(generation->group),
                       .shown = shown,
                       .tiers = generation->request.skips_cache ? (FeatureTiers){0} : feeder->tiers,
                       .first_row = need.first_row};
    TAILQ_INSERT_TAIL(&feeder->supplies, supply, link);
    pthread_cond_signal(&feeder->wanted);
    return supply;
}

static bool feeder_serve_one(Feeder *feeder, Generation *generation) {
    PictureNeed need;
    int featured_end = generation->sequence.featured_end;
    generation->sequence.featured_end = 0;
    Supply *supply = generation_needs_picture(generation, &need)
                         ? feeder_supply_for(feeder, generation, need)
                         : NULL;
    if (supply) supply->is_needed = true;
    if (supply && supply->state == SUPPLY_FAILED) generation_fail(generation, &supply->error);
    if (supply && supply->state == SUPPLY_READY)
        generation_take_features(generation, need.picture, supply->features);
    return generation->progress.finish || generation->sequence.featured_end > featured_end;
}

// Drops the supplies that were not needed since the last call. True if there were any.
static bool feeder_sweep(Feeder *feeder) {
    bool has_dropped = false;
    for (Supply *supply = TAILQ_FIRST(&feeder->supplies), *next; supply; supply = next) {
        next = TAILQ_NEXT(supply, link);
        bool stays = supply->is_needed || supply->state == SUPPLY_TAKEN;
        supply->is_needed = false;
        if (!stays) feeder_drop(feeder, supply);
        has_dropped |= !stays;
    }
    return has_dropped;
}

bool feeder_serve(Feeder *feeder, SequenceList *sequences) {
    if (!feeder->has_thread) return false;
    bool has_news = false;
    pthread_mutex_lock(&feeder->lock);
    do { // what is dropped makes room
        FOR_RUNNING (sequence, sequences)
            has_news |= sequence->picture_count && feeder_serve_one(feeder, (Generation *)sequence);
    } while (feeder_sweep(feeder));
    pthread_mutex_unlock(&feeder->lock);
    return has_news;
}

void feeder_count_step(Feeder *feeder) {
    feeder->holder = feeder->holder ?: TAILQ_FIRST(&feeder->supplies);
    ++*(feeder->holder ? &feeder->holder->held_step_count : &feeder->turn_step_count);
}

// ---- Encoding ----

static Supply *feeder_next_to_encode(Feeder *feeder) {
    if (feeder->encoding || !feeder->has_thread) return feeder->encoding;
    pthread_mutex_lock(&feeder->lock);
    Supply *supply = feeder_find_in_state(feeder, SUPPLY_DECODED);
    pthread_mutex_unlock(&feeder->lock);
    return supply;
}

bool feeder_has_views(Feeder *feeder) {
    return feeder_next_to_encode(feeder) != NULL;
}

// Pictures take turns by views.
static void feeder_end_view(Feeder *feeder, Supply *supply, bool ok) {
    if (ok) {
        ViewFeatures view = supply_view(feeder, supply);
        features_save(supply->tiers, &view);
        supply->next_view++;
        feeder->view_count++;
    }
    pieces_drop(&feeder->encoder->pieces);
    feeder->encoding = NULL;
    pthread_mutex_lock(&feeder->lock);
    supply->state = !ok ? SUPPLY_FAILED : supply_is_whole(supply) ? SUPPLY_READY : SUPPLY_DECODED;
    TAILQ_REMOVE(&feeder->supplies, supply, link);
    TAILQ_INSERT_TAIL(&feeder->supplies, supply, link);
    pthread_mutex_unlock(&feeder->lock);
}

bool feeder_encode(Feeder *feeder, double seconds, Error *error) {
    Supply *supply = feeder_next_to_encode(feeder);
    if (!supply) return true;
    Size size = supply->shown->layout.view;
    bool ok =
        feeder->encoding ||
        encoder_start(feeder->encoder, supply->pixels + supply->next_view * size_bytes_of(size),
                      size, supply_view(feeder, supply).rows, &supply->error);
    feeder->encoding = supply;
    ok = ok && pieces_work(&feeder->encoder->pieces, seconds, &supply->error);
    if (!ok || !feeder->encoder->pieces.is_under_way) feeder_end_view(feeder, supply, ok);
    *error = supply->error;
    return ok || error->kind != ERROR_DEVICE;
}

// ---- Starting and stopping ----

bool feeder_vacate(Feeder *feeder) {
    if (!feeder->has_thread) return true;
    pthread_mutex_lock(&feeder->lock);
    feeder_sweep(feeder);
    feeder->turn_step_count = 0;
    if (feeder->root_state == ROOT_WANTED) feeder->root_state = ROOT_UNKNOWN;
    bool is_idle = !feeder->is_busy;
    pthread_mutex_unlock(&feeder->lock);
    return is_idle;
}

bool feeder_start(Feeder *feeder, Error *error) {
    TAILQ_INIT(&feeder->supplies);
    if (!feeder_tower(feeder)) return true;
    pthread_mutex_init(&feeder->lock, NULL);
    pthread_cond_init(&feeder->wanted, NULL);
    errno = pthread_create(&feeder->thread, NULL, feeder_thread, feeder);
    feeder->has_thread = !errno;
    return feeder->has_thread || error_errno(error, "cannot start the engine's threads");
}

void feeder_stop(Feeder *feeder) {
    if (!feeder->has_thread) return;
    pthread_mutex_lock(&feeder->lock);
    feeder->closing = true;
    pthread_cond_signal(&feeder->wanted);
    pthread_mutex_unlock(&feeder->lock);
    pthread_join(feeder->thread, NULL);
    for (Supply *supply = TAILQ_FIRST(&feeder->supplies), *next; supply; supply = next) {
        next = TAILQ_NEXT(supply, link);
        feeder_drop(feeder, supply);
    }
}
