"""Sound files as people have them: formats, rates, channels, tags, joins, damage and limits."""

import functools
import random
import shutil
import struct
import subprocess

import numpy as np
import pytest

pytestmark = pytest.mark.tier("check")

RATE = 16000
REFUSED = 3
SECONDS = 3
# A rising tone, in which a shift of one sample shows, and a steady one in the other channel.
TONES = f"aevalsrc=0.4*sin(2*PI*t*(200+300*t))|0.3*sin(2*PI*t*700):s=48000:d={SECONDS}"
VIDEO = f"-f lavfi -i testsrc=s=32x32:r=5:d={SECONDS}"
COVER = "-f lavfi -i testsrc=s=64x64:r=1:d=1 -map 0 -map 1 -c:v png -disposition:v attached_pic"
# The options that make each. What has a "pipe" in its name is written to one, so it has no sizes.
KINDS = {
    "wav": "-f wav",
    "wav-pipe": "-f wav",
    "wav-8-bits": "-ar 11025 -c:a pcm_u8 -f wav",
    "wav-24-bits": "-ar 96000 -c:a pcm_s24le -f wav",
    "wav-64-bits": "-ar 22051 -c:a pcm_f64le -f wav",
    "wav-float": "-ar 16000 -c:a pcm_f32le -f wav",
    "wav-mu-law": "-ar 8000 -ac 1 -c:a pcm_mulaw -f wav",
    "wav-adpcm": "-ar 8000 -c:a adpcm_ima_wav -f wav",
    "wav-adpcm-ms": "-ar 22050 -c:a adpcm_ms -f wav",
    "rf64": "-rf64 always -f wav",
    "rf64-pipe": "-rf64 always -f wav",
    "flac": "-ar 44100 -f flac",
    "flac-pipe": "-f flac",
    "flac-cover": f"{COVER} -f flac",
    "mp3": "-ar 44100 -f mp3",
    "mp3-pipe": "-ar 22050 -f mp3",
    "mp3-variable": "-ar 8000 -ac 1 -q:a 5 -f mp3",
    "mp3-cover": f"{COVER} -f mp3",
    "mp2": "-f mp2",
    "vorbis": "-ar 44100 -c:a libvorbis -f ogg",
    "opus": "-f opus",
    "opus-mono": "-ac 1 -b:a 16k -f opus",
    "ogg-flac": "-ar 32000 -c:a flac -f ogg",
    "m4a": "-ar 44100 -f ipod",
    "m4a-index-first": "-movflags faststart -f ipod",
    "m4a-cover": f"{COVER} -f ipod",
    "alac": "-c:a alac -f ipod",
    "mp4-pipe": "-movflags empty_moov -frag_duration 500000 -f mp4",
    "mp4-video": f"{VIDEO} -c:v mpeg4 -f mp4",
    "webm": "-f webm",
    "webm-pipe": "-live 1 -f webm",
    "webm-video": f"{VIDEO} -c:a libvorbis -c:v libvpx -f webm",
    "matroska-pcm": "-c:a pcm_f32le -f matroska",
}
CONTAINERS = ["wav", "flac", "mp3", "vorbis", "opus", "m4a-index-first", "mp4-pipe", "webm"]


def ffmpeg(options):
    command = ["ffmpeg", "-nostdin", "-v", "error", "-y", *options.split()]
    return subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("sounds")


@pytest.fixture(scope="module")
def made(folder):
    """A file of one of the kinds, or with these options."""

    @functools.cache
    def make(kind, source=TONES):
        options = f"-f lavfi -i {source} {KINDS.get(kind, kind)} -fflags +bitexact"
        if "pipe" in kind:
            return ffmpeg(f"{options} -")
        ffmpeg(f"{options} {folder}/made")
        return (folder / "made").read_bytes()

    return make


