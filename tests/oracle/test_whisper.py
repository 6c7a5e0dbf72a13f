"""Real Whisper models against transformers in float32, on real speech in two languages."""

import contextlib
import functools
import shutil

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers
from support.accuracy import Distance, WorstRoundingCache
from support.speech import RATE, audiobook, clips, joined, plain, word_error_rate
from support.transcribing import Transcriber, noise


@pytest.fixture
def pagoda(build, tmp_path):
    return Transcriber(build, tmp_path)


@pytest.mark.parametrize("mel_count", [80, 128])
@pytest.mark.parametrize("seconds", [0.9, 7.0031, 30, 70])
def test_spectrogram_agrees(pagoda, mel_count, seconds):
    sound = joined(3 * audiobook(), 0).samples[: round(seconds * RATE)]
    extractor = transformers.WhisperFeatureExtractor(mel_count)
    found, windows = pagoda.spectrograms(sound, mel_count)
    assert len(found) == -(-seconds // 30)
    for clip, window in zip(found, windows, strict=True):
        part = sound[round(clip.start * RATE) : round(clip.end * RATE)]
        expected = extractor(part, sampling_rate=RATE).input_features[0]
        errors = np.abs(window - expected)
        if len(found) > 1:  # the frames at a cut also cover the sound on its other side
            end = len(part) // 160
            errors[:, :2] = errors[:, end - 1 : end + 2] = 0
        print(f"largest difference {errors.max():.2g}")
        # The quietest mels have 1e-4 of the loudest's amplitude, and so 1e4 times its relative
        # rounding error. A value is log10(amplitude) / 2.
        assert errors.max() <= 1e4 * np.finfo(np.float32).eps / (2 * np.log(10))


@functools.cache
def spoken(language):
    """Two sentences."""
    return joined(clips(language)[1:3]).samples


class Oracle:
    """Its methods take the language of the sound, which is `spoken`."""

    def __init__(self, folder):
        self.folder = folder
        self.processor = transformers.WhisperProcessor.from_pretrained(folder)
        self.tokenizer = self.processor.tokenizer
        self.model = transformers.WhisperForConditionalGeneration.from_pretrained(
            folder, dtype=torch.float32
        ).requires_grad_(False)
        self.encoded = functools.cache(self.encode)

    def inputs(self, language):
        return self.processor(
            spoken(language), sampling_rate=RATE, return_tensors="pt", return_attention_mask=True
        )

    def encode(self, language):
        return self.model.model.encoder(self.inputs(language).input_features)

    def generate(self, language, **options):
        """One greedy pass, as a dictionary whose sequences have the prompt and the end token."""
        return self.model.generate(
            encoder_outputs=self.encoded(language),
            attention_mask=self.inputs(language).attention_mask,
            language=language,
            force_unique_generate_call=True,
            return_dict_in_generate=True,
            **options,
        )

    def logits(self, encoded, tokens):
        """Of the rows that draw, which those of the language and the task do not."""
        output = self.model(encoder_outputs=encoded, decoder_input_ids=tokens[None, :-1])
        return np.delete(output.logits[0].numpy(), [1, 2], 0)

    def disturbed_logits(self, language, tokens, rounds_encoder):
        """With the worst rounding of all keys and values, and perhaps an encoder in bfloat16."""
        cache = WorstRoundingCache(self.model.config)
        with contextlib.ExitStack() as stack:
            for name, layer in self.model.named_modules():
                if rounds_encoder and ".encoder." in name and isinstance(layer, torch.nn.Linear):
                    hook = layer.register_forward_hook(lambda _, __, out: out.bfloat16().float())
                    stack.enter_context(hook)
                if name.endswith(("k_proj", "v_proj")):
                    hook = layer.register_forward_hook(lambda _, __, out: cache.disturb(out))
                    stack.enter_context(hook)
            return self.logits(self.encode(language), tokens)


@pytest.fixture(scope="module", params=["whisper_tiny", "whisper_base"])
def oracle(request):
    return Oracle(request.getfixturevalue(request.param))


def tokens_of(transcript):
    return [token for segment in transcript["segments"] for token in segment["tokens"]]


@pytest.mark.parametrize(("language", "weights"), [("en", "f16"), ("es", "f16"), ("es", "f32")])
def test_language_text_and_logits_agree(pagoda, oracle, language, weights):
    """An encoder's 16-bit weights may be rounded as a tower's are: see docs/accuracy.md."""
    transcript, logits = pagoda.logits(oracle.folder, spoken(language), "-q", weights)
    tokens = oracle.generate(language)["sequences"][0]
    assert transcript["language"] == language
    assert tokens_of(transcript) == tokens[4:-1].tolist()
    assert transcript["text"] == oracle.tokenizer.decode(tokens[4:-1])

    expected = oracle.logits(oracle.encoded(language), tokens)
    worst = oracle.disturbed_logits(language, tokens, rounds_encoder=weights == "f16")
    tolerance = Distance.between(expected, worst)
    distance = Distance.between(expected, logits.reshape(expected.shape))
    print(distance, "of", tolerance)
    assert distance.within(tolerance)


@pytest.mark.parametrize("language", ["en", "es"])
def test_segments_and_word_times_agree(pagoda, oracle, language):
    sound = spoken(language)
    (transcript,) = pagoda.transcripts(oracle.folder, [sound], "-w")
    output = oracle.generate(language, return_timestamps=True, return_token_timestamps=True)
    tokens, times = output["sequences"], output["token_timestamps"]
    assert tokens_of(transcript) == tokens[0, 3:-1].tolist()
    words = [word for segment in transcript["segments"] for word in segment["words"]]
    for got, level, most_seconds in ((transcript["segments"], True, 0), (words, "word", 0.04)):
        _, decoded = oracle.tokenizer._decode_asr(
            [{"tokens": tokens, "token_timestamps": times}],
            return_timestamps=level,
            return_language=False,
            time_precision=0.02,
        )
        assert [each["text"] for each in got] == [each["text"] for each in decoded["chunks"]]
        expected = np.minimum([each["timestamp"] for each in decoded["chunks"]], len(sound) / RATE)
        errors = np.abs([(each["start"], each["end"]) for each in got] - expected)
        print(f"{len(got)} items, largest difference {errors.max():.3f} s")
        assert errors.max() <= most_seconds + 1e-6


def test_translation_after_a_prompt_agrees(pagoda, oracle):
    sound, prompt = spoken("es"), "A menu of Asterisk's."
    (transcript,) = pagoda.transcripts(oracle.folder, [sound], "-x", "-l", "es", "-p", prompt)
    prompt_ids = oracle.processor.get_prompt_ids(prompt, return_tensors="pt")
    output = oracle.generate("es", task="translate", prompt_ids=prompt_ids)
    assert tokens_of(transcript) == output["sequences"][0, len(prompt_ids) + 4 : -1].tolist()


def test_folder_in_float16_gives_the_same(pagoda, whisper_tiny, tmp_path):
    """The large models are published so. The numbers of the small ones fit it too."""
    folder = shutil.copytree(
        whisper_tiny, tmp_path / "half", ignore=lambda *_: ["model.safetensors"]
    )
    tensors = safetensors.torch.load_file(whisper_tiny / "model.safetensors")
    halves = {name: tensor.half() for name, tensor in tensors.items()}
    safetensors.torch.save_file(halves, folder / "model.safetensors")
    got, expected = (
        pagoda.transcripts(each, [spoken("en")], "-w") for each in (folder, whisper_tiny)
    )
    assert got == expected


def test_long_recording_loses_and_doubles_nothing(pagoda, whisper_tiny):
    """It is cut once at a pause, and once at a long silence."""
    sentences = audiobook() + clips("en")[10:13]
    first, second = joined(sentences[:-1]), sentences[-1]
    assert first.seconds > 30
    sound = np.concatenate([first.samples, noise(40, 0.01, slope=1), second.samples])
    for option in ("-j4", "-w"):
        (transcript,) = pagoda.transcripts(whisper_tiny, [sound], option)
        reference = joined(sentences).text
        assert word_error_rate(reference, transcript["text"]) < 0.15
        assert abs(len(plain(transcript["text"]).split()) - len(plain(reference).split())) <= 2

    segments = transcript["segments"]
    for items in (segments, [word for segment in segments for word in segment["words"]]):
        assert "".join(each["text"] for each in items) == transcript["text"]
        times = [each[key] for each in items for key in ("start", "end")]
        assert times == sorted(times) and times[-1] <= len(sound) / RATE
        assert not [time for time in times if first.seconds + 1 < time < first.seconds + 39]


def test_gusts_of_noise_give_no_text(pagoda, whisper_base):
    """They are not steady, so they reach the model, which hears " you" in them."""
    gusts = noise(12, 0.02, slope=1) * (1 + 0.9 * np.sin(3 * np.arange(12 * RATE) / RATE)) ** 2
    (transcript,) = pagoda.transcripts(whisper_base, [gusts])
    assert transcript["generated"] > 0 and transcript["text"] == ""


def test_real_loop_is_tried_again(pagoda, whisper_tiny):
    stutter = np.tile(audiobook()[1].samples[round(0.2 * RATE) : round(1.1 * RATE)], 8)
    (transcript,) = pagoda.transcripts(whisper_tiny, [stutter], "-l", "en")
    (segment,) = transcript["segments"]
    assert transcript["generated"] > len(segment["tokens"]) + 1
    assert segment["temperature"] > 0 and "he was not" in plain(segment["text"])
