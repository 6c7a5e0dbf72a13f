// Reads a sound file as one spectrogram, and cuts that into clips for the model. It holds at most a
// window of it. One thread at a time, and the file must outlive it.
#pragma once

#include "base/buffer.h"
#include "engine/speech/spectrogram.h"

// The part of a recording that goes into one window.
typedef struct {
    Buffer frames;                 // from `first_frame` on; the caller's to free
    size_t first_frame, end_frame; // in the recording
    size_t speech_end_frame;       // only silence follows
    double end_seconds;
    double speech_seconds; // without the pauses
} Clip;

typedef struct {
    SoundReader *sound; // NULL once all is read
    SpectrogramTables tables;
    Buffer samples;      // from the start of the next frame to be made
    Buffer frames;       // from `first_frame` on
    size_t first_frame;  // all before it has been cut off
    size_t sample_count; // of the file, so far
    bool is_over;
} ClipReader;

// Close it even if this fails.
bool clip_reader_open(ClipReader *reader, Text file, int mel_count, Error *error);
// Cuts off the next piece, unless it `is_over`. For a piece of silence the clip has no frames.
bool clip_reader_next(ClipReader *reader, Clip *clip, Error *error);
// How much has been cut off.
double clip_reader_seconds(const ClipReader *reader);
void clip_reader_close(ClipReader *reader);
