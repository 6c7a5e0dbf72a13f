// Loads the GPU modules, and finds a card by its name.
#include <ctype.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "kernels/gpu/gpu.h"
#include "kernels/gpu/state.h"

#define QUOTED(name) #name
#define NAME_OF(symbol) QUOTED(symbol)

typedef struct {
    const char *name;
    const char *file; // found beside the program, through its run path
    const char *driver_library, *without_driver, *without_file;

    bool is_tried;
    Error problem; // why it has no cards
    Card *cards;
    int card_count;
} Module;

static Module modules[] = {
    {"cuda", "pagoda-cuda.so", "libcuda.so.1",
     "no NVIDIA driver was found; in a container, is --gpus missing?",
     "this build has no CUDA module, which takes nvcc to make"},
};

static pthread_mutex_t modules_lock = PTHREAD_MUTEX_INITIALIZER;
static int numbered_count;

static bool module_load(Module *module, Error *error) {
    if (!dlopen(module->driver_library, RTLD_LAZY))
        return error_set(error, ERROR_UNSUPPORTED, "%s (%s)", module->without_driver, dlerror());
    void *library = dlopen(module->file, RTLD_LAZY);
    if (!library)
        return error_set(error, ERROR_UNSUPPORTED, "%s (%s)", module->without_file, dlerror());
    const GpuDriver *driver = dlsym(library, NAME_OF(GPU_DRIVER_SYMBOL));
    if (!driver)
        return error_set(error, ERROR_UNSUPPORTED, "%s is from another version", module->file);
    GpuCard facts[MAX_CARDS] = {0};
    int count;
    if (!driver->list(facts, &count, error)) return false;
    module->cards = calloc((size_t)count, sizeof(Card));
    if (!module->cards) return error_memory(error);
    for (int i = 0; i < count && numbered_count < MAX_CARDS; i++) {
        Card *card = &module->cards[module->card_count++];
        card->facts = facts[i];
        card->driver = driver;
        card->index = i;
        card->number = ++numbered_count;
        snprintf(card->name, sizeof card->name, "%s:%d", module->name, i);
    }
    return true;
}

static const Module *module_get(size_t index) {
    Module *module = &modules[index];
    pthread_mutex_lock(&modules_lock);
    if (!module->is_tried) module_load(module, &module->problem);
    module->is_tried = true;
    pthread_mutex_unlock(&modules_lock);
    return module;
}

bool gpu_list(int *index, DeviceEntry *entry) {
    for (size_t i = 0; i < COUNT_OF(modules); i++) {
        const Module *module = module_get(i);
        if (*index < module->card_count) {
            const Card *card = &module->cards[*index];
            const Error *problem = &card->facts.problem;
            *entry = (DeviceEntry){card->name,
                                   problem->kind ? problem->message : card->facts.description,
                                   .available = !problem->kind, .is_gpu = true};
            return true;
        }
        *entry = (DeviceEntry){module->name, module->problem.message, .is_gpu = true};
        if (*index == 0) return true;
        *index -= MAX(module->card_count, 1);
    }
    return false;
}

// Reads "cuda", "cuda:1", and llama-server's "CUDA1". `*card` is -1 for any.
static bool module_has_name(const Module *module, const char *name, long *card) {
    *card = -1;
    if (!name) return true;
    if (strncasecmp(name, module->name, strlen(module->name)) != 0) return false;
    name += strlen(module->name);
    if (!*name) return true;
    name += *name == ':';
    char *end;
    *card = strtol(name, &end, 10);
    return isdigit((unsigned char)*name) && !*end;
}

bool gpu_is_name(const char *name) {
    for (size_t i = 0; i < COUNT_OF(modules); i++) {
        if (module_has_name(&modules[i], name, &(long){0})) return true;
    }
    return false;
}

static Device *card_open(Card *card, Error *error) {
    *error = card->facts.problem;
    Gpu *gpu = error->kind ? NULL : gpu_create(card, error);
    if (!gpu) return NULL;
    // While this device holds the context, so that the check need not start one of its own.
    if (card->has_passed_check || gpu_check_card(card, error)) {
        card->has_passed_check = true;
        return &gpu->device;
    }
    device_close(&gpu->device);
    return NULL;
}

Device *gpu_open(const char *name, Error *error) {
    Error first = {0}; // the best candidate's failure is the one to tell
    for (size_t i = 0; i < COUNT_OF(modules); i++) {
        long wanted;
        if (!module_has_name(&modules[i], name, &wanted)) continue;
        const Module *module = module_get(i);
        for (int index = 0; index < module->card_count; index++) {
            if (wanted >= 0 && wanted != index) continue;
            Device *device = card_open(&module->cards[index], error);
            if (device) return device;
            if (!first.kind) first = *error;
        }
        if (!first.kind) first = module->problem;
        if (!first.kind) {
            error_set(&first, ERROR_UNSUPPORTED,
                      "the last card is %s:%d; `pagoda devices` lists them", module->name,
                      module->card_count - 1);
        }
    }
    *error = first;
    return NULL;
}
