"""Draft heads against transformers, on a device and without the engine."""

import functools
import json
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import pytest
import torch
from support.accuracy import REFUSED, Distance, HalfCache, WorstRoundingCache
from support.converter import convert
from support.draft_heads import HEADS, Pair, common, eagle3, mtp, write_ggufs, write_pair
from support.families import FAMILIES
from support.gguf_forms import folder_tensors
from support.quantizers import write_quantized
from support.random_models import PROMPT, edit_config
from support.tiny_models import VOCABULARY_SIZE

# It goes past Gemma's window.
TOKENS = [token % VOCABULARY_SIZE for token in PROMPT[:70]]
SCORED_COUNT, STEP_COUNT = 35, 4
PUBLISHED = sorted((Path(__file__).parents[1] / "published/heads").glob("*.json"))
ONLY_MTP, ONLY_EAGLE3, NO_DRAFTER = 1 << 2, 1 << 4, 0


class Result(NamedTuple):
    kind: str
    weight_bytes: int
    last_op_on_all_rows: str
    model_logits: np.ndarray
    head_logits: np.ndarray
    remarks: str


@pytest.fixture
def drive(build):
    """Calls tests/tools/drafts.c. If it is `refused`, returns the message."""

    def drive(pair, device="cpu", kinds=None, refused=False):
        with tempfile.NamedTemporaryFile() as file:
            command = [
                build / "tests/tools/drafts",
                "-d",
                device,
                "-n",
                STEP_COUNT,
                "-o",
                file.name,
            ]
            command += ["-m", pair.drafter] if pair.drafter else []
            command += [] if kinds is None else ["-t", kinds]
            command += [pair.model, *TOKENS]
            result = subprocess.run(
                [*map(str, command)], capture_output=True, text=True, timeout=60
            )
            assert result.returncode == (REFUSED if refused else 0), result.stderr
            if refused:
                return result.stderr
            kind, size, last_op = result.stdout.splitlines()
            rows = np.fromfile(file.name, np.float32).reshape(-1, VOCABULARY_SIZE)
            return Result(kind, int(size), last_op, *np.split(rows, [SCORED_COUNT]), result.stderr)

    return drive


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    """Tests that change files write their own."""
    return functools.cache(lambda name: write_pair(tmp_path_factory.mktemp(name), name))


def assert_agrees(reference, logits):
    """The reference follows pagoda's draft. The tolerance is that of docs/accuracy.md, for
    which the worst rounding keeps the choices of experts."""
    drafted, choices, choose = logits[-STEP_COUNT:].argmax(1), [], torch.topk

    def record(*arguments, **options):
        choices.append(choose(*arguments, **options))
        return choices[-1]

    def replay(scores, *_, **__):
        indices = choices.pop(0).indices
        return scores.gather(-1, indices), indices

    def expect(cache_kind, topk):
        reference.cache_kind = cache_kind
        with mock.patch("torch.topk", topk):
            rows = reference.draft(TOKENS, STEP_COUNT, lambda step, _: int(drafted[step]))
        return rows[-len(logits) :]

    right, worst = expect(HalfCache, record), expect(WorstRoundingCache, replay)
    assert np.array_equal(logits <= eagle3.NO_CHANCE / 2, right <= eagle3.NO_CHANCE / 2)
    known = np.minimum(right, worst) > eagle3.NO_CHANCE / 2  # and not NaN
    assert known.mean() > 0.4
    tolerance = Distance.between(right[known], worst[known])
    assert tolerance.rms < 0.02 * right[known].std()
    assert Distance.between(logits[known], right[known]).within(tolerance)


@pytest.mark.parametrize("name", HEADS)
def test_head_agrees_and_leaves_the_models_bits_alone(drive, pairs, name):
    folders = pairs(name)
    reference = HEADS[name].reference(*folders)
    for pair in [folders] if name == "eagle3.1" else [folders, write_ggufs(folders, name)]:
        for device in "reference", "cpu":
            result = drive(pair, device)
            assert result.kind == HEADS[name].kind and not result.remarks
            assert result.last_op_on_all_rows == "attention"
            assert_agrees(reference, result.head_logits)
            assert np.array_equal(result.model_logits, drive(pair, device, NO_DRAFTER).model_logits)


