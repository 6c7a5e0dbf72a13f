"""Models that are cut across devices, which a cap on the cards' memory forces."""

import random
import re
import socket
from functools import cached_property
from pathlib import Path

import pytest
from support.accuracy import Distance, Oracle, Pagoda, compare
from support.families.usual import qwen3_moe
from support.fleet import COMPLETIONS, Fleet
from support.gguf_forms import write_gguf
from support.gpus import Validated, assert_passed, run_kernel_tests
from support.mock_hub import MockHub
from support.placed_models import CONFIGS, SMALL
from support.random_models import write_folder
from support.server import Server, code_of, failure_of, run_pagoda, wait_until
from support.tiny_models import add_byte_tokenizer

# They fill a pool of four pages, and the answers need two more.
PROMPTS = [random.Random(size).choices(range(256), k=size) for size in (31, 15, 14)]
CONTEXT, BATCH = 64, 64
TOKEN_BYTES = 2 * 2 * 32  # of one layer's keys and values
FLAGS = "-c", CONTEXT, "-np", 3, "-t", 1


class Model:
    def __init__(self, folder, config):
        self.folder = write_folder(folder / "folder", config)
        self.file = write_gguf(folder / "m.gguf", self.folder, add_byte_tokenizer)

    @cached_property
    def oracle(self):
        return Oracle(self.folder)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return {name: Model(tmp_path_factory.mktemp(name), each) for name, each in CONFIGS.items()}


def plan_of(server):
    return server.json("/props")["plan"]


def bytes_of(share):
    return share["weight_bytes"] + share["batch_bytes"] + share["pool_bytes"]


def outline_of(plan):
    """Each share as "cpu" or its card's number, with its counts of layers and of experts."""
    return ", ".join(
        "{} {layers} {expert_layers}".format(
            re.sub("(?<=cpu):.*|cuda:|vulkan:", "", share["device"]), **share
        )
        for share in plan["shares"]
    )


def ask(server, prompts=PROMPTS, **fields):
    """Each answer with its log probabilities, and how many of the prompts' tokens were cached."""
    body = {"prompt": prompts, "max_tokens": 4, "ignore_eos": True, "temperature": 0, "logprobs": 3}
    reply = server.json(COMPLETIONS, body | fields)
    cached_count = reply["usage"]["prompt_tokens_details"]["cached_tokens"]
    return [choice["logprobs"] for choice in reply["choices"]], cached_count


# Name: the model, the count of cards, the flags that ask for it, and its outline.
PLACEMENTS = {
    "dense-one-card": ("dense", 1, "", "0 3 0"),
    "dense-two-cards": ("dense", 2, "-ts 2,1", "0 2 0, 1 1 0"),
    "dense-host-layers": ("dense", 1, "-ngl 1", "cpu 2 0, 0 1 0"),
    "experts-one-card": ("experts", 1, "", "0 2 2"),
    "experts-two-cards": ("experts", 2, "-ts 1,1", "0 1 1, 1 1 1"),
    "experts-on-the-host": ("experts", 1, "-cmoe", "cpu 0 2, 0 2 0"),
    "experts-host-layers": ("experts", 1, "-cmoe -ngl 1", "cpu 1 2, 0 1 0"),
    "dense-two-stages": ("dense", 0, "", "cpu 2 0, cpu 1 0"),
    "experts-two-stages": ("experts", 0, "", "cpu 1 1, cpu 1 1"),
}
# lavapipe takes seconds for each, so it gets the others only in the full tier.
ON_VULKAN = "dense-host-layers", "experts-two-cards", "experts-on-the-host"
CASES = [
    (kind, name)
    if kind != "vulkan" or name in ON_VULKAN
    else pytest.param(kind, name, marks=pytest.mark.tier("full"))
    for name, (_, card_count, _, _) in PLACEMENTS.items()
    for kind in (("cuda", "vulkan") if card_count else ("cpu",))
]


def check_exactness(server):
    """Of the model "wide", whose pages leave for the disk. Returns its answers."""
    alone = [ask(server, prompt, model="wide")[0][0] for prompt in PROMPTS]
    assert ask(server, PROMPTS[0], model="narrow", cache_salt="narrow") == (alone[:1], 0)
    server.json("/sleep?model=wide&level=1", {})
    for attempt in range(20):  # requests that wait for a wake all but always start together
        assert ask(server, model="wide", cache_salt=f"together {attempt}") == (alone, 0)
        server.json("/sleep?model=wide&level=2", {})
        if server.metrics()["pagoda_preemptions_total"]:
            break
    assert server.metrics()["pagoda_preemptions_total"]
    hit_count = server.json("/status")["tiers"]["disk"]["hit_pages"]
    for _ in ("from the disk", "from the pool"):
        assert ask(server, PROMPTS[0], model="wide") == (alone[:1], 16)
        assert server.json("/status")["tiers"]["disk"]["hit_pages"] == hit_count + 1
    return alone


