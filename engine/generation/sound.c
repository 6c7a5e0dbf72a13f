// A generation that transcribes a sound: its copy of that, and the tokens that follow its prompt.
#include <stdlib.h>

#include "engine/generation/generation.h"
#include "engine/sampling/speech_rules.h"

// The language, the task, and the token that turns timestamps off.
enum { MOST_OPENING_TOKENS = 3 };

static const Speech *generation_speech(const Generation *generation) {
    return &generation->served->model->config.speech;
}

bool generation_take_sound(Generation *generation, const Request *request, Error *error) {
    const Speech *speech = generation_speech(generation);
    const SoundWindow *sound = &request->sound;
    if (!sound->spectrogram) return true;
    int language = sound->language - speech->tokens.first_language;
    if (sound->language && (language < 0 || language >= speech->language_count))
        return error_set(error, ERROR_INVALID, "the token %d is no language", sound->language);
    if (generation->request.max_tokens <= MOST_OPENING_TOKENS)
        return error_set(error, ERROR_CONTEXT_FULL, "the prompt leaves no room for a transcript");
    Text bytes = BYTES_OF(sound->spectrogram, SPEECH_FRAMES * speech->mel_count);
    float *copy = malloc(bytes.size);
    if (!copy) return error_memory(error);
    generation->request.sound = *sound;
    generation->request.sound.spectrogram = memcpy(copy, bytes.data, bytes.size);
    generation->sound_bytes = bytes.size;
    generation->root = name_of_parts('A', (Text[]){BYTES_OF(&generation->root, 1), bytes}, 2);
    return true;
}

// From the logits after the start token. Returns how many tokens it has added.
static int generation_open_transcript(Generation *generation, const float *logits) {
    const Speech *speech = generation_speech(generation);
    const SoundWindow *sound = &generation->request.sound;
    Progress *progress = &generation->progress;
    Sequence *sequence = &generation->sequence;
    progress->is_heard = true;
    progress->silence_probability = speech_silence_probability(speech, logits);
    if (speech->language_count) {
        progress->language = sound->language ?: speech_likeliest_language(speech, logits);
        sequence_append(sequence, progress->language);
        sequence_append(sequence,
                        sound->translates ? speech->tokens.translate : speech->tokens.transcribe);
    }
    if (!sound->has_timestamps) sequence_append(sequence, speech->tokens.no_timestamps);
    return sequence->token_count - (int)generation->request.prompt_size;
}

bool generation_hear(Generation *generation, const Row *row, float *logits, double seconds) {
    const Speech *speech = generation_speech(generation);
    Progress *progress = &generation->progress;
    Sequence *sequence = &generation->sequence;
    int added_count = progress->is_heard ? 0 : generation_open_transcript(generation, logits);
    if (added_count) {
        sequence->wanted_position += added_count - 1; // only the last of them draws
        return false;
    }
    int drawn_count = (int)progress->generated_count;
    SpeechDraw draw = {sequence->tokens + sequence->token_count - drawn_count, drawn_count,
                       generation->request.sound.has_timestamps, sequence->sampling.temperature,
                       row_random(row)};
    TokenLogprob drawn = speech_draw(speech, &draw, logits);
    if (!generation_add_sample(generation, &(Sample){drawn.token, drawn.logprob}, seconds))
        return false;
    if (drawn.token == speech->tokens.end) {
        progress->finish = FINISH_STOP;
    } else if (sequence->token_count + 1 == sequence->token_capacity) {
        progress->finish = FINISH_LENGTH;
    } else {
        sequence_append(sequence, drawn.token);
    }
    return true;
}
