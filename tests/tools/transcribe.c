// transcribe [-l LANGUAGE] [-x] [-s] [-w] [-p PROMPT] [-j PARALLEL] [-q FORMAT] [-o FILE]
//            MODEL SOUND...
//
// Prints each recording's transcript as a line of JSON. -x translates, and -s and -w ask for the
// times of segments and words. FILE gets the logits of each row that draws, as floats.
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/json.h"
#include "engine/media/sound.h"
#include "engine/speech/languages.h"
#include "engine/speech/transcription.h"

enum { EXIT_USAGE = 2, EXIT_REFUSED = 3 }; // not 1, which is what a sanitizer exits with

typedef struct {
    sem_t news;
    FILE *logits;
    Engine *engine;
    Tokenizer *tokenizer;
    TranscriptionOptions options;
} Tool;

static void notify(void *context) {
    Tool *tool = context;
    sem_post(&tool->news);
}

static void write_logits(void *context, const float *logits) {
    const Tool *tool = context;
    fwrite(logits, sizeof *logits, (size_t)engine_info(tool->engine)->vocabulary_size,
           tool->logits);
}

static cJSON *add_timed_text(cJSON *list, Text text, double start_seconds, double end_seconds) {
    cJSON *item = cJSON_CreateObject();
    json_add_text(item, "text", text);
    cJSON_AddNumberToObject(item, "start", start_seconds);
    cJSON_AddNumberToObject(item, "end", end_seconds);
    cJSON_AddItemToArray(list, item);
    return item;
}

static void add_segment(cJSON *list, const Transcript *transcript, const Segment *segment) {
    const char *text = transcript->text.data;
    cJSON *item = add_timed_text(list, (Text){text + segment->offset, segment->size},
                                 segment->start_seconds, segment->end_seconds);
    cJSON_AddNumberToObject(item, "window", segment->window_seconds);
    cJSON_AddNumberToObject(item, "temperature", segment->temperature);
    cJSON_AddNumberToObject(item, "logprob", segment->mean_logprob);
    cJSON_AddNumberToObject(item, "compression", segment->compression_ratio);
    cJSON_AddNumberToObject(item, "silence", segment->silence_probability);
    cJSON *tokens = cJSON_AddArrayToObject(item, "tokens"),
          *words = cJSON_AddArrayToObject(item, "words");
    for (size_t i = 0; i < segment->token_count; i++) {
        int32_t token =
            BUFFER_ITEMS(&transcript->tokens, TokenLogprob)[segment->first_token + i].token;
        cJSON_AddItemToArray(tokens, cJSON_CreateNumber(token));
    }
    for (size_t i = 0; i < segment->word_count; i++) {
        const Word *word = &BUFFER_ITEMS(&transcript->words, Word)[segment->first_word + i];
        add_timed_text(words, (Text){text + word->offset, word->size}, word->start_seconds,
                       word->end_seconds);
    }
}

static void print_transcript(const Transcript *transcript, const Speech *speech) {
    cJSON *tree = cJSON_CreateObject(), *segments = cJSON_AddArrayToObject(tree, "segments");
    json_add_text(tree, "text", buffer_text(&transcript->text));
    cJSON_AddStringToObject(tree, "language", language_of(speech, transcript->language).code);
    cJSON_AddNumberToObject(tree, "seconds", transcript->done_seconds);
    cJSON_AddNumberToObject(tree, "prompt_tokens", (double)transcript->prompt_token_count);
    cJSON_AddNumberToObject(tree, "generated", (double)transcript->generated_count);
    for (size_t i = 0; i < BUFFER_COUNT(&transcript->segments, Segment); i++)
        add_segment(segments, transcript, &BUFFER_ITEMS(&transcript->segments, Segment)[i]);
    Buffer line = {0};
    json_print(tree, &line);
    puts(buffer_text(&line).data);
    buffer_free(&line);
}

static bool transcribe(Tool *tool, const char *path, Error *error) {
    Buffer sound = {0};
    bool ok = buffer_read_file(&sound, path, SIZE_MAX, error);
    tool->options.file = buffer_text(&sound);
    Transcription *transcription =
        ok ? transcription_create(tool->engine, tool->tokenizer, &tool->options, error) : NULL;
    while ((ok = transcription && transcription_advance(transcription, error)) &&
           !transcription_transcript(transcription)->is_complete)
        sem_wait(&tool->news);
    if (ok) print_transcript(transcription_transcript(transcription), engine_speech(tool->engine));
    transcription_free(transcription);
    buffer_free(&sound);
    return ok;
}

// `paths` has the model, the sounds and NULL.
static bool run(Tool *tool, const EngineOptions *options, const char *language, char **paths,
                Error *error) {
    Checkpoint *checkpoint = checkpoint_open(*paths, error);
    tool->tokenizer = checkpoint ? tokenizer_load(checkpoint, error) : NULL;
    Workers *workers = tool->tokenizer ? workers_create(1, error) : NULL;
    tool->engine =
        workers ? engine_open(checkpoint, tool->tokenizer, workers, options, error) : NULL;
    bool ok =
        tool->engine && (!language || language_find(engine_speech(tool->engine), text_of(language),
                                                    &tool->options.language, error));
    while (ok && *++paths) ok = transcribe(tool, *paths, error);
    if (tool->engine) engine_close(tool->engine);
    if (workers) workers_destroy(workers);
    tokenizer_free(tool->tokenizer);
    checkpoint_close(checkpoint);
    return ok;
}

int main(int count, char **arguments) {
    EngineOptions options = {.device = "cpu", .parallel = 4};
    Tool tool = {.options.base = {.notify = notify, .context = &tool}};
    const char *language = NULL, *logits_path = NULL;
    for (int option; (option = getopt(count, arguments, "j:l:o:p:q:swx")) != -1;) {
        switch (option) {
        case 'j': options.parallel = (int)strtol(optarg, NULL, 10); break;
        case 'l': language = optarg; break;
        case 'o': logits_path = optarg; break;
        case 'p': tool.options.prompt = text_of(optarg); break;
        case 'q': options.quantize = optarg; break;
        case 's': tool.options.wants_segment_times = true; break;
        case 'w': tool.options.wants_word_times = true; break;
        case 'x': tool.options.translates = true; break;
        default: return EXIT_USAGE;
        }
    }
    if (optind == count || (logits_path && !(tool.logits = fopen(logits_path, "wb"))))
        return EXIT_USAGE;
    if (tool.logits) tool.options.base.inspect_logits = write_logits;
    sem_init(&tool.news, 0, 0);
    Error error;
    bool ok =
        sound_load_module(&error) && run(&tool, &options, language, arguments + optind, &error);
    if (!ok) fputs(error.message, stderr);
    return (tool.logits && fclose(tool.logits)) || !ok ? EXIT_REFUSED : 0;
}
