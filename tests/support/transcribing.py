"""Calls tests/tools/clips.c and transcribe.c, and makes sounds in which nobody speaks."""

import json
import subprocess
from typing import NamedTuple

import numpy as np
from support.speech import RATE, wav_bytes


class Clip(NamedTuple):
    start: float
    speech_end: float
    end: float


class Transcriber:
    """Sounds are samples, as wav_bytes takes them."""

    def __init__(self, build, folder):
        self.tools, self.folder = build / "tests" / "tools", folder
        self.output = folder / "floats"

    def _write(self, sounds):
        paths = [self.folder / f"{index}.wav" for index in range(len(sounds))]
        for path, sound in zip(paths, sounds, strict=True):
            path.write_bytes(wav_bytes(sound))
        return paths

    def _run(self, tool, *arguments):
        command = [str(word) for word in (self.tools / tool, *arguments)]
        result = subprocess.run(command, capture_output=True, text=True, timeout=600)
        assert result.returncode == 0, result.stderr
        return result.stdout.splitlines()

    def clips(self, sound, mel_count=80):
        lines = self._run("clips", mel_count, *self._write([sound]), self.output)
        return [Clip(*map(float, line.split())) for line in lines]

    def spectrograms(self, sound, mel_count):
        """The clips, and [clip][mel][frame]."""
        clips = self.clips(sound, mel_count)
        windows = np.fromfile(self.output, np.float32).reshape(len(clips), -1, mel_count)
        return clips, windows.transpose(0, 2, 1)

    def transcripts(self, model, sounds, *options):
        lines = self._run("transcribe", *options, model, *self._write(sounds))
        return [json.loads(line) for line in lines]

    def logits(self, model, sound, *options):
        """The transcript, and one row of logits after another."""
        (transcript,) = self.transcripts(model, [sound], "-o", self.output, *options)
        return transcript, np.fromfile(self.output, np.float32)


def noise(seconds, loudness, slope=0):
    """Its power falls with this power of the frequency: 0 is white, 1 pink and 2 brown."""
    count = round(seconds * RATE)
    spectrum = np.fft.rfft(np.random.default_rng(count).normal(size=count))
    hertz = np.maximum(np.fft.rfftfreq(count, 1 / RATE), 20)
    samples = np.fft.irfft(spectrum / hertz ** (slope / 2), count)
    return samples * loudness / samples.std()


def clicks(seconds):
    """Of 20 ms, a little under a second apart, in a quiet room."""
    since = (np.arange(round(seconds * RATE)) / RATE + 0.6) % 0.913
    return noise(seconds, 0.2) * np.exp(-since / 0.003) * (since < 0.02) + noise(seconds, 5e-4, 1)


def hum(seconds, loudness, hertz=50):
    phases = 2 * np.pi * hertz * np.arange(round(seconds * RATE)) / RATE
    return loudness * sum(np.sin(n * phases + n) / n for n in range(1, 8))
