"""The Vulkan module on Mesa's lavapipe, with the validation layers on."""

import re
import subprocess
from pathlib import Path

import numpy
import pytest
from support.accuracy import Oracle, Pagoda, compare
from support.families import FAMILIES
from support.gpus import CODED_CASES, COMPLAINT, Validated, ask, assert_passed, run_kernel_tests
from support.random_models import write_folder
from support.server import code_of, environment, failure_of, run_pagoda
from support.tiny_models import WIDTH, llama_tensors, write_llama

ROOT = Path(__file__).resolve().parents[2]
# Each of these compiles many shaders, so only the newer lavapipe runs them. The self-check has the
# same shaders on the system's. The default tier leaves out the first list.
RARE_CASES = ["attention_caps*", "attention_adds*", "rotation_scales*", "recurrence_scans*"]
RARE_CASES += ["draft_attends*", "draft_pass_gives*"]
NEWER_ONLY = "|".join([*RARE_CASES, "attention_reads_a_latent*", "*_both_ways"])


@pytest.fixture(scope="session")
def newer(lavapipe, sanitized):
    """The variables for conda-forge's lavapipe."""
    if sanitized:
        pytest.skip("only the plain build is tested on conda-forge's lavapipe")
    sdk = ROOT / "build" / "vulkan-sdk"
    if not sdk.exists():
        pytest.skip("conda-forge's lavapipe needs micromamba")
    left_out = ("VK_LAYER_ENABLES", "PAGODA_GPU_WITHOUT", "PAGODA_TEST_FEW_FORMATS")
    return {name: value for name, value in lavapipe.items() if name not in left_out} | {
        "VK_ICD_FILENAMES": str(next(sdk.glob("share/vulkan/icd.d/lvp_icd*.json"))),
        "VK_LAYER_PATH": str(sdk / "share" / "vulkan" / "explicit_layer.d"),
        "VK_LAYER_VALIDATE_SYNC": "1",
        "LD_LIBRARY_PATH": str(layer_folder(sdk, Path(lavapipe["XDG_CACHE_HOME"]))),
    }


def layer_folder(sdk, folder):
    """A library path with only the layer, so that pagoda keeps the system's other libraries."""
    name = "libVkLayer_khronos_validation.so"
    (folder / name).symlink_to(sdk / "lib" / name)
    return folder


def check_passes(build, program, *patterns, **variables):
    result = run_kernel_tests(
        build / "tests" / "kernel" / program, "vulkan", *patterns, **variables
    )
    assert_passed(result)
    assert not COMPLAINT.search(result.stdout), result.stdout


def description(folder, **variables):
    rows = run_pagoda(folder, "devices", **variables).stdout.splitlines()
    return next(row for row in rows if row.startswith("vulkan"))


@pytest.mark.parametrize("layers", ["lavapipe", "newer"])
def test_validation_layers_are_at_work(build, request, layers):
    variables = request.getfixturevalue(layers) | {"VK_LOADER_DEBUG": "layer"}
    log = run_pagoda(build, "devices", **variables).stderr
    assert re.search("Insert instance layer .?VK_LAYER_KHRONOS_validation", log), log


@pytest.mark.parametrize(
    "pattern, left_out",
    [
        (
            "*",
            f"@(attention_matches*|codes_match*|codes_are*|*_tile_edge|matmul_feeds*|{NEWER_ONLY})",
        ),
        pytest.param("*_tile_edge", "", marks=pytest.mark.tier("full")),
        pytest.param("matmul_feeds*", "", marks=pytest.mark.tier("full")),
    ],
)
def test_ops_on_the_system_s_lavapipe(build, lavapipe, pattern, left_out):
    check_passes(build, "test_ops", pattern, left_out, **lavapipe)


def test_batches_under_way_through_staging(build, lavapipe):
    without = {"PAGODA_GPU_WITHOUT": "mapping,large"}
    check_passes(build, "test_ops", "a_batch*", **lavapipe | without)


@pytest.mark.parametrize(
    "pattern, left_out",
    [
        ("*", f"@(matmul_of_experts_is_right*|codes_match_at_other*|{'|'.join(RARE_CASES)})"),
        *(pytest.param(pattern, "", marks=pytest.mark.tier("full")) for pattern in RARE_CASES),
        pytest.param("matmul_of_experts_is_right*", "", marks=pytest.mark.tier("full")),
        pytest.param("codes_match_at_other*", "", marks=pytest.mark.tier("full")),
    ],
)
def test_ops_with_cooperative_matrices(build, newer, pattern, left_out):
    assert description(build, **newer).endswith("of 8, dot products, cooperative matrices")
    check_passes(build, "test_ops", pattern, left_out, **newer)


