// Finds the *parts* of a sound file: the recordings that it holds one after another, as `cat` and
// chained Ogg leave them. Most files have one. FFmpeg would stop after the first, stumble over the
// tags between them, and take a file that is cut short for a whole one.
//
// Only the outermost sizes are read here. Pure functions, for any thread, whose results borrow the
// file. Errors say what the file is, to follow "a WAV file that": "is cut short".
#pragma once

#include "base/error.h"
#include "base/text.h"

// Without the ID3 tags, and their padding, that may come before any format.
Text sound_skip_tags(Text file);

// Takes the first part off `*rest`, which always gets shorter. `*part` is empty if only tags and
// padding were left.
typedef bool SoundPartTaker(Text *rest, Text *part, Error *error);

// A WAV part ends where its samples do, whatever its header says.
SoundPartTaker sound_take_wav, sound_take_flac, sound_take_mp3, sound_take_ogg, sound_take_mp4,
    sound_take_webm;
