// starve MODEL KV_FOLDER DEVICE, with tests/preload/scarcity preloaded
//
// Lives through a model's life again and again: load, wake, answer, sleep, wake, answer, close. In
// life number N the Nth allocation fails, and the step that it stops is tried once more. It prints
// each such step with its error, and ends with a complaint if a second try fails, an answer
// changes, or a life leaves anything behind. A load has thousands of allocations and leaves no
// state to go on from, so most lives whose load fails end there.
#include <dlfcn.h>
#include <err.h>
#include <fcntl.h>
#include <inttypes.h>
#include <semaphore.h>
#include <stdio.h>

#include "base/common.h"
#include "server/slots/open_model.h"
#include "tests/preload/scarcity.h"

enum { ANSWER_TOKENS = 2, DESCRIPTORS_SEEN = 32, LOADS_PER_SECOND_TRY = 32 };

typedef struct {
    size_t prompt_size;
    int32_t tokens[ANSWER_TOKENS];
    float logprobs[ANSWER_TOKENS];
    ModelDefaults model_defaults;
} Outcome;

typedef struct {
    const char *path, *folder, *device;
    const Json *messages;
    int64_t number;
    Outcome expected; // the first, for which nothing failed
    Store *store;
    Workers *workers;
    OpenModel *model;
} Life;

static bool open_store(Life *life, Error *error) {
    life->store = store_open(&(StoreLimits){1 << 20, life->folder, 1 << 20}, error);
    return life->store;
}

static bool load(Life *life, Error *error) {
    EngineOptions options = {.device = life->device,
                             .context_size = 64,
                             .parallel = 1,
                             .batch_rows = 16,
                             .memory_bytes = 1 << 30,
                             .store = life->store};
    life->model = open_model_create((ModelPaths){life->path}, &(CatalogEntry){0}, life->workers,
                                    &options, error);
    return life->model;
}

static bool wake(Life *life, Error *error) {
    open_model_sleep(life->model, SLEEP_FREE_WEIGHTS);
    return open_model_wake(life->model, SLEEP_FREE_WEIGHTS, error);
}

static void notify(void *news) {
    sem_post(news);
}

static bool generate(Engine *engine, const Buffer *tokens, Outcome *outcome, Error *error) {
    sem_t news;
    sem_init(&news, 0, 0);
    Request request = {.prompt = BUFFER_ITEMS(tokens, int32_t),
                       .prompt_size = BUFFER_COUNT(tokens, int32_t),
                       .max_tokens = ANSWER_TOKENS,
                       .sampling = {.top_p = 1, .logprobs = true},
                       .ignore_eos = true,
                       .notify = notify,
                       .context = &news};
    Generation *generation = engine_submit(engine, &request, error);
    if (!generation) return false;
    Progress progress = {0};
    while (!progress.finish) {
        sem_wait(&news);
        generation_take(generation, &progress);
    }
    generation_release(generation);
    outcome->prompt_size = request.prompt_size;
    for (size_t i = 0; i < BUFFER_COUNT(&progress.samples, Sample); i++) {
        outcome->tokens[i] = BUFFER_ITEMS(&progress.samples, Sample)[i].token;
        outcome->logprobs[i] = BUFFER_ITEMS(&progress.samples, Sample)[i].logprob;
    }
    *error = progress.error;
    bool ok = progress.finish != FINISH_ERROR;
    progress_free(&progress);
    return ok;
}

static bool answer(Life *life, Error *error) {
    const OpenModel *model = life->model;
    if (!model->chat) errx(1, "life %" PRId64 ": %s", life->number, model->chat_error.message);
    ChatPrompt prompt = {0};
    Buffer tokens = {0};
    Outcome outcome = {.model_defaults = model->model_defaults};
    ChatInput input = {life->messages, .add_generation_prompt = true};
    bool ok = chat_template_render(model->chat, &input, &prompt, error) &&
              tokenizer_encode(model->tokenizer, &(TokenizerInput){buffer_text(&prompt.text), true},
                               &tokens, error) &&
              generate(model->engine, &tokens, &outcome, error);
    buffer_free(&prompt.text);
    buffer_free(&prompt.from_user);
    buffer_free(&tokens);
    if (!life->expected.prompt_size) life->expected = outcome;
    // NOLINTNEXTLINE(bugprone-suspicious-memory-comparison): the bits have to be the same
    if (ok && memcmp(&outcome, &life->expected, sizeof outcome))
        errx(1, "life %" PRId64 ": the answer is wrong", life->number);
    return ok;
}

static void live(Life *life) {
    static const struct {
        const char *name;
        bool (*run)(Life *life, Error *error);
    } steps[] = {{"store", open_store}, {"load", load}, {"wake", wake},
                 {"answer", answer},    {"wake", wake}, {"answer", answer}};
    for (size_t i = 0; i < COUNT_OF(steps); i++) {
        Error error = {0};
        if (steps[i].run(life, &error)) continue;
        printf("%s: %s\n", steps[i].name, error.message);
        if (steps[i].run == load && life->number % LOADS_PER_SECOND_TRY) break;
        if (!steps[i].run(life, &error))
            errx(1, "life %" PRId64 ": the second try fails: %s", life->number, error.message);
    }
    open_model_free(life->model);
    store_close(life->store);
}

typedef struct {
    int64_t block_count, mapped_bytes, descriptor_count;
} Holdings;

static Holdings holdings_of(const Scarcity *scarcity) {
    Holdings holdings = {scarcity->block_count, scarcity->mapped_bytes};
    for (int i = 0; i < DESCRIPTORS_SEEN; i++) holdings.descriptor_count += fcntl(i, F_GETFD) >= 0;
    return holdings;
}

int main(int count, char **arguments) {
    Scarcity **found = dlsym(RTLD_DEFAULT, "scarcity");
    if (count != 4 || !found)
        errx(2, "usage: LD_PRELOAD=scarcity.so starve MODEL KV_FOLDER DEVICE");
    Scarcity *scarcity = *found;
    setvbuf(stdout, NULL, _IONBF, 0); // a buffer would look like a leak
    Error error;
    Arena arena = {0};
    Text messages = TEXT("[{\"role\": \"user\", \"content\": \"a drab cab\"}]");
    Life life = {arguments[1], arguments[2], arguments[3], json_parse(&arena, messages, &error),
                 .workers = workers_create(1, &error)};
    live(&life); // the libraries keep some of what they allocate at first
    Holdings before = holdings_of(scarcity);
    while (scarcity->countdown <= 0) {
        scarcity->countdown = ++life.number;
        live(&life);
        Holdings after = holdings_of(scarcity);
        if (memcmp(&before, &after, sizeof after)) errx(1, "life %" PRId64 " leaks", life.number);
    }
    scarcity->countdown = 0;
    workers_destroy(life.workers);
    arena_free(&arena);
    return 0;
}
