// A sound file in memory, decoded a piece at a time by the media module. A reader is for one thread
// at a time, and the file must outlive it.
//
// What is wrong with the file is ERROR_INVALID, with a message that goes on from "the file".
#pragma once

#include "base/error.h"
#include "base/text.h"

// Samples are of one channel, from -1 to 1, and so many make a second.
enum { SOUND_RATE = 16000 };

typedef struct SoundReader SoundReader;

// Before all else. It fails if the module is not installed.
bool sound_load_module(Error *error);
// Decodes the whole file and keeps nothing, so that a damaged one is refused before any answer
// starts. It gives up as soon as the file proves longer than `most_seconds`, and heeds cancel.h.
// After a failure, `*seconds` says how far it came.
bool sound_measure(Text file, double most_seconds, double *seconds, Error *error);

SoundReader *sound_open(Text file, Error *error);
// `count` is less than `most` only at the end.
bool sound_read(SoundReader *reader, float *samples, size_t most, size_t *count, Error *error);
void sound_close(SoundReader *reader);