# Compiling takes lavapipe a second for each format and number of rows. The shader with dot products
# has nothing of subgroups, so here only one test of it runs.
@pytest.mark.parametrize(
    "width, without",
    [
        (128, ""),
        pytest.param(512, "", marks=pytest.mark.tier("full")),
        pytest.param(256, "subgroups,dot,mapping,large", marks=pytest.mark.tier("full")),
    ],
)
def test_ops_at_other_subgroup_sizes(build, lavapipe, width, without):
    variables = {"LP_NATIVE_VECTOR_WIDTH": str(width), "PAGODA_GPU_WITHOUT": without}
    assert f"subgroups of {width // 32}," in description(build, **lavapipe | variables)
    # Attention has nothing of subgroups either, but it does have dot products.
    codes = "codes_match*|codes_are*" if "dot" in without else "codes*"
    others = "matmul_*|attention_matches*|cross*|recurrence*|multiplication*|routes*"
    left_out = f"@({others}|{codes}|{NEWER_ONLY})"
    check_passes(build, "test_ops", "*", left_out, **lavapipe | variables)


@pytest.mark.parametrize(
    "pattern", ["*_in_a_batch", pytest.param("*", marks=pytest.mark.tier("full"))]
)
def test_exactness(build, newer, pattern):
    check_passes(build, "test_exact", pattern, **newer, PAGODA_GPU_WITHOUT="mapping,large")


def test_exactness_without_matrices_of_halves(build, newer):
    without = "float-matrices,attention-matrices"
    check_passes(build, "test_exact", "*_in_a_batch", **newer, PAGODA_GPU_WITHOUT=without)


@pytest.mark.parametrize("layers, pattern", CODED_CASES)
def test_codes_are_exact(build, newer, layers, pattern):
    check_passes(build, "test_exact", pattern, **newer, PAGODA_TEST_KV_LAYERS=layers)


@pytest.mark.tier("full")
def test_proof_keeps_every_kind_of_matrices(build, newer):
    command = [build / "pagoda", "devices", "--check", "--device", "vulkan"]
    variables = environment(proves=True, **newer, PAGODA_GPU_WITHOUT="dot")
    result = subprocess.run(command, env=variables, capture_output=True, text=True)
    report = result.stdout + result.stderr
    assert result.returncode == 0 and not COMPLAINT.search(report), report
    for word in ("matrices", "float-matrices", "attention-matrices"):
        assert re.search(rf"^  {word} +passed", report, re.MULTILINE), report


def logits_of(build, model, device, tokens, path, *flags, **variables):
    command = [
        build / "tests" / "tools" / "logits",
        "-d",
        device,
        "-o",
        path,
        *flags,
        model,
        *tokens,
    ]
    result = subprocess.run(
        list(map(str, command)), env=environment(**variables), capture_output=True, text=True
    )
    assert result.returncode == 0 and not COMPLAINT.search(result.stdout), result
    return numpy.fromfile(path, numpy.float32).reshape(len(tokens) - 1, -1)


def test_tensor_larger_than_a_bound_buffer_may_be(build, lavapipe, tmp_path):
    row_count = (129 << 20) // (4 * WIDTH)
    tensors = llama_tensors()
    tensors["token_embd.weight"] = numpy.random.default_rng(0).standard_normal(
        (row_count, WIDTH), numpy.float32
    )
    tensors.pop("output.weight", None)
    model, tokens = write_llama(tmp_path / "m.gguf", tensors), [row_count - 1, 5, 0]
    ours, theirs = (
        logits_of(build, model, device, tokens, tmp_path / device, **lavapipe)
        for device in ("vulkan", "cpu")
    )
    assert ours.shape == (2, row_count)
    # A key that rounds to the other half moves an output by about 2^-11 of its size.
    assert numpy.abs(ours - theirs).max() < 2**-11 * numpy.abs(theirs).max()


@pytest.mark.parametrize(
    "name",
    [
        "gemma3",
        "granite",
        pytest.param("deepseek3", marks=pytest.mark.tier("full")),
        pytest.param("nemotron-latent-moe", marks=pytest.mark.tier("full")),
    ],
)
def test_family_agrees(build, lavapipe, monkeypatch, tmp_path, name):
    """Gemma 3 has windows and all kinds of norm, and Granite a factor on the logits. DeepSeek has
    head matmuls and groups of experts, and Nemotron a scan and experts without a gate."""
    for variable, value in lavapipe.items():
        monkeypatch.setenv(variable, value)
    folder = write_folder(tmp_path, FAMILIES[name])
    distance, tolerance = compare(
        Pagoda(build, folder, "vulkan"), Oracle(folder), list(range(120)), 1
    )
    assert distance.within(tolerance)


