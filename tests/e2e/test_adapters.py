"""A model's adapters, served beside it."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.accuracy import Oracle
from support.adapters import write_adapter
from support.fleet import COMPLETIONS, ENDLESS
from support.gpus import Validated
from support.server import Server, code_of
from support.tiny_models import write_llama_folder

RANKS = {"a": 8, "b": 20, "c": 4, "d": 8}
NAMES = ["base", *RANKS]
PROMPT = list(range(40))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("adapted")
    base = write_llama_folder(folder / "base")
    for seed, (name, rank) in enumerate(RANKS.items()):
        write_adapter(folder / name, Oracle(base).model, seed, r=rank)
    return folder


def flags_for(folder, names=RANKS):
    return (
        "-m",
        folder / "base",
        "-c",
        1 << 17,
        *(f"--lora={name}={folder / name}" for name in names),
    )


def ask(server, name, prompt=PROMPT, **fields):
    body = {
        "model": name,
        "prompt": prompt,
        "max_tokens": 24,
        "ignore_eos": True,
        "seed": 1,
        "logprobs": 1,
    }
    reply = server.json(COMPLETIONS, body | fields)
    assert reply["model"] == name
    return reply["choices"][0]["logprobs"], reply["usage"]["prompt_tokens_details"]["cached_tokens"]


def test_streams_of_several_adapters_share_steps_and_equal_their_answers_alone(build, folder):
    alone = {}
    for name in NAMES:
        flags = flags_for(folder, {name} - {"base"})
        with Server(build, *flags, "--quantize", "q4_0", "-t", 1) as server:
            alone[name] = ask(server, name)[0]
    assert len({str(answer) for answer in alone.values()}) == len(NAMES)
    with (
        Server(build, *flags_for(folder), "--quantize", "q4_0", "-t", 3) as server,
        ThreadPoolExecutor(10) as pool,
    ):
        # Running streams are in every step.
        others = [server.send(COMPLETIONS, ENDLESS | {"model": name}) for name in RANKS]
        server.wait_for_metrics(requests_running=len(RANKS))
        answers = pool.map(lambda name: ask(server, name)[0], NAMES * 2)
        assert list(answers) == [alone[name] for name in NAMES * 2]
        for connection in others:
            connection.close()
        assert len(server.json("/status")["slots"]) == 1


def test_pages_are_shared_only_within_an_adapter_and_outlast_a_sleep(build, folder):
    with Server(build, *flags_for(folder)) as server:
        first = {name: ask(server, name) for name in NAMES}
        assert {cached for _, cached in first.values()} == {0}
        server.json("/sleep?level=2", {})
        assert {name: ask(server, name) for name in NAMES} == {
            name: (first[name][0], 32) for name in NAMES
        }


def test_adapter_that_changes_on_disk_takes_no_old_pages(build, folder, tmp_path):
    own = shutil.copytree(folder, tmp_path / "own")
    with Server(build, *flags_for(own, "ad")) as server:
        ask(server, "a")
        wanted = ask(server, "d")[0]
        server.json("/sleep?level=2", {})
        shutil.copytree(own / "d", own / "a", dirs_exist_ok=True)
        assert ask(server, "a") == (wanted, 0)


def test_adapters_are_listed_and_chosen_by_name(build, folder):
    with Server(build, *flags_for(folder, "ab")) as server:
        listed = [(model["id"], model.get("parent")) for model in server.json("/v1/models")["data"]]
        assert listed == [("base", None), ("a", "base"), ("b", "base")]
        assert server.json(COMPLETIONS, {"prompt": "Hi"})["model"] == "base"
        assert code_of(server.request("POST", COMPLETIONS, {"model": "e", "prompt": "Hi"})) == (
            404,
            "model_not_found",
        )
        assert server.json("/props")["model_alias"] == "base"


@pytest.mark.parametrize(
    "device, host", [("cuda", "emulator"), ("vulkan", "lavapipe"), ("cpu,cpu", None)]
)
def test_other_devices_agree_with_the_cpu_and_are_exact(build, folder, request, device, host):
    variables = request.getfixturevalue(host) | {"PAGODA_GPU_WITHOUT": "self-check"} if host else {}

    def score(server, name):
        return ask(server, name, PROMPT[:9], echo=True, max_tokens=0)[0]["token_logprobs"][1:]

    flags = *flags_for(folder, "ab"), "--no-prefix-cache", "-c", 64
    with Server(build, *flags) as server:
        wanted = [score(server, name) for name in NAMES[:3]]
    with (
        Validated(build, *flags, "--device", device, **variables) as server,
        ThreadPoolExecutor() as pool,
    ):
        alone = [score(server, name) for name in NAMES[:3]]
        assert list(pool.map(lambda name: score(server, name), NAMES[:3])) == alone
    assert np.abs(np.subtract(alone, wanted)).max() < np.abs(np.subtract(*wanted[:2])).max() / 100