@pytest.mark.parametrize("kind, name", CASES)
def test_placement_is_exact_and_accurate(build, models, cards, monkeypatch, tmp_path, kind, name):
    model_name, card_count, wish, outline = PLACEMENTS[name]
    model, variables = models[model_name], cards(kind, card_count)
    device = kind if card_count else "cpu,cpu"
    pool_bytes = CONTEXT * CONFIGS[model_name].num_hidden_layers * TOKEN_BYTES
    flags = *FLAGS, "--kv-memory", pool_bytes
    (tmp_path / "models.ini").write_text(
        f"[wide]\nmodel = {model.file}\nb = {BATCH}\ndevice = {device}\n"
        f"[narrow]\nmodel = {model.file}\nb = 8\ndevice = {device}\n"
        f"[whole]\nmodel = {model.file}\nb = {BATCH}\ndevice = {kind}{':0' * bool(card_count)}\n"
    )
    listed = "--config", tmp_path / "models.ini", "--kv-dir", tmp_path / "kv", "--kv-host-memory", 0
    with Validated(build, *flags, *listed, *wish.split(), **variables) as server:
        alone = check_exactness(server)
        plan = server.json("/props?model=wide")["plan"]
        assert outline_of(plan) == outline
        if "two" in name:  # the bits of one device, and none of the others' pages
            assert ask(server, PROMPTS[0], model="whole") == (alone[:1], 0)
        logged = server.log.replace("pagoda: ", "")

    # With just the memory that it took, the fit finds that placement by itself.
    caps = ",".join(str(bytes_of(share)) for share in plan["shares"][-card_count:])
    capped = "-m", model.file, "--device", device, "-b", BATCH, "--gpu-memory", caps
    found = run_pagoda(build, "--dry-run", *flags, *capped, **variables).stdout.splitlines()
    assert len(found) > 4 and all(line.split("  of ")[0] in logged for line in found[1:])

    for variable, value in variables.items():
        monkeypatch.setenv(variable, value)
    pagoda = Pagoda(build, model.folder, device, context_size=CONTEXT)
    pagoda.command += ["-b", BATCH, "-g", caps]
    distance, tolerance = compare(pagoda, model.oracle, PROMPTS[0], 1)
    assert pagoda.remarks == f"on {plan['device']}\n"
    assert distance.within(tolerance)


def test_quantized_experts_on_the_host_round_what_they_receive(build, models, cards, monkeypatch):
    model, variables = models["hybrid"], cards("cuda", 1)
    flags = "-m", model.file, "--quantize", "q8_0", "-c", CONTEXT, "-np", 1, "-b", BATCH, "-cmoe"
    with Server(build, *flags, **variables) as server:
        plan = plan_of(server)
    for variable, value in variables.items():
        monkeypatch.setenv(variable, value)
    split = Pagoda(build, model.file, "cuda", "q8_0", context_size=CONTEXT)
    split.command += ["-b", BATCH, "-g", bytes_of(plan["shares"][1])]
    others = Pagoda(build, model.file, quantize="q8_0"), Pagoda(build, model.file)
    ours, rounded, exact = (each.logits(PROMPTS[1], 1)[1] for each in (split, *others))
    assert split.remarks == f"on {plan['device']}\n"
    # Rounding inputs to int8 turns last bits into whole steps, as large as those from the floats.
    assert Distance.between(ours, rounded).rms < 2 * Distance.between(rounded, exact).rms


def test_recurrent_model_with_experts_is_exact_in_three_stages(build):
    variables = {"PAGODA_TEST_SHARES": "cpu,cpu,cpu", "PAGODA_TEST_HYBRID": "1"}
    result = run_kernel_tests(
        build / "tests/kernel/test_exact", "cpu", "logits_*", "*thread_count", **variables
    )
    assert_passed(result)


def test_every_way_from_card_to_card_gives_the_same_bits(build, models, cards):
    flags = "-m", models["dense"].file, *FLAGS, "-b", BATCH
    listed = "--device", "CUDA0,CUDA1,cuda:2", "-ts", "1/1/1/1"
    with Server(build, *flags, **cards("cuda", 1)) as server:
        whole = ask(server, PROMPTS[0])
    for peers, without, is_noticed in [(0, "", False), (2, "", True), (2, "peer", False)]:
        variables = {"EMULATOR_PEERS": str(peers), "PAGODA_GPU_WITHOUT": without}
        with Server(build, *flags, *listed, **cards("cuda", 3) | variables) as server:
            assert outline_of(plan_of(server)) == "0 1 0, 1 1 0, 2 1 0"
            assert ask(server, PROMPTS[0]) == whole
            assert ("did not arrive" in server.log) == is_noticed


