// What a model that hears takes in and gives out. Plain values, for any thread.
#pragma once

#include "engine/model/config/reader.h"

// A window is 30 s. Its spectrogram has a frame for each 10 ms, and the encoder makes a position of
// every two. Timestamp n stands for the start of position n.
enum {
    SPEECH_FRAMES = 3000,
    SPEECH_POSITIONS = SPEECH_FRAMES / 2,
    SPEECH_TIMESTAMPS = SPEECH_POSITIONS + 1,
};

enum { SPEECH_MOST_MELS = 128, SPEECH_MOST_LAYERS = 64, SPEECH_MOST_SUPPRESSED = 256 };

// In the order of their ids. Those below `end` are text.
typedef struct {
    int32_t end, start;
    int32_t first_language; // in the order of engine/speech/languages.c
    int32_t translate, transcribe;
    int32_t previous; // opens the text that came before
    int32_t no_speech, no_timestamps, first_timestamp;
} SpeechTokens;

typedef struct {
    int32_t items[SPEECH_MOST_SUPPRESSED];
    int count;
} SuppressedTokens;

typedef struct {
    int mel_count;           // 0 for a model that does not hear
    int language_count;      // 0 if it knows only English
    char usual_language[32]; // that a fine-tune is for, as its files name it; or empty
    int32_t vocabulary_size;
    SpeechTokens tokens;
    SuppressedTokens never, not_first; // that are not drawn
    int latest_first_timestamp;        // counted from `first_timestamp`
    // For each layer of the decoder, a bit for each head whose attention follows the words.
    uint32_t alignment_heads[SPEECH_MOST_LAYERS];
    int alignment_head_count;
    int encoder_layer_count, encoder_hidden_width;
} Speech;

struct ModelConfig;

// Fills the config's `speech`, once it has the decoder's heads.
void speech_read(const Reader *reader, struct ModelConfig *config);