@pytest.fixture(scope="module")
def hear(build, folder):
    """The samples that a model would hear of a file, or the refusal."""

    @functools.cache
    def run(file, piece_samples=RATE, most_seconds="inf"):
        (folder / "sound").write_bytes(file)
        command = [build / "tests/tools/sound", "sound", str(piece_samples), str(most_seconds)]
        result = subprocess.run(command, capture_output=True, cwd=folder, timeout=120)
        assert result.returncode in (0, REFUSED), result.stderr
        assert result.stderr.count(b"\n") == bool(result.returncode), "FFmpeg has logged"
        if result.returncode:
            assert not result.stdout, "measuring has not noticed"
            return result.stderr.decode()
        samples = np.frombuffer(result.stdout, np.float32, offset=8)
        assert abs(struct.unpack_from("d", result.stdout)[0] * RATE - len(samples)) < 32
        assert np.abs(samples).max(initial=0) <= 1
        return samples

    return run


def chunk(name, data, size=None):
    return name + struct.pack("<I", len(data) if size is None else size) + data


def wav(samples, rate=RATE, size=None):
    """Floats, with a column for each channel."""
    count = samples.shape[1] if samples.ndim > 1 else 1
    form = struct.pack("<HHIIHH", 3, count, rate, 4 * count * rate, 4 * count, 32)
    data = chunk(b"data", samples.astype("<f4").tobytes(), size)
    return chunk(b"RIFF", b"WAVE" + chunk(b"fmt ", form) + data, size)


def noise(*shape):
    return np.random.default_rng(0).uniform(-1, 1, shape).astype(np.float32)


def id3v2(data):
    return b"ID3\3\0\0" + bytes(len(data) >> shift & 127 for shift in (21, 14, 7, 0)) + data


def ape(data):
    def edge(flags):
        return b"APETAGEX" + struct.pack("<IIII8x", 2000, len(data) + 32, 1, flags << 24)

    return edge(0xA0) + data + edge(0x80)


ID3V1 = b"TAG" + b"A title".ljust(125, b"\0")
PICTURE = random.Random(0).randbytes(50_000)


