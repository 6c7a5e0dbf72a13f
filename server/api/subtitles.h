// A transcript as subtitles, with a cue for each segment. Pure functions, for any thread.
#pragma once

#include "engine/speech/transcription.h"

void subtitles_write_srt(const Transcript *transcript, Buffer *out);
void subtitles_write_vtt(const Transcript *transcript, Buffer *out);
