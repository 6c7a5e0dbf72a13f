"""Where recordings of real speech are cut, and what counts as silence. No model takes part."""

import itertools

import numpy as np
import pytest
from support.speech import RATE, audiobook, clips, joined
from support.transcribing import Transcriber, clicks, hum, noise

pytestmark = pytest.mark.tier("check")

SILENCES = {
    "zeroes": lambda seconds: np.zeros(round(seconds * RATE)),
    "dither": lambda seconds: noise(seconds, 2e-5),
    "hiss": lambda seconds: noise(seconds, 0.1),
    "fan": lambda seconds: noise(seconds, 0.03, slope=2),
    "hum-50": lambda seconds: hum(seconds, 0.1),
    "hum-60": lambda seconds: hum(seconds, 0.1, 60) + noise(seconds, 0.001, slope=1),
    "clicks": clicks,
}


@pytest.fixture
def cut(build, tmp_path):
    return Transcriber(build, tmp_path).clips


@pytest.mark.parametrize("kind", SILENCES)
def test_silence_needs_no_window(cut, kind):
    for seconds in (0.01, 0.7, 5, 30, 100):
        assert cut(SILENCES[kind](seconds)) == []


@pytest.mark.parametrize("kind", SILENCES)
def test_silence_between_sentences_is_skipped(cut, kind):
    first, second = audiobook()[:2]
    gap = SILENCES[kind](47)
    before, after = cut(np.concatenate([gap, first.samples, gap, second.samples, gap]))
    for clip, start, spoken in ((before, 47, first), (after, 94 + first.seconds, second)):
        assert start - 1.2 < clip.start < start
        assert start + spoken.seconds < clip.end < start + spoken.seconds + 1.2


def test_short_word_under_noise_gets_a_window(cut):
    word = audiobook()[1].samples[round(0.6 * RATE) : round(0.85 * RATE)]
    sound = noise(2.25, 1.5 * word.std(), slope=1)
    sound[RATE:-RATE] += word
    assert len(cut(sound)) == 1


@pytest.mark.parametrize("seconds", [9.003, 30])
def test_recording_that_fits_a_window_stays_whole(cut, seconds):
    sound = np.zeros(round(seconds * RATE))
    sound[3 * RATE : 5 * RATE] = audiobook()[0].samples[: 2 * RATE]
    (clip,) = cut(sound)
    assert (clip.start, clip.end) == (0, seconds)


@pytest.mark.parametrize("more_samples", [1, 39, 40, 160, 200, 4000])
def test_recording_just_over_a_window_is_covered(cut, more_samples):
    sound = joined(2 * audiobook(), 0).samples[: 30 * RATE + more_samples]
    found = cut(sound)
    assert found[0].start == 0 and found[-1].end == pytest.approx(len(sound) / RATE)
    assert all(one.end == other.start for one, other in itertools.pairwise(found))


@pytest.mark.parametrize(("gain", "noise_share"), [(1, 0), (0.003, 0), (0.5, 0.5)])
def test_speech_is_cut_at_pauses_into_full_windows(cut, gain, noise_share):
    recording = joined(clips()[:30], 0.3)
    clean = recording.samples
    found = cut(gain * (clean + noise(recording.seconds, noise_share * clean.std(), slope=1)))
    assert found[0].start == 0 and found[-1].end > recording.seconds - 0.5
    assert all(clip.end - clip.start <= 30 for clip in found)
    assert len(found) <= recording.seconds / 24 + 1
    for one, other in itertools.pairwise(found):
        assert one.end <= other.start
        left_out = clean[round((one.end - 0.04) * RATE) : round((other.start + 0.04) * RATE)]
        assert left_out.std() < 0.1 * clean.std()
