#include "engine/speech/spectrogram.h"

#include <math.h>

#include "base/common.h"

#define LEAST_POWER 1e-10f
enum { LEAST_LEVEL = -10, LEVEL_RANGE = 8 }; // the log10 of that, and the 80 dB that a window keeps

// Each lane works on a frame of its own.
enum { LANES = 4, HALF = FRAME_SIZE / 2 };
typedef float Lanes __attribute__((vector_size(LANES * sizeof(float))));

typedef struct {
    Lanes real, imaginary;
} Complex;

// Slaney's scale is linear up to mel 15, which is 1 kHz. From there 27 mels are a factor of 6.4.
static double hertz_of_mel(double mel) {
    return mel < 15 ? mel * 1000 / 15 : 1000 * pow(6.4, (mel - 15) / 27);
}

void spectrogram_prepare(SpectrogramTables *tables, int mel_count) {
    *tables = (SpectrogramTables){mel_count};
    for (int i = 0; i < FRAME_SIZE; i++) {
        double angle = -2 * M_PI * i / FRAME_SIZE;
        tables->window[i] = (float)(0.5 - 0.5 * cos(angle));
        tables->cosines[i] = (float)cos(angle);
        tables->sines[i] = (float)sin(angle);
    }
    // Triangles of equal area, evenly spaced in mels up to half the rate.
    double spacing = (15 + 27 * log(SOUND_RATE / 2000.0) / log(6.4)) / (mel_count + 1);
    double bin_hertz = (double)SOUND_RATE / FRAME_SIZE;
    float *weight = tables->weights;
    for (int mel = 0; mel < mel_count; mel++) {
        double low = hertz_of_mel(mel * spacing), peak = hertz_of_mel((mel + 1) * spacing),
               high = hertz_of_mel((mel + 2) * spacing);
        int first = tables->filters[mel].first_bin = (int)(low / bin_hertz) + 1;
        for (int bin = first; bin * bin_hertz < high; bin++) {
            double hertz = bin * bin_hertz;
            double height = fmin((hertz - low) / (peak - low), (high - hertz) / (high - peak));
            *weight++ = (float)(height * 2 / (high - low));
            tables->filters[mel].bin_count++;
        }
    }
}

// sum + value * exp(-2 pi i turn / FRAME_SIZE)
static inline Complex add_turned(const SpectrogramTables *tables, Complex sum, Complex value,
                                 int turn) {
    float cosine = tables->cosines[turn], sine = tables->sines[turn];
    return (Complex){sum.real + (value.real * cosine - value.imaginary * sine),
                     sum.imaginary + (value.real * sine + value.imaginary * cosine)};
}

// A pass of Stockham's FFT, which joins transforms of `size` points, `radix` at a time. Both sides
// are [point][transform].
static inline void join_transforms(const SpectrogramTables *tables, const Complex *from, int size,
                                   int radix, Complex *to) {
    int count = HALF / (size * radix);
    for (int point = 0; point < size * radix; point++) {
        const Complex *parts = from + point % size * radix * count;
        for (int i = 0; i < count; i++) {
            Complex sum = parts[i];
#pragma GCC unroll 4
            for (int part = 1; part < radix; part++)
                sum = add_turned(tables, sum, parts[part * count + i],
                                 2 * count * part * point % FRAME_SIZE);
            *to++ = sum;
        }
    }
}

// A real transform is a complex one of half the size, with the odd samples as imaginary parts.
static void find_powers(const SpectrogramTables *tables, const float *samples, int lane_count,
                        Lanes powers[FRAME_BINS]) {
    Complex a[HALF] = {0}, b[HALF];
    for (int lane = 0; lane < lane_count; lane++, samples += FRAME_STEP) {
        for (int i = 0; i < HALF; i++) {
            a[i].real[lane] = samples[2 * i] * tables->window[2 * i];
            a[i].imaginary[lane] = samples[2 * i + 1] * tables->window[2 * i + 1];
        }
    }
    join_transforms(tables, a, 1, 5, b);
    join_transforms(tables, b, 5, 5, a);
    join_transforms(tables, a, 25, 2, b);
    join_transforms(tables, b, 50, 2, a);
    join_transforms(tables, a, 100, 2, b);
    for (int bin = 0; bin < FRAME_BINS; bin++) {
        Complex own = b[bin % HALF], mirrored = b[(HALF - bin) % HALF];
        Complex even = {own.real + mirrored.real, own.imaginary - mirrored.imaginary};
        Complex odd = {own.imaginary + mirrored.imaginary, mirrored.real - own.real};
        Complex twice = add_turned(tables, even, odd, bin);
        powers[bin] = (twice.real * twice.real + twice.imaginary * twice.imaginary) / 4;
    }
}

void spectrogram_make_frames(const SpectrogramTables *tables, const float *samples, size_t count,
                             float *frames) {
    size_t mel_count = (size_t)tables->mel_count;
    for (size_t first = 0; first < count; first += LANES) {
        int lane_count = (int)MIN(LANES, count - first);
        Lanes powers[FRAME_BINS];
        find_powers(tables, samples + first * FRAME_STEP, lane_count, powers);
        const float *weight = tables->weights;
        for (size_t mel = 0; mel < mel_count; mel++) {
            Lanes sum = {0};
            for (int i = 0; i < tables->filters[mel].bin_count; i++)
                sum += *weight++ * powers[tables->filters[mel].first_bin + i];
            for (int lane = 0; lane < lane_count; lane++) {
                frames[(first + lane) * mel_count + mel] =
                    sum[lane] > LEAST_POWER ? logf(sum[lane]) * (float)M_LOG10E : LEAST_LEVEL;
            }
        }
    }
}

void spectrogram_make_window(const float *frames, size_t size, int mel_count, float *window) {
    float least = LEAST_LEVEL;
    for (size_t i = 0; i < size; i++) least = MAX(least, frames[i] - LEVEL_RANGE);
    for (size_t i = 0; i < (size_t)SPEECH_FRAMES * mel_count; i++)
        window[i] = ((i < size ? MAX(frames[i], least) : least) + 4) / 4;
}