@pytest.mark.tier("full")
def test_default_model_chats_as_on_the_cpu(build, newer, default_model, tmp_path):
    flags = "-m", default_model, "--quantize", "q8_0", "-c", 256
    question = [{"role": "user", "content": "What is the capital of France?"}]
    with Validated(build, *flags, "--device", "vulkan", **newer) as server:
        reply = server.json(
            "/v1/chat/completions", {"messages": question, "temperature": 0, "max_tokens": 7}
        )
        tokens = server.json("/tokenize", {"content": "The capital of France is Paris."})["tokens"]
    assert "Paris" in reply["choices"][0]["message"]["content"]

    def logits(device, form, without=""):
        variables, path = newer | {"PAGODA_GPU_WITHOUT": without}, tmp_path / "logits"
        return logits_of(build, default_model, device, tokens, path, "-q", form, **variables)

    # Rounding inputs to int8 turns last bits into whole steps, so two devices differ by as much as
    # each does from the weights in floats, on which they agree closely.
    exact, rounded = logits("cpu", "f32"), logits("cpu", "q8_0")
    distance = numpy.linalg.norm
    assert distance(logits("vulkan", "q8_0") - rounded) < 2 * distance(rounded - exact)
    # The plain shaders round only keys and values, as the CPU does: within a half's rounding.
    assert distance(logits("vulkan", "bf16", "matrices") - exact) < 2**-11 * distance(exact)
    # Cooperative matrices take halves, so each of the 32 layers also rounds four inputs of matmuls,
    # its queries and its shares. Each errs by about 2^-12, and they add up like a random walk.
    assert distance(logits("vulkan", "bf16") - exact) < (32 * 6) ** 0.5 * 2**-12 * distance(exact)


@pytest.fixture
def discrete(build, newer, tmp_path):
    """The variables for a lavapipe that seems a discrete card, with its troubles in `tmp_path`."""
    preload = build / "tests" / "preload" / "vulkan_trouble.so"
    return newer | {"LD_PRELOAD": str(preload), "VULKAN_TROUBLE": str(tmp_path)}


@pytest.mark.parametrize(
    "trouble", ["flushing", pytest.param("none", marks=pytest.mark.tier("full"))]
)
def test_subnormal_scales_survive_with_and_without_denorm_preserve(
    build, discrete, tmp_path, trouble
):
    """Their weights are at most 1 / 256, so the scales of Q8_0 and Q6_K are below 2^-14."""
    (tmp_path / trouble).touch()
    check_passes(build, "test_ops", "matmuls_share*", **discrete)
    assert (tmp_path / "preserving").exists() == (trouble == "none")


def matrices_used(folder):
    """The shape and the subgroup size of each pipeline that had cooperative matrices."""
    path = folder / "matrices"
    return set(path.read_text().splitlines() if path.exists() else [])


@pytest.mark.parametrize(
    "shape, tests",
    [
        ("16 16 16", "attention_sees*|matmuls_share*"),
        pytest.param("16 16 16", "matmul_feeds*", marks=pytest.mark.tier("full")),
        pytest.param("16 8 16", "attention_sees*|matmul_feeds*", marks=pytest.mark.tier("full")),
        pytest.param("8 16 16", "attention_sees*|matmul_feeds*", marks=pytest.mark.tier("full")),
        pytest.param("16 16 32", "matmul_feeds*", marks=pytest.mark.tier("full")),  # only bytes
    ],
)
def test_shapes_of_real_cards(build, discrete, tmp_path, shape, tests):
    (tmp_path / "shape").write_text(shape)
    # The layers know that lavapipe does not list these.
    variables = discrete | {"VK_INSTANCE_LAYERS": ""}
    check_passes(build, "test_ops", "*", f"!({tests})", **variables)
    assert matrices_used(tmp_path) == {f"{shape} by 8"} and (tmp_path / "preserving").exists()