@pytest.mark.tier("full")
def test_files_of_llama_cpps_converter_agree(drive, tmp_path):
    folders, files, jobs = {}, {}, {}
    for name in [name for name in HEADS if name not in ("eagle3.1", "deepseek3")]:  # it drops V3's
        (tmp_path / name).mkdir()
        model, drafter = folders[name] = write_pair(tmp_path / name, name)
        files[name] = Pair(model.with_suffix(".gguf"), drafter and drafter.with_suffix(".gguf"))
        jobs[model] = files[name].model
        if name.startswith("eagle3"):
            jobs[drafter] = [files[name].drafter, "--target-model-dir", model]
        elif drafter:
            jobs[drafter] = files[name].drafter
        for file in model.glob("tokenizer*"):  # the converter wants each family's own kind
            file.unlink()
    convert(jobs)
    apart = {name: tmp_path / f"mtp-{name}.gguf" for name in ("qwen3.5", "glm4.7-flash")}
    convert({folders[name].model: file for name, file in apart.items()}, "--mtp")
    for name, pair in files.items():
        reference = HEADS[name].reference(*folders[name])
        assert_agrees(reference, drive(pair).head_logits)
        if name in apart:
            assert_agrees(reference, drive(Pair(pair.model, apart[name])).head_logits)


def edit_tensors(folder, edit):
    tensors = folder_tensors(folder)
    edit(tensors)
    common.save_tensors(folder, tensors)


def take_mtp(tensors, layer_count):
    return {name: tensors.pop(name) for name in [*tensors] if mtp.is_mtp(name, layer_count)}


# ---- MTP layers ----


@pytest.mark.parametrize("name", ["qwen3.5-moe", "glm4.7-flash"])
def test_mtp_layer_may_come_in_a_file_of_its_own(drive, tmp_path, name):
    folder = write_pair(tmp_path, name).model
    together = drive(Pair(folder, None))
    bare = mtp.write_mtp_gguf(tmp_path / "bare.gguf", folder, has_mtp=False)
    alone = mtp.write_mtp_gguf(tmp_path / "mtp-alone.gguf", folder, has_model=False)
    reference = HEADS[name].reference(folder)
    for model in bare, folder:
        assert_agrees(reference, drive(Pair(model, alone)).head_logits)

    tensors = folder_tensors(folder)
    side = take_mtp(tensors, HEADS[name].config.num_hidden_layers)
    common.save_tensors(folder, side, "mtp.safetensors")
    common.save_tensors(folder, tensors)
    apart = drive(Pair(folder, folder / "mtp.safetensors"))
    assert apart.weight_bytes == together.weight_bytes
    assert np.array_equal(apart.head_logits, together.head_logits)


def test_copies_of_the_models_matrices_are_loaded_only_if_they_differ(drive, tmp_path):
    pair = write_pair(tmp_path, "deepseek3")
    names = [f"model.layers.2.{name}.weight" for name in mtp.COPIES]
    copied, reference = drive(pair), HEADS["deepseek3"].reference(*pair)
    own = {name: torch.randn(VOCABULARY_SIZE, 128) / 10 for name in names}
    edit_tensors(pair.model, lambda tensors: tensors.update({k: tensors[k].half() for k in names}))
    assert drive(pair).weight_bytes == copied.weight_bytes
    edit_tensors(pair.model, lambda tensors: [tensors.pop(name) for name in names])
    assert drive(pair).weight_bytes == copied.weight_bytes

    edit_tensors(pair.model, lambda tensors: tensors.update(own))
    result = drive(pair)
    assert result.weight_bytes == copied.weight_bytes + sum(own[name].nbytes for name in names)
    reference.head.embed_tokens = torch.nn.Embedding.from_pretrained(own[names[0]])
    reference.head.shared_head = torch.nn.Linear(128, VOCABULARY_SIZE, bias=False)
    reference.head.shared_head.weight.data = own[names[1]]
    assert_agrees(reference, result.head_logits)