def test_other_cut_on_the_same_devices_finds_no_pages(build, models, tmp_path):
    flags = "-m", models["dense"].file, "--device", "cpu,cpu", "--kv-dir", tmp_path / "kv"
    for split, cached_count in [("1,2", 0), ("2,1", 0), ("1,2", 16)]:
        with Server(build, *flags, "-ts", split) as server:
            assert ask(server, PROMPTS[0])[1] == cached_count


@pytest.mark.parametrize(
    "name, wish, outline",
    [
        # Layers 3 to 5 read what layers 1 and 2 store.
        ("gemma4", "-ts 1,1", "0 1 0, 1 5 0"),
        ("gemma4", "-ngl 4", "cpu 6 0, 0 0 0"),
        ("hybrid", "-ts 1,2 -ngl 3 -ncmoe 3", "cpu 1 3, 0 1 0, 1 2 1"),
    ],
)
def test_shared_layers_stay_together_and_states_go_with_theirs(
    build, models, cards, name, wish, outline
):
    flags = "-m", models[name].file, *FLAGS, "-b", BATCH
    with Server(build, *flags, "--device", "cpu") as server:
        (right,), _ = ask(server, PROMPTS[0][:18])
    with Server(build, *flags, *wish.split(), **cards("cuda", 2)) as server:
        assert outline_of(plan_of(server)) == outline
        (ours,), _ = ask(server, PROMPTS[0][:18])
        server.json("/sleep", {})
        assert ask(server, PROMPTS[0][:18]) == ([ours], 16)
    # Attention rounds queries and weights to halves on a GPU.
    assert ours["token_logprobs"] == pytest.approx(right["token_logprobs"], abs=0.01)


def test_flags_for_cards_do_no_harm_without_one(build, tiny):
    wish = "-ngl 99 -ts 3,1,1 -cmoe -ncmoe 2 --gpu-memory 1K -ot exps=CPU --fit"
    for more in ("", " off", " --device none"):
        result = run_pagoda(build, "--dry-run", "-m", tiny, *(wish + more).split())
        assert result.returncode == 0 and re.search(r", on cpu:\w+\n", result.stdout), result


# ---- Memory and faults ----


def card_bytes(folder, card):
    return int((folder / f"card{card}").read_text().split()[1])


def test_measured_memory_is_within_a_twentieth_of_the_plan(build, cards, sanitized, tmp_path):
    config = qwen3_moe(
        **SMALL | {"hidden_size": 256},
        num_experts=32,
        num_experts_per_tok=1,
        moe_intermediate_size=256,
        num_hidden_layers=4,
    )
    flags = "-m", Model(tmp_path, config).file, *FLAGS, "-b", 16, "--kv-memory", "16M", "-ts", "3,1"

    def measure(*wish):
        """The plan's shares, and the resident bytes that are not the emulated cards'."""
        with Server(build, *flags, *wish, **cards("cuda", 2)) as server:
            server.json(COMPLETIONS, {"prompt": [1], "max_tokens": 1})
            shares = plan_of(server)["shares"]
            used = [card_bytes(tmp_path, card) for card in (0, 1)]
            assert used == pytest.approx(list(map(bytes_of, shares[-2:])), rel=0.05)
            status = Path(f"/proc/{server.process.pid}/status").read_text()
            return shares, 1024 * int(re.search(r"RssAnon:\s*(\d+)", status)[1]) - sum(used)

    shares, resident_bytes = measure("-ncmoe", 2)
    if not sanitized:
        _, other_bytes = measure()  # the process, and the cards' buffers for copies
        assert resident_bytes - other_bytes == pytest.approx(bytes_of(shares[0]), rel=0.05)