@pytest.mark.parametrize(
    "feature, tests",
    [
        ("float-matrices", "matmuls_share*"),
        ("attention-matrices", "attention_matches_with*|attention_is_the_same*|codes_spoil*"),
        pytest.param(
            "attention-matrices", "attention*|codes_match*", marks=pytest.mark.tier("full")
        ),
    ],
)
def test_plain_shader_takes_over(build, discrete, tmp_path, feature, tests):
    check_passes(build, "test_ops", "*", f"!({tests})", **discrete, PAGODA_GPU_WITHOUT=feature)
    assert not matrices_used(tmp_path)


def test_one_word_turns_off_every_kind_of_matrices(build, newer):
    assert description(build, **newer, PAGODA_GPU_WITHOUT="matrices").endswith("dot products")


def test_auto_takes_cuda_then_a_real_card_and_never_software(build, request, newer, discrete, tiny):
    with Validated(build, "-m", tiny, **newer) as server:
        assert "vulkan has only a software driver" in server.log and "on cpu:" in server.log
    with Validated(build, "-m", tiny, **discrete) as server:
        assert "on vulkan:0\n" in server.log
    emulator = request.getfixturevalue("emulator")
    emulator = emulator | {
        "LD_LIBRARY_PATH": f"{emulator['LD_LIBRARY_PATH']}:{newer['LD_LIBRARY_PATH']}"
    }
    with Validated(build, "-m", tiny, **discrete | emulator) as server:
        assert "on cuda:0\n" in server.log


def test_integrated_card_sleeps_and_wakes(build, newer, tiny):
    with Validated(build, "-m", tiny, "-c", 256, "--device", "vulkan", **newer) as server:
        answer = ask(server, "Tell me about pagodas.")[0]
        assert server.request("POST", "/sleep?level=1").status == 200
        assert ask(server, "Tell me about pagodas.") == (answer, 32)


def test_sleep_a_full_card_and_a_lost_device(build, discrete, tiny, tmp_path):
    question, body = "Tell me about pagodas. " * 3, {"prompt": "Hi", "max_tokens": 2}
    with Validated(build, "-m", tiny, "-c", 256, "--device", "vulkan:0", **discrete) as server:
        answer = ask(server, question)[0]
        instance_count = (tmp_path / "instances").stat().st_size
        for level in (1, 2):
            assert server.request("POST", f"/sleep?level={level}").status == 200
            (tmp_path / "full").touch()
            assert (
                "vulkan:0 is out of memory"
                in server.json("/v1/completions", body, 500)["error"]["message"]
            )
            (tmp_path / "full").unlink()
            assert ask(server, question) == (answer, 80)

        (tmp_path / "lost").touch()
        assert (
            "the device was lost" in server.json("/v1/completions", body, 500)["error"]["message"]
        )
        assert code_of(server.request("GET", "/health")) == (503, "device_fault")
        (tmp_path / "lost").unlink()
        assert ask(server, question)[0] == answer
        assert server.json("/health") == {"status": "ok"}
        assert (tmp_path / "instances").stat().st_size == instance_count


@pytest.mark.tier("full")
def test_long_step_is_cut_into_submissions(build, discrete, tiny, tmp_path):
    results = []
    for without in ("", "large"):  # which makes this step a long one
        with Validated(build, "-m", tiny, **discrete, PAGODA_GPU_WITHOUT=without) as server:
            (tmp_path / "submissions").unlink()
            answer = ask(server, "pagoda " * 60, max_tokens=1)[0]
            submission_count = (tmp_path / "submissions").stat().st_size
            results.append((answer, submission_count / server.metrics()["pagoda_steps_total"]))
    (whole, few), (cut, many) = results
    assert cut == whole and few <= 2 and many > 30  # for each step


def test_missing_driver_or_feature_is_named(build, lavapipe, discrete, tiny, tmp_path):
    (tmp_path / "old").touch()
    for variables, cause in [
        ({}, "no Vulkan driver is installed"),
        (discrete, "lacks shaderInt64"),
    ]:
        assert cause in failure_of(build, "-m", tiny, "--device", "vulkan", **variables)
        assert cause in description(build, **variables)


@pytest.mark.tier("full")
def test_pipeline_cache_is_kept_and_a_damaged_one_is_replaced(build, newer, tiny):
    def serve():
        with Validated(build, "-m", tiny, "--device", "vulkan", **newer) as server:
            return ask(server, "Hi")

    answer = serve()
    (path,) = Path(newer["XDG_CACHE_HOME"]).glob("pagoda/vulkan-*.bin")
    whole = path.read_bytes()
    path.write_bytes(whole[:20] + bytes(100))
    assert serve() == answer and path.read_bytes() == whole