class Fp8:
    """In blocks of 128 by 128, as DeepSeek and Qwen publish it."""

    config = {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [128, 128]}  # noqa: RUF012

    def quantize(self, name, matrix):
        scales = torch.nn.functional.max_pool2d(matrix.abs()[None], 128, ceil_mode=True)[0] / 448
        spread = torch.kron(scales, torch.ones(128, 128))[: len(matrix), : matrix.shape[1]]
        numbers = (matrix / spread).to(torch.float8_e4m3fn)
        return {name: numbers, f"{name}_scale_inv": scales}, numbers.float() * spread


@pytest.mark.parametrize("name", ["qwen3.5", "deepseek3"])
def test_fp8_folder_has_its_mtp_layer(drive, pairs, tmp_path, name):
    """Its matrices become Q8_0, so the head may be off by about as much as the model is."""
    floats = "embed_tokens", "head", "gate.", "eh_proj", "mtp.fc", "in_proj_a", "in_proj_b"
    folders = write_quantized(pairs(name).model, tmp_path, Fp8(), floats)
    quantized, exact = (drive(Pair(folder, None)) for folder in folders)
    assert quantized.kind == "MTP" and quantized.weight_bytes < exact.weight_bytes / 2
    model_error = np.median(abs(quantized.model_logits - exact.model_logits))
    head_error = np.median(abs(quantized.head_logits - exact.head_logits)[:SCORED_COUNT])
    assert head_error < 2 * model_error < 0.2 * exact.head_logits.std()


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda tensors: take_mtp(tensors, 4), "its files have no MTP layer"),
        (lambda tensors: tensors.pop("mtp.norm.weight"), "the tensor mtp.norm.weight is missing"),
        (
            lambda tensors: tensors.update({"mtp.fc.weight": torch.ones(128, 128)}),
            "mtp.fc.weight is 128 by 128, where the model's sizes call for 128 by 256",
        ),
        (
            lambda tensors: tensors.update({"mtp.layers.0.mlp.gain": torch.ones(128)}),
            "mtp.layers.0.mlp.gain is not supported",
        ),
    ],
)
def test_model_loads_without_a_faulty_mtp_layer_unless_that_is_asked_for(
    drive, pairs, tmp_path, edit, cause
):
    pair = Pair(shutil.copytree(pairs("qwen3.5").model, tmp_path / "model"), None)
    edit_tensors(pair.model, edit)
    result = drive(pair)
    assert result.kind == "4-bit copy"
    assert np.array_equal(result.model_logits, drive(pairs("qwen3.5")).model_logits)
    assert not result.remarks if "no MTP" in cause else cause in result.remarks
    assert cause in drive(pair, kinds=ONLY_MTP, refused=True)


# ---- EAGLE-3 ----

# These scale their residual, or end without attention. The others are for the full tier.
TAPPED = "gemma4", "granite", "nemotron-h"


@pytest.mark.parametrize(
    "name",
    [pytest.param(n, marks=[] if n in TAPPED else pytest.mark.tier("full")) for n in FAMILIES],
)
def test_eagle3_taps_any_family(drive, tmp_path, name):
    taps = [0, 1, FAMILIES[name].num_hidden_layers]
    head = eagle3.Eagle3(FAMILIES[name], {eagle3.TAPS_KEY: taps}, has_embedding=True)
    pair = Pair(*head.write(tmp_path, False))
    result = drive(pair)
    assert_agrees(head.reference(*pair), result.head_logits)
    assert np.array_equal(result.model_logits, drive(pair, kinds=NO_DRAFTER).model_logits)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"vocab_size": 300}, "it is for a model with 300 tokens, and this one has 259"),
        ({eagle3.TAPS_KEY: [2, 18, 33]}, "the layers 2, 18 and 33, and the model has 8"),
        ({eagle3.TAPS_KEY: [1, 2]}, f"its {eagle3.TAPS_KEY} is not a list of 3 layers"),
        ({"num_hidden_layers": 2}, "it has 2 layers, and only 1 is supported"),
        ({"logit_scale": 2}, 'setting "logit_scale" is not supported'),
    ],
)
def test_eagle3_settings_that_do_not_fit_are_refused(drive, pairs, tmp_path, changes, cause):
    model, drafter = pairs("eagle3")
    edit_config(drafter := shutil.copytree(drafter, tmp_path / "head"), **changes)
    message = drive(Pair(model, drafter), refused=True)
    assert f"the EAGLE-3 head {drafter}: " in message and cause in message


