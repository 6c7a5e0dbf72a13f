#include "engine/speech/pauses.h"

#include <math.h>

#include "base/common.h"
#include "engine/speech/spectrogram.h"

// Levels are compared in ticks of 50 ms, and in the lowest six eighths of the mels, up to 3.6 kHz.
enum {
    TICK_FRAMES = 5,
    SECOND = FRAME_RATE / TICK_FRAMES,
    MOST_TICKS = SPEECH_FRAMES / TICK_FRAMES
};
enum { BANDS = 6, BAND_FRACTION = 8 };
enum { MEDIAN_FRAMES = 13 }; // a click fills under half of these, and a vowel more

// In ticks.
enum {
    SYLLABLE = SECOND / 5, // levels are means over this, which has whole cycles of mains hum
    SENTENCE_PAUSE = SECOND,
    STEADY = 2 * SECOND,       // a level that lasts so long is background
    MARGIN = SECOND / 2,       // of silence, that stays on each side of speech
    LONG_SILENCE = 4 * SECOND, // is skipped; in a shorter one the model may hear more than this
    EARLIEST_CUT = 15 * SECOND,
};

#define SPEECH_RISE 0.4f // over the background, in log10 of power: 4 dB
// A cut 10 s earlier must be quieter by this part of the range from the quietest to the loudest.
#define EARLINESS_COST (0.05f / (10 * SECOND))

// The mean of the `width` values around `at`, as far as there are any.
static float mean_around(const float *values, int count, int at, int width) {
    int first = MAX(0, MIN(at - width / 2, count - width)), end = MIN(first + width, count);
    float sum = 0;
    for (int i = first; i < end; i++) sum += values[i];
    return sum / (float)(end - first);
}

// As mean_around, for a width of MEDIAN_FRAMES.
static float median_around(const float *values, int count, int at) {
    float sorted[MEDIAN_FRAMES];
    int width = MIN(MEDIAN_FRAMES, count), first = MAX(0, MIN(at - width / 2, count - width));
    for (int i = 0; i < width; i++) {
        int to = i;
        for (; to && sorted[to - 1] > values[first + i]; to--) sorted[to] = sorted[to - 1];
        sorted[to] = values[first + i];
    }
    return sorted[width / 2];
}

// A frame's level is a mean of logarithms, so that no single tone, and no slope of the noise,
// outweighs the rest. A tick's is a median of those, so that a click does not show.
static void measure_band(const float *frames, int count, int mel_count, int band, float *levels) {
    float means[SPEECH_FRAMES];
    int width = mel_count / BAND_FRACTION;
    for (int frame = 0; frame < count; frame++)
        means[frame] = mean_around(frames + frame * mel_count + band * width, width, 0, width);
    for (int tick = 0; tick < count / TICK_FRAMES; tick++)
        levels[tick] = median_around(means, count, tick * TICK_FRAMES + TICK_FRAMES / 2);
}

// A tick's background is the highest level that is kept up throughout some STEADY ticks around it.
// So it follows a fan that is switched on, but not a word.
static void mark_speech(const float *levels, int count, bool *is_speech) {
    float smooth[MOST_TICKS], kept_from[MOST_TICKS];
    int width = MIN(STEADY, count);
    for (int i = 0; i < count; i++) smooth[i] = mean_around(levels, count, i, SYLLABLE);
    for (int first = 0; first + width <= count; first++) {
        kept_from[first] = INFINITY;
        for (int i = first; i < first + width; i++)
            kept_from[first] = MIN(kept_from[first], smooth[i]);
    }
    for (int i = 0; i < count; i++) {
        float background = -INFINITY;
        for (int first = MAX(0, i - width + 1); first <= MIN(i, count - width); first++)
            background = MAX(background, kept_from[first]);
        is_speech[i] |= smooth[i] > background + SPEECH_RISE;
    }
}

// The tick of a full window before which it is quiet, for long, and late.
static int find_pause(const float *loudness) {
    float levels[MOST_TICKS], least = INFINITY, most = -INFINITY;
    int last = MOST_TICKS - SYLLABLE, best = last;
    for (int i = EARLIEST_CUT; i <= last; i++) {
        levels[i] = mean_around(loudness, MOST_TICKS, i, SYLLABLE) +
                    mean_around(loudness, MOST_TICKS, i, SENTENCE_PAUSE);
        least = MIN(least, levels[i]);
        most = MAX(most, levels[i]);
    }
    for (int i = last; i >= EARLIEST_CUT; i--) {
        if (levels[best] - levels[i] > (most - least) * EARLINESS_COST * (float)(best - i))
            best = i;
    }
    return best;
}

// In ticks, the speech ends at `end`.
static Cut cut_with_speech(int size, const bool *is_speech, int end) {
    Cut cut = {size, end * TICK_FRAMES};
    for (int i = 0; i < end; i++) cut.speech_count += is_speech[i] * TICK_FRAMES;
    return cut;
}

Cut pauses_find_cut(const float *frames, int count, int mel_count, bool is_first, bool is_last) {
    int tick_count = count / TICK_FRAMES;
    float levels[MOST_TICKS], loudness[MOST_TICKS] = {0};
    bool is_speech[MOST_TICKS] = {0};
    for (int band = 0; band < BANDS; band++) {
        measure_band(frames, count, mel_count, band, levels);
        mark_speech(levels, tick_count, is_speech);
        for (int i = 0; i < tick_count; i++) loudness[i] += levels[i];
    }
    bool is_whole = is_first && is_last;
    int start = 0;
    while (start < tick_count && !is_speech[start]) start++;
    if (start == tick_count && is_last) return (Cut){count};
    if (start >= LONG_SILENCE - MARGIN && !is_whole) return (Cut){(start - MARGIN) * TICK_FRAMES};

    int end = start; // of the speech before the first long silence
    for (int i = start; i < tick_count && (is_whole || i < end + LONG_SILENCE); i++) {
        if (is_speech[i]) end = i + 1;
    }
    if (!is_whole && end + LONG_SILENCE <= tick_count)
        return cut_with_speech((end + MARGIN) * TICK_FRAMES, is_speech, end);
    if (is_last) return cut_with_speech(count, is_speech, end);
    int pause = find_pause(loudness);
    for (end = pause; !is_speech[end - 1];) end--;
    return cut_with_speech(pause * TICK_FRAMES, is_speech, end);
}
