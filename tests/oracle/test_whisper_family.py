"""Whisper in the shape of large-v3-turbo, and with an adapter, against transformers and peft."""

import json
import os
import shutil

import numpy as np
import peft
import pytest
import torch
import transformers
from support.forms import post_form
from support.server import Server
from support.speech import RATE, clips, wav_bytes
from support.transcribing import Transcriber


@pytest.fixture(scope="module")
def sound():
    return clips("en")[1].samples


def features_of(sound, mel_count):
    extractor = transformers.WhisperFeatureExtractor(mel_count)
    return extractor(sound, sampling_rate=RATE, return_tensors="pt").input_features


def test_a_deep_encoder_with_128_mels_agrees(build, whisper_tiny, sound, tmp_path):
    """Its weights are random, and its folder has no generation_config.json."""
    config = transformers.WhisperConfig.from_pretrained(whisper_tiny)
    config.update({"d_model": 64, "num_mel_bins": 128, "max_target_positions": 32, "init_std": 0.1})
    config.update({"encoder_layers": 3, "encoder_ffn_dim": 96, "encoder_attention_heads": 2})
    config.update({"decoder_layers": 2, "decoder_ffn_dim": 160, "decoder_attention_heads": 2})
    torch.manual_seed(0)
    model = transformers.WhisperForConditionalGeneration(config).eval().requires_grad_(False)
    folder = tmp_path / "model"
    model.save_pretrained(folder)
    (folder / "generation_config.json").unlink()
    shutil.copy(whisper_tiny / "tokenizer.json", folder)
    _, logits = Transcriber(build, tmp_path).logits(folder, sound, "-q", "f32")

    def first_logits(features):
        start = torch.tensor([[config.decoder_start_token_id]])
        return model(features, decoder_input_ids=start).logits[0, 0].numpy()

    features = features_of(sound, 128)
    expected = first_logits(features)
    sound_effect = np.abs(first_logits(features.roll(1, 1)) - expected).max()
    assert np.abs(logits[: len(expected)] - expected).max() < sound_effect / 20


@pytest.mark.parametrize("stated", ["spanish", "<|es|>"])
def test_a_fine_tunes_language_is_the_default(build, whisper_tiny, sound, tmp_path, stated):
    folder = shutil.copytree(whisper_tiny, tmp_path / "model", copy_function=os.symlink)
    path = folder / "generation_config.json"
    settings = json.loads(path.read_text()) | {"language": stated}
    path.unlink()
    path.write_text(json.dumps(settings))
    with Server(build, "-m", folder, "-t", 1) as server:
        for fields, expected in ({}, "spanish"), ({"language": "auto"}, "english"):
            reply = post_form(
                server, file=wav_bytes(sound), response_format="verbose_json", **fields
            )
            assert json.loads(reply.body)["language"] == expected


def test_an_adapter_agrees_with_peft(build, whisper_tiny, sound, tmp_path):
    """It changes the encoder too, so the same sound is encoded for it and for the plain model."""
    model = transformers.WhisperForConditionalGeneration.from_pretrained(whisper_tiny)
    torch.manual_seed(0)
    targets = ["q_proj", "k_proj", "v_proj", "out_proj", "fc1", "fc2"]
    config = peft.LoraConfig(r=8, lora_alpha=1, target_modules=targets, init_lora_weights=False)
    model = peft.get_peft_model(model, config).eval()
    model.save_pretrained(tmp_path)

    def expected():
        output = model.generate(
            input_features=features_of(sound, 80),
            language="en",
            force_unique_generate_call=True,
            return_dict_in_generate=True,
            output_scores=True,
        )
        return [row.log_softmax(-1).max().item() for row in output["scores"][:-1]]

    adapted = expected()
    with model.disable_adapter():
        plain = expected()
    arguments = "-m", whisper_tiny, "-a", "plain", "--lora", f"adapted={tmp_path}", "-t", 1
    with Server(build, *arguments, "--quantize", "f32") as server:
        for name, logprobs in ("plain", plain), ("adapted", adapted):
            fields = {"model": name, "language": "en", "include": ["logprobs"]}
            reply = json.loads(post_form(server, file=wav_bytes(sound), **fields).body)
            got = [item["logprob"] for item in reply["logprobs"]]
            assert got == pytest.approx(logprobs, abs=0.02)
        assert server.metrics()["pagoda_audio_windows_total"] == 2
    assert abs(adapted[0] - plain[0]) > 0.1
