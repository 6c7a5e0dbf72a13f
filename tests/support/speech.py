"""Real speech with its transcripts, from Debian's packages, and the word error rate.

All sound here is 16-bit mono at 16 kHz.
"""

import functools
import gzip
import io
import re
import unicodedata
import wave
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

RATE = 16000


@dataclass(frozen=True, eq=False)
class Recording:
    pcm: np.ndarray  # int16
    text: str

    @property
    def samples(self):
        """From -1 to 1, as a model's feature extractor takes them."""
        return self.pcm.astype(np.float32) / 32768

    @property
    def seconds(self):
        return len(self.pcm) / RATE

    @property
    def wav(self):
        return wav_bytes(self.pcm)


def to_pcm(samples):
    return np.clip(np.rint(samples * 32768), -32768, 32767).astype(np.int16)


def wav_bytes(samples, rate=RATE):
    """Of int16, or of floats from -1 to 1. A second axis holds the channels."""
    pcm = samples if samples.dtype == np.int16 else to_pcm(samples)
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((pcm.shape[1] if pcm.ndim == 2 else 1, 2, rate, 0, "NONE", ""))
        writer.writeframes(pcm.tobytes())
    return file.getvalue()


def bursts(seconds, seed):
    """A WAV file of noise that comes and goes, since a steady one counts as silence."""
    samples = np.random.default_rng(seed).integers(-9000, 9000, seconds * RATE, np.int16)
    samples.reshape(seconds, 2, -1)[:, 0] = 0
    return wav_bytes(samples)


def resampled(samples, rate, new_rate):
    """Floats at another rate, by cutting or padding their spectrum."""
    count = len(samples) * new_rate // rate
    return np.fft.irfft(np.fft.rfft(samples), count) * count / len(samples)


def read_wav(path):
    """The PCM of a 16-bit mono file at any rate."""
    with wave.open(str(path)) as reader:
        assert (reader.getnchannels(), reader.getsampwidth()) == (1, 2), path
        pcm = np.frombuffer(reader.readframes(reader.getnframes()), np.int16)
        rate = reader.getframerate()
    return pcm if rate == RATE else to_pcm(resampled(pcm / 32768, rate, RATE))


def packaged(path, package):
    if not Path(path).exists():
        pytest.skip(f"{path} is missing; it comes with Debian's {package}")
    return Path(path)


@functools.cache
def audiobook():
    """Five sentences of 3 to 7 s from LibriVox's "Sense and Sensibility"."""
    folder = packaged("/usr/share/pocketsphinx/test/data/librivox", "pocketsphinx-testdata")
    lines = re.findall(r"<s> (.+) </s> \((.+)\)", (folder / "transcription").read_text())
    return tuple(Recording(read_wav(folder / f"{name}.wav"), text) for text, name in lines)


@functools.cache
def phone_prompts(language):
    """Asterisk's sentences of 3 to 20 s, in "en" or "es", which were recorded at 8 kHz.

    Those with digits, which a model may write either way, or with notes in brackets are left out.
    """
    package = f"asterisk-core-sounds-{language}"
    index = packaged(f"/usr/share/doc/{package}/core-sounds-{language}.txt.gz", package)
    folder = packaged(f"/usr/share/asterisk/sounds/{language}", f"{package}-wav")
    lines = re.findall(r"(?m)^([\w-]+): (.{50,})$", gzip.decompress(index.read_bytes()).decode())
    found = (
        Recording(read_wav(path), text)
        for name, text in lines
        if (path := folder / f"{name}.wav").exists() and not re.search(r"[\d\[(<*#]|\.\.\.", text)
    )
    return tuple(each for each in found if 3 <= each.seconds <= 20)


def clips(language="en"):
    """Different short recordings in "en" or "es", several minutes in all."""
    return (audiobook() if language == "en" else ()) + phone_prompts(language)


def silence(seconds):
    return Recording(np.zeros(round(seconds * RATE), np.int16), "")


def joined(recordings, pause_seconds=0.5):
    pause = silence(pause_seconds).pcm
    parts = [part for each in recordings for part in (pause, each.pcm)][1:]
    return Recording(np.concatenate(parts), " ".join(each.text for each in recordings if each.text))


def long_recording(seconds, language="en", pause_seconds=0.5):
    """As many whole clips as make at least `seconds`. They repeat when all have been used."""
    source, chosen, total = clips(language), [], -pause_seconds
    while total < seconds:
        chosen.append(source[len(chosen) % len(source)])
        total += pause_seconds + chosen[-1].seconds
    return joined(chosen, pause_seconds)


def plain(text):
    """Without case, punctuation and accents, in which the transcripts are not consistent."""
    letters = unicodedata.normalize("NFKD", text.lower())
    letters = "".join(each for each in letters if not unicodedata.combining(each) and each != "'")
    return re.sub(r"\bmr\b", "mister", re.sub(r"\W+", " ", letters))


def word_error_rate(reference, heard, normalize=plain):
    """The words replaced, left out and added, as a share of those in `reference`."""
    wanted, got = normalize(reference).split(), normalize(heard).split()
    distances = list(range(len(got) + 1))
    for row, word in enumerate(wanted, 1):
        above, distances = distances, [row]
        for column, other in enumerate(got):
            replaced = above[column] + (word != other)
            distances.append(min(replaced, above[column + 1] + 1, distances[column] + 1))
    return distances[-1] / len(wanted)