def test_eagle3_token_that_the_model_lacks_is_refused(drive, pairs, tmp_path):
    model, drafter = pairs("eagle3")
    drafter = shutil.copytree(drafter, tmp_path / "head")
    edit_tensors(drafter, lambda tensors: tensors["d2t"][0].fill_(259))
    assert "drafts the token 259, and the model has 259" in drive(
        Pair(model, drafter), refused=True
    )


def test_float_head_of_a_quantized_model_becomes_q8_0(drive, pairs, tmp_path):
    model, drafter = pairs("eagle3")
    quantized, _ = write_quantized(model, tmp_path, Fp8(), ("embed_tokens", "lm_head"))

    def head_bytes(model):
        return (
            drive(Pair(model, drafter)).weight_bytes
            - drive(Pair(model, None), kinds=NO_DRAFTER).weight_bytes
        )

    assert head_bytes(quantized) < head_bytes(model) / 2


# ---- Any kind ----


@pytest.mark.parametrize(
    ("model", "head", "cause"),
    [
        ("assistant", "eagle3", "it is for a model of width 128, and this one's is 80"),
        ("eagle3", "assistant", "it is for a gemma4 model, and this is a llama model"),
    ],
)
def test_head_of_another_model_is_refused(drive, pairs, model, head, cause):
    pair = Pair(pairs(model).model, pairs(head).drafter)
    assert cause in drive(pair, refused=True)


def test_mtp_file_of_another_model_is_refused(drive, pairs, tmp_path):
    alone = mtp.write_mtp_gguf(tmp_path / "mtp.gguf", pairs("qwen3.5").model, has_model=False)
    for name, cause in {
        "glm4.5": "it is for a qwen35 model, and this is a glm4moe model",
        "qwen3-next": "it is for a model of 4 layers, and this one has 2",
    }.items():
        assert cause in drive(Pair(pairs(name).model, alone), refused=True)
    assert "it is a draft head (MTP), and not a model" in drive(Pair(alone, None), refused=True)


@pytest.mark.parametrize("name", ["assistant", "eagle3", "eagle3-speculators"])
def test_head_is_refused_as_a_model(drive, pairs, name):
    for pair in pairs(name), write_ggufs(pairs(name), name):
        message = drive(Pair(pair.drafter, None), refused=True)
        assert f"it is a draft head ({HEADS[name].kind}), and not a model" in message


@pytest.mark.parametrize("path", PUBLISHED, ids=lambda path: path.stem)
def test_published_settings_are_read(drive, pairs, tmp_path, path):
    """The width is compared only after all settings have been read."""
    (tmp_path / "config.json").write_text(json.dumps(json.loads(path.read_text())["config"]))
    tensors = {"fc.weight": torch.ones(1, 3 * 7), "post_projection.weight": torch.ones(7, 1)}
    common.save_tensors(tmp_path, tensors)
    message = drive(Pair(pairs("assistant").model, tmp_path), refused=True)
    assert "it is for a model of width 7, and this one's is 80" in message


def test_kind_that_is_asked_for_must_be_there(drive, pairs):
    assert drive(pairs("assistant"), kinds=ONLY_MTP).kind == "assistant"
    message = drive(pairs("eagle3"), kinds=ONLY_MTP, refused=True)
    assert 'is of the kind "EAGLE-3", not "MTP"' in message
    message = drive(pairs("glm4.5"), kinds=ONLY_EAGLE3, refused=True)
    assert 'a drafter of the kind "EAGLE-3" has to be given to -md' in message
