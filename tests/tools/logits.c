// logits [-d DEVICE] [-q FORMAT] [-k KV_TYPE] [-c CONTEXT] [-b ROWS] [-g SIZES] [-n COUNT]
//        [-o FILE] [-l ADAPTER]... MODEL TOKEN...
//
// Scores the tokens and adds COUNT greedy ones. For each token but the first, it prints the id and
// the log probability, and writes the logits that predicted it to FILE as floats. -g is
// --gpu-memory, and names the devices that the model then got on standard error. Of the adapters it
// uses the last.
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "config/placement_values.h"

enum { EXIT_USAGE = 2, EXIT_REFUSED = 3 }; // not 1, which is what a sanitizer exits with

typedef struct {
    sem_t news;
    FILE *file;
    size_t vocabulary_size;
} Listener;

static void notify(void *context) {
    Listener *listener = context;
    sem_post(&listener->news);
}

static void write_logits(void *context, const float *logits) {
    const Listener *listener = context;
    fwrite(logits, sizeof *logits, listener->vocabulary_size, listener->file);
}

static void print_samples(const Buffer *samples) {
    for (size_t i = 0; i < BUFFER_COUNT(samples, Sample); i++) {
        const Sample *sample = &BUFFER_ITEMS(samples, Sample)[i];
        printf("%d %.9g\n", sample->token, sample->logprob);
    }
}

static bool score(Engine *engine, const Buffer *tokens, int new_count, FILE *file, Error *error) {
    Listener listener = {.file = file,
                         .vocabulary_size = (size_t)engine_info(engine)->vocabulary_size};
    sem_init(&listener.news, 0, 0);
    Request request = {.prompt = BUFFER_ITEMS(tokens, int32_t),
                       .prompt_size = BUFFER_COUNT(tokens, int32_t),
                       .max_tokens = new_count,
                       .adapter = engine_info(engine)->adapter_count,
                       .sampling = {.top_p = 1, .logprobs = true},
                       .score_prompt = true,
                       .notify = notify,
                       .inspect_logits = file ? write_logits : NULL,
                       .context = &listener};
    Generation *generation = engine_submit(engine, &request, error);
    if (!generation) return false;
    Progress progress = {0};
    while (!progress.finish) {
        sem_wait(&listener.news);
        generation_take(generation, &progress);
    }
    generation_release(generation);
    print_samples(&progress.prompt_samples);
    print_samples(&progress.samples);
    bool ok = progress.finish != FINISH_ERROR;
    *error = progress.error;
    progress_free(&progress);
    return ok;
}

static Checkpoint *open_with_adapters(const char *path, const Buffer *adapters, Error *error) {
    Checkpoint *checkpoint = checkpoint_open(path, error);
    for (size_t i = 0; checkpoint && i < BUFFER_COUNT(adapters, char *); i++) {
        if (checkpoint_add_adapter(checkpoint, BUFFER_ITEMS(adapters, char *)[i], error)) continue;
        checkpoint_close(checkpoint);
        return NULL;
    }
    return checkpoint;
}

// Closes the checkpoint, which may be NULL.
static bool run(Checkpoint *checkpoint, const EngineOptions *options, const Buffer *tokens,
                int new_count, FILE *file, Error *error) {
    Workers *workers = checkpoint ? workers_create(workers_default_count(), error) : NULL;
    Engine *engine = workers ? engine_open(checkpoint, NULL, workers, options, error) : NULL;
    if (engine && options->placement.card_limit_count)
        fprintf(stderr, "on %s\n", engine_info(engine)->device);
    bool ok = engine && score(engine, tokens, new_count, file, error);
    if (engine) engine_close(engine);
    if (workers) workers_destroy(workers);
    checkpoint_close(checkpoint);
    return ok;
}

int main(int count, char **arguments) {
    EngineOptions options = {.parallel = 1};
    int new_count = 0;
    Buffer adapters = {0};
    const char *logits_path = NULL;
    for (int option; (option = getopt(count, arguments, "b:c:d:g:k:l:q:n:o:")) != -1;) {
        switch (option) {
        case 'b': options.batch_rows = (int)strtol(optarg, NULL, 10); break;
        case 'c': options.context_size = (int)strtol(optarg, NULL, 10); break;
        case 'd': options.device = optarg; break;
        case 'g':
            if (!placement_read_limits(optarg, &options.placement, &(Error){0})) return EXIT_USAGE;
            break;
        case 'k': options.cache.type = optarg; break;
        case 'l': buffer_append(&adapters, &optarg, sizeof optarg); break;
        case 'q': options.quantize = optarg; break;
        case 'n': new_count = (int)strtol(optarg, NULL, 10); break;
        case 'o': logits_path = optarg; break;
        default: return EXIT_USAGE;
        }
    }
    if (optind == count) return EXIT_USAGE;
    Buffer tokens = {0};
    for (int i = optind + 1; i < count; i++) {
        buffer_append(&tokens, &(int32_t){(int32_t)strtol(arguments[i], NULL, 10)},
                      sizeof(int32_t));
    }
    Error error;
    FILE *file = logits_path ? fopen(logits_path, "wb") : NULL;
    bool ok = file || !logits_path || error_errno(&error, "cannot write %s", logits_path);
    ok = ok && (!tokens.failed || error_memory(&error)) &&
         run(open_with_adapters(arguments[optind], &adapters, &error), &options, &tokens, new_count,
             file, &error);
    if (file && fclose(file) && ok) ok = error_errno(&error, "cannot write %s", logits_path);
    if (!ok) fputs(error.message, stderr);
    buffer_free(&tokens);
    buffer_free(&adapters);
    return ok ? 0 : EXIT_REFUSED;
}