def assert_same(heard, expected, tolerance=0):
    assert not isinstance(heard, str), heard
    np.testing.assert_allclose(heard, expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("kind", KINDS)
def test_sound_is_what_the_ffmpeg_command_hears(hear, made, folder, kind):
    (folder / "peer").write_bytes(made(kind))
    length = "-ignore_length 1" if kind == "rf64-pipe" else ""
    mean = f"-ac 1 -af aresample={RATE}:rematrix_maxval=1:tsf=fltp"
    expected = np.frombuffer(ffmpeg(f"{length} -i {folder}/peer {mean} -f f32le -"), np.float32)
    assert len(expected) >= SECONDS * RATE - 1
    assert_same(hear(made(kind)), expected, 1e-5)


@pytest.mark.parametrize("kind", ["flac", "mp3", "vorbis", "opus", "m4a", "webm"])
def test_encoder_delay_is_removed(hear, made, kind):
    original = hear(made("wav"))
    difference = hear(made(kind))[: len(original)] - original
    assert np.std(difference) < 0.1 * np.std(original)


@pytest.mark.parametrize("piece_samples", [1, 1023, SECONDS * RATE, 10**6])
def test_size_of_the_pieces_does_not_matter(hear, made, piece_samples):
    for file in made("flac"), made("mp3") + made("mp3-variable"):
        assert_same(hear(file, piece_samples), hear(file))


@pytest.mark.parametrize("count", [1, 2, 3, 6, 11, 100])
def test_every_channel_is_heard_alike(hear, count):
    samples = noise(2000, count)
    assert_same(hear(wav(samples)), samples.mean(axis=1), 1e-6)


def test_silent_or_opposite_channel_loses_no_sound(hear):
    left = noise(5000)
    assert_same(hear(wav(np.stack([0 * left, left], axis=1))), left / 2)
    assert_same(hear(wav(np.stack([left, -0.9 * left], axis=1))), 0.95 * left, 1e-6)


def test_floats_are_clipped_and_what_is_no_number_is_silence(hear):
    samples = np.array([0.5, np.nan, np.inf, -np.inf, 3e38, -2, -0.25])
    assert_same(hear(wav(samples)), [0.5, 0, 0, 0, 1, -1, -0.25])
    assert len(hear(wav(np.tile(samples, 300), 48000))) == 700


@pytest.mark.parametrize("rate", [1000, 44101, 768000])
def test_any_rate_gives_the_same_tone(hear, rate):
    def tone(rate):
        return 0.5 * np.sin(2 * np.pi * 100 * np.arange(rate) / rate)

    assert_same(hear(wav(tone(rate), rate))[500:15500], tone(RATE)[500:15500], 1e-3)


@pytest.mark.parametrize("size", [0, 0xFFFFFFFF, 0x7FFFFFFF, 0x7FFFF000, 4096, 4 * 9000 + 44])
def test_wav_is_read_to_its_end_whatever_size_a_pipe_left(hear, size):
    assert_same(hear(wav(noise(9000), size=size)), noise(9000))


def test_what_follows_the_samples_of_a_wav_is_not_sound(hear):
    for trailer in chunk(b"LIST", PICTURE), id3v2(PICTURE), ID3V1, b"\r\n":
        assert_same(hear(wav(noise(9000)) + trailer), noise(9000))
    for count in 1024, 9000:
        assert_same(hear(wav(noise(count), size=0) + b"\1"), noise(count))


@pytest.mark.parametrize("kind", CONTAINERS)
def test_tags_change_nothing(hear, made, kind):
    file = id3v2(PICTURE) + id3v2(bytes(9)) + made(kind) + ape(PICTURE) + ID3V1
    assert_same(hear(file), hear(made(kind)))


def test_mp3_may_be_padded_or_taken_from_a_stream(hear, made):
    assert_same(hear(id3v2(b"") + bytes(9000) + made("mp3") + bytes(9000)), hear(made("mp3")))
    assert_same(hear(PICTURE[:3000] + made("mp3") + PICTURE[:3000]), hear(made("mp3")))
    whole, piece = hear(made("mp3-pipe")), hear(made("mp3-pipe")[150:-50])
    assert 0 < len(whole) - len(piece) < RATE / 10


@pytest.mark.parametrize(
    "kinds",
    [
        "mp3 mp3-variable mp3-cover mp3-pipe",
        "vorbis opus opus-mono ogg-flac vorbis",
        "wav wav-mu-law wav-24-bits",
        "wav-pipe wav-pipe",
        "flac flac-pipe",
        "webm-pipe webm webm-pipe",
        "mp4-pipe m4a mp4-pipe",
    ],
)
def test_joined_files_are_heard_one_after_another(hear, made, kinds):
    files = [made(kind) for kind in kinds.split()]
    joined = hear((ID3V1 if "mp3" in kinds else b"").join(files))
    expected = np.concatenate([hear(file) for file in files])
    assert len(joined) == pytest.approx(len(expected), abs=len(files)), joined
    # A joint may shift what follows by less than a sample, which loudness does not show.
    loudness = [
        x[: len(x) // 4000 * 4000 - 4000].reshape(-1, 4000).std(1) for x in (joined, expected)
    ]
    assert_same(*loudness, 0.005)


def test_pieces_that_were_copied_out_of_a_flac_file_are_heard(hear, made, folder):
    (folder / "whole").write_bytes(made("-ar 16000 -f flac"))
    ffmpeg(f"-i {folder}/whole -c copy -f segment -segment_time 2 {folder}/piece%d.flac")
    pieces = [hear((folder / f"piece{number}.flac").read_bytes()) for number in (0, 1)]
    assert_same(np.concatenate(pieces), hear(made("-ar 16000 -f flac")))


def test_recording_that_chrome_has_not_stopped_is_heard(hear, made):
    assert_same(hear(made("webm-pipe") + b"\xa3"), hear(made("webm-pipe")))


def test_of_several_tracks_the_default_one_is_heard(hear, made):
    second = "-f lavfi -i sine=d=1 -map 0 -map 1 -c:a flac"
    assert len(hear(made(f"{second} -f matroska"))) == SECONDS * RATE
    assert len(hear(made(f"{second} -disposition:0 0 -disposition:1 default -f matroska"))) == RATE
    assert len(hear(made(f"{second} -c:a:0 ac3 -f matroska"))) == RATE


@pytest.mark.memory
@pytest.mark.parametrize("kind", [*CONTAINERS, "rf64", "m4a", "flac-pipe", "webm-pipe"])
def test_cut_file_is_refused(hear, made, kind):
    file = made(kind)
    assert "cut short" in hear(file[: len(file) * 3 // 4])
    assert isinstance(hear(file[:40]), str)


@pytest.mark.memory
@pytest.mark.parametrize("kind", [*CONTAINERS[1:], "mp3-pipe", "flac-pipe", "webm-pipe"])
@pytest.mark.parametrize("filling", [bytes(3000), PICTURE[:3000]], ids=["zeros", "noise"])
def test_file_with_a_hole_is_refused(hear, made, kind, filling):
    file = made(kind)
    at = len(file) * 5 // 8
    assert "damaged" in hear(file[:at] + filling + file[at + len(filling) :])


@pytest.mark.memory
@pytest.mark.parametrize("kind", CONTAINERS)
def test_mutated_file_is_heard_or_refused(hear, made, kind):
    generator = random.Random(kind)
    for _ in range(3):
        file = bytearray(made(kind))
        for _ in range(4):
            file[int(len(file) ** generator.random())] = generator.randrange(256)
        assert len(hear(bytes(file)))


def test_refusal_names_the_cause(hear, made):
    for file, cause in [
        (b"", "is empty"),
        (b"Not a sound.\n" * 99, "is of an unknown format, and not wav, flac, mp3, ogg"),
        (id3v2(PICTURE), "holds a tag but no sound"),
        (wav(noise(0)), "is a WAV file that holds no sound"),
        (wav(noise(99), 999), "has a rate of 999 Hz"),
        (wav(noise(99), 768001), "has a rate of 768001 Hz"),
        (made("-f aiff"), "is aiff, and not wav"),
        (made("-c:a mp3 -f avi"), "is avi, and not wav"),
        (made("-c:a ac3 -f mp4"), "is an MP4 file that holds sound in ac3, and not in PCM"),
        (made(f"{VIDEO} -an -c:v libvpx -f webm"), "is a WebM file that has no sound track"),
        (made("m4a").replace(b"moov", b"free"), "has no index (moov)"),
        (made("-map 0 " * 7 + "-t 0.1 -f mp4"), "has too many streams"),
    ]:
        assert cause in hear(file)


def test_missing_module_is_named(build, folder):
    tool = shutil.copy(build / "tests/tools/sound", folder / "tool")
    result = subprocess.run([tool, tool], capture_output=True, text=True)
    assert "sound needs the media module, and that needs FFmpeg" in result.stderr


def test_file_leads_to_no_other(hear, made, folder):
    (folder / "other.wav").write_bytes(made("wav"))
    playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:3\n#EXTINF:3,\n{folder}/other.wav\n#EXT-X-ENDLIST\n"
    for text in "ffconcat version 1.0\nfile other.wav\n", playlist:
        assert "and not wav" in hear(text.encode())


def test_duration_is_limited_by_the_sound_and_not_by_its_header(hear, made):
    assert len(hear(made("flac-pipe"), RATE, SECONDS)) == SECONDS * RATE
    # The damage at the end is never reached.
    assert "is longer than the limit of 2 seconds" in hear(made("flac-pipe")[:-9], RATE, 2)


def test_small_file_cannot_cause_much_work(hear, made):
    silence = made("-frame_size 65535 -f flac", "anullsrc=r=384000:cl=7.1:d=1")
    assert len(silence) < 10_000
    assert len(hear(silence)) == RATE
    assert "unpacks to far more than any recording of its size" in hear(silence * 100)


def test_small_file_cannot_hold_a_large_index(hear, made):
    file = bytearray(made("-map 0 -map 0 -t 0.1 -use_editlist 0 -f mp4"))
    # The track that is not heard gets so many packets of one byte.
    count = 100_000
    for box, numbers in (b"stsz", [1, count]), (b"stsc", [1, 1, count]), (b"stts", [1, count]):
        struct.pack_into(f">{len(numbers)}I", file, file.rindex(box) + 8, *numbers)
    assert "lists more packets than it has bytes" in hear(bytes(file))