@pytest.mark.memory
@pytest.mark.parametrize("card", [0, 1])
def test_fault_or_lack_of_memory_in_one_stage(build, models, cards, tmp_path, card):
    flags = "-m", models["dense"].file, *FLAGS, "-b", BATCH, "-ngl", 2, "-ts", "1,1"

    def refusal(trouble):
        (tmp_path / f"{trouble}{card}").touch()
        error = server.json(COMPLETIONS, {"prompt": PROMPTS[0][::-1]}, 500)["error"]
        (tmp_path / f"{trouble}{card}").unlink()
        wait_until(lambda: card_bytes(tmp_path, 0) + card_bytes(tmp_path, 1), 0)
        wait_until(lambda: "level" in server.json("/status")["slots"][0])
        return error["message"], server.json("/status")["slots"][0]["level"]

    with Server(build, *flags, **cards("cuda", 2)) as server:
        answer, _ = ask(server, PROMPTS[0])
        for level in (1, 2):
            server.json(f"/sleep?level={level}", {})
            message, level_after = refusal("full")
            assert f"cuda:{card}" in message and "memory" in message and level_after == level
            assert ask(server, PROMPTS[0]) == (answer, 16)
        message, level_after = refusal("fault")
        assert f"cuda:{card}" in message and level_after == 2
        assert code_of(server.request("GET", "/health")) == (503, "device_fault")
        assert ask(server, PROMPTS[0])[0] == answer
        assert server.json("/health") == {"status": "ok"}


def test_split_model_takes_turns_with_those_on_its_cards(build, models, cards, tmp_path):
    sections = {"a": "cuda:0", "b": "cuda:1", "c": "cuda:2", "split": "cuda:0,cuda:1"}
    (tmp_path / "models.ini").write_text(
        "".join(
            f"[{name}]\nmodel = {models['dense'].file}\ndevice = {device}\n"
            for name, device in sections.items()
        )
        + "tensor-split = 2,1\n"  # so that both cards have layers
    )
    flags = "--config", tmp_path / "models.ini", "-c", CONTEXT, "-b", 16, "--gpu-memory", "2500K"
    with Fleet(build, *flags, **cards("cuda", 3)) as server:
        stories = set()
        for name, awake in [
            ("a", "a"),
            ("c", "ac"),
            ("split", "csplit"),
            ("b", "bc"),
            ("a", "abc"),
        ]:
            stories.add(server.ask(name, prompt=[1, 2], max_tokens=2))
            assert server.awake() == awake
        assert len(stories) == 1


# ---- Dry runs ----


def test_dry_run_prints_the_plans_of_the_real_start(build, models, cards, tmp_path):
    settings = tmp_path / "models.ini"
    settings.write_text(
        f"[later]\nmodel = {models['dense'].file}\nts = 1,1\n"
        f"[first]\nmodel = {models['experts'].file}\ncpu-moe = true\npinned = true\n"
    )
    flags = "--config", settings, *FLAGS, "--models-memory", "64M", "--kv-dir", tmp_path / "kv"
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = "--port", taken.getsockname()[1]
        result = run_pagoda(build, "serve", "--dry-run", *flags, *port, **cards("cuda", 2))
    assert (result.returncode, result.stderr) == (0, "") and not (tmp_path / "kv").exists()
    assert re.search(r"cpu:\w+ +none +0-1 .*\n +cuda:0 +0-1 +none .* of 64.0 ", result.stdout)
    with Server(build, *flags, **cards("cuda", 2)) as server:
        server.json("/models/load", {"model": "later"})
        logged = re.findall(r"(?m)^pagoda: ((?:the plan|  ).*\n)", server.log)
        assert (
            server.json("/status")["slots"][0]["plan"] == server.json("/props?model=later")["plan"]
        )
    assert result.stdout == "".join(logged)


@pytest.mark.memory
def test_dry_run_names_each_model_that_would_not_load(build, tiny, tmp_path):
    assert "does not fit: it needs" in failure_of(
        build, "--dry-run", "-m", tiny, "--models-memory", "1M"
    )
    settings = tmp_path / "models.ini"
    settings.write_text(
        f"[far]\nhf = owner/repo\n[kept]\nmodel = {tiny}\npinned = true\n"
        f"[crowded]\nmodel = {tiny}\nctx-size = 64\n"
    )
    flags = "--dry-run", "--config", settings, "--models-max", 1
    with MockHub({"m.gguf": tiny.read_bytes()}) as hub:
        variables = {"HF_ENDPOINT": hub.url, "HF_HUB_CACHE": str(tmp_path / "hub")}
        result = run_pagoda(build, *flags, **variables)
        assert result.returncode == 1 and "the plan for kept" in result.stdout
        assert "cannot load far: owner/repo is not downloaded" in result.stderr
        assert "cannot load crowded: pinned models leave no room" in result.stderr
        assert result.stderr.endswith("2 of 3 models would not load\n")
        assert not (tmp_path / "hub").exists()
        assert run_pagoda(build, "pull", "owner/repo", **variables).returncode == 0
        assert run_pagoda(build, "--dry-run", "-hf", "owner/repo", **variables).returncode == 0
