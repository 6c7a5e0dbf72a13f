"""The KV cache below the pool. Whatever happens to it, each answer has the tokens and the log
probabilities of a server that never slept and has no cache."""

import os
import random
import resource
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from support.server import Server, wait_until
from support.tiny_models import llama_tensors, write_llama, write_llama_folder

pytestmark = [pytest.mark.tier("check"), pytest.mark.memory]

PAGE_TOKENS, PAGE_BYTES, FILE_BYTES = 16, 4096, 8192
PAGES = 10  # that each prompt fills; with its answer it does not fill another
WHOLE = PAGES * PAGE_TOKENS
SMALL_POOL = "-c", 192, "--kv-memory", 12 * PAGE_BYTES
DISK_ONLY = "--kv-host-memory", 0, "--kv-dir"


def prompt_of(seed):
    return random.Random(seed).choices(range(256), k=WHOLE + 3)


def complete(server, prompt, **fields):
    """The answer, and how many tokens came from the cache."""
    body = {"prompt": prompt, "max_tokens": 6, "temperature": 0, "logprobs": 3, "ignore_eos": True}
    reply = server.json("/v1/completions", body | fields)
    assert len(reply["choices"][0]["logprobs"]["token_logprobs"]) == 6
    return reply["choices"], reply["usage"]["prompt_tokens_details"]["cached_tokens"]


def sleep(server, level=2):
    server.json(f"/sleep?level={level}", {})


def wait_for_disk(server):
    """With DISK_ONLY, a page leaves host memory when its write has ended."""
    return server.wait_for_metrics(kv_host_bytes=0)


def page_files(folder):
    """The one that was used last comes first: of one prompt, its first page."""
    return sorted(folder.glob("pages-v1/*"), key=lambda file: -file.stat().st_mtime_ns)


@contextmanager
def mounted(folder, size):
    folder.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", folder]
    if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("this user may not mount a tmpfs")
    try:
        yield
    finally:
        subprocess.run(["umount", folder], check=True)


@pytest.fixture(scope="module")
def cached(build, tiny):
    """Asks a server for a prompt, checks the answer, and returns the count of cached tokens."""
    with Server(build, "-m", tiny, "-t", 1, "--no-prefix-cache") as oracle:

        def check(server, seed, **fields):
            answer, count = complete(server, prompt_of(seed), **fields)
            assert (answer, 0) == complete(oracle, prompt_of(seed))
            return count

        yield check


@pytest.fixture
def serve(build, tiny):
    return lambda *arguments, model=tiny: Server(build, "-m", model, "-t", 1, *arguments)


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "kv"


@pytest.fixture
def stored(serve, cached, folder):
    """The files of prompt 0, which a server has left in `folder`."""
    with serve("--kv-dir", folder) as server:
        assert cached(server, 0) == 0
    return page_files(folder)


# ---- The tiers ----


@pytest.mark.parametrize("tier", ["host", "disk"])
def test_pages_that_a_small_pool_evicts_come_back(serve, cached, folder, tier):
    options = (*DISK_ONLY, folder) if tier == "disk" else ("--kv-host-memory", "1M")
    with serve(*SMALL_POOL, *options) as server:
        assert [cached(server, seed) for seed in range(3)] == [0] * 3
        if tier == "disk":
            wait_for_disk(server)
        assert [cached(server, seed) for seed in range(3)] == [WHOLE] * 3
        assert server.metrics()[f"pagoda_kv_{tier}_hits_total"] >= PAGES


def test_pool_and_host_memory_add_up(serve, cached):
    with serve(*SMALL_POOL, "--kv-host-memory", 12 * PAGE_BYTES) as server:
        assert [cached(server, turn % 2) for turn in range(6)] == [0, 0] + [WHOLE] * 4


@pytest.mark.parametrize("route", ["/sleep?level=1", "/sleep?level=2", "/models/unload"])
def test_cache_outlives_the_pool(serve, cached, route):
    with serve() as server:
        assert cached(server, 0) == 0
        for _ in range(2):
            server.json(route, {})
            assert server.metrics()["pagoda_kv_pages_cached"] == 0
            assert cached(server, 0) == WHOLE


def test_sleeps_amid_fetches_change_no_answer(serve, cached, folder):
    generator = random.Random(0)
    options = "-c", 192, "--kv-memory", 27 * PAGE_BYTES, "--kv-host-memory", 8 * PAGE_BYTES
    with serve(*options, "--kv-dir", folder) as server, ThreadPoolExecutor(6) as pool:

        def act(seed):
            if seed < 2:
                server.json(f"/sleep?mode=keep&level={seed + 1}", {})
                server.json("/wake_up", {})
            else:
                cached(server, seed)

        list(pool.map(act, generator.choices(range(9), k=100)))
        metrics = server.wait_until_idle()
        assert metrics["pagoda_kv_host_hits_total"] + metrics["pagoda_kv_disk_hits_total"] > 0


def test_cache_outlives_a_restart_with_other_sizes(serve, cached, folder, stored):
    assert len(stored) == PAGES
    assert {file.stat().st_mode & 0o777 for file in stored} == {0o600}
    assert {path.stat().st_mode & 0o777 for path in (folder, stored[0].parent)} == {0o700}
    with serve("--kv-dir", folder, *SMALL_POOL, "-np", 2) as server:
        assert cached(server, 0) == WHOLE


def test_other_weight_format_finds_no_pages(serve, folder, stored):
    with serve("--kv-dir", folder, "--quantize", "q8_0") as server:
        assert complete(server, prompt_of(0))[1] == 0


def test_host_memory_keeps_its_cap_and_the_start_of_the_last_prompt(serve, cached):
    with serve("--kv-host-memory", 4 * PAGE_BYTES) as server:
        assert [cached(server, seed) for seed in range(2)] == [0, 0]
        sleep(server)
        assert server.metrics()["pagoda_kv_host_bytes"] == 4 * PAGE_BYTES
        assert [cached(server, 1), cached(server, 0)] == [4 * PAGE_TOKENS, 0]


def test_disk_keeps_its_cap_and_the_last_prompt(serve, cached, folder):
    with serve("--kv-dir-size", 16 * FILE_BYTES, *DISK_ONLY, folder) as server:
        for seed in range(4):
            assert cached(server, seed) == 0
            sleep(server)
            used_bytes = wait_for_disk(server)["pagoda_kv_disk_bytes"]
            assert used_bytes == len(page_files(folder)) * FILE_BYTES <= 16 * FILE_BYTES
        assert [cached(server, 3), cached(server, 0)] == [WHOLE, 0]


def test_salts_share_no_pages_on_disk(serve, cached, folder):
    with serve("--kv-dir", folder) as server:
        assert cached(server, 0, cache_salt="one") == 0
    with serve("--kv-dir", folder) as server:
        assert [cached(server, 0), cached(server, 0, cache_salt="two")] == [0, 0]
        assert cached(server, 0, cache_salt="one") == WHOLE


# ---- A disk that misbehaves ----


def test_damaged_page_is_computed_and_stored_again(serve, cached, folder, stored):
    generator = random.Random(0)
    # With one place a prompt takes one step. A second would find the pages after the damaged one.
    with serve("--parallel", 1, *DISK_ONLY, folder) as server:
        for kept_bytes in (None, None, None, 0, 40, 64, 2000):  # a kill leaves a file's start
            page = generator.randrange(PAGES)
            data = bytearray(stored[page].read_bytes())
            if kept_bytes is None:
                data[generator.randrange(len(data))] ^= 1 << generator.randrange(8)
            stored[page].write_bytes(data[:kept_bytes])
            for count in (page * PAGE_TOKENS, WHOLE):
                assert cached(server, 0) == count
                sleep(server)
                wait_for_disk(server)
        assert server.log.count("a stored KV page is damaged") == 7


def test_torn_page_is_replaced_without_being_read(serve, cached, folder, stored):
    for file in stored[:-1]:  # a prompt's last page is written first
        file.unlink()
    os.truncate(stored[-1], 100)
    for count in (0, WHOLE):
        with serve("--kv-dir", folder) as server:
            assert cached(server, 0) == count


def test_kill_while_pages_are_written(serve, cached, folder):
    seeds = range(12)
    server = serve(*DISK_ONLY, folder)
    try:
        assert not any(cached(server, seed) for seed in seeds)
        with server.send("/sleep", {}):
            while server.process.poll() is None and len(os.listdir(folder / "pages-v1")) < PAGES:
                pass
    finally:
        assert server.stop(signal.SIGKILL) == -signal.SIGKILL
    with serve(*DISK_ONLY, folder) as server:
        for seed in seeds:
            cached(server, seed)
    with serve(*DISK_ONLY, folder) as server:
        assert {cached(server, seed) for seed in seeds} == {WHOLE}


def test_idle_server_writes_its_pool_behind_so_that_a_kill_loses_nothing(
    serve, cached, folder, sanitized
):
    server = serve("--kv-dir", folder)
    try:
        assert [cached(server, seed) for seed in range(2)] == [0, 0]
        metrics = server.wait_for_metrics(kv_disk_bytes=2 * PAGES * FILE_BYTES)
        assert metrics["pagoda_kv_pages_cached"] == 2 * PAGES
        assert metrics["pagoda_kv_host_bytes"] == 0
        newest = page_files(folder)[0]
        assert cached(server, 0) == WHOLE  # which the disk learns of as a use
        wait_until(lambda: page_files(folder).index(newest), PAGES)
        if not sanitized:  # a sanitizer has a thread of its own
            server.wait_until_quiet()
    finally:
        assert server.stop(signal.SIGKILL) == -signal.SIGKILL
    with serve("--kv-dir", folder) as server:
        assert [cached(server, seed) for seed in range(2)] == [WHOLE, WHOLE]


@pytest.mark.parametrize("has_pages", [False, True])
def test_read_only_folder_serves_the_pages_that_it_has(serve, cached, folder, has_pages):
    with mounted(folder, "1M"):
        if has_pages:
            with serve("--kv-dir", folder) as server:
                cached(server, 0)
        subprocess.run(["mount", "-o", "remount,ro", folder], check=True)
        with serve("--kv-dir", folder) as server:
            assert [cached(server, seed) for seed in range(2)] == [WHOLE * has_pages, 0]
            sleep(server)
            assert cached(server, 1) == WHOLE
            server.wait_for_log("warning: .*KV pages.*Read-only file system")


def test_write_that_fails_is_made_up_for_later(serve, cached, folder):
    with serve(*DISK_ONLY, folder) as server:
        limits = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
        for file_limit, count in ((PAGE_BYTES, 0), (limits[0], PAGES)):
            resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (file_limit, limits[1]))
            assert cached(server, 0) == 0
            sleep(server)
            wait_for_disk(server)
            assert len(page_files(folder)) == count
        assert cached(server, 0) == WHOLE
        assert server.log.count("cannot store KV pages on disk") == 1


def test_full_disk(serve, cached, folder):
    with mounted(folder, 15 * FILE_BYTES + PAGE_BYTES), serve(*DISK_ONLY, folder) as server:
        for seed in range(3):
            assert cached(server, seed) == 0
            sleep(server)
        wait_for_disk(server)
        assert [file.stat().st_size for file in page_files(folder)] == [64 + PAGE_BYTES] * 15
        assert [cached(server, seed) for seed in range(3)] == [WHOLE, 0, 0]
        assert "No space left on device" in server.log


def test_deleted_folder_is_made_again(serve, cached, folder, stored):
    with serve(*DISK_ONLY, folder) as server:
        shutil.rmtree(folder)
        assert cached(server, 0) == 0
        sleep(server)
        assert wait_for_disk(server)["pagoda_kv_disk_bytes"] == PAGES * FILE_BYTES
        assert set(page_files(folder)) == set(stored)
        assert folder.stat().st_mode & 0o777 == 0o700
        assert cached(server, 0) == WHOLE


def test_two_daemons_share_a_folder(serve, cached, folder):
    options = *SMALL_POOL, "--kv-dir-size", 48 * FILE_BYTES, *DISK_ONLY, folder
    seeds = random.Random(0).choices(range(7), k=80)
    with serve(*options) as first, serve(*options) as second, ThreadPoolExecutor(6) as pool:
        assert any(list(pool.map(cached, [first, second] * 40, seeds)))
        sleep(first)
        wait_for_disk(first)
        assert cached(second, 7) == 0
    assert len(page_files(folder)) <= 48 + 48 // 8
    with serve(*options) as server:
        assert cached(server, 7) == WHOLE


# ---- A model that is replaced under its name ----

TEXT = "0123456789" * 5 + " a drab barn" * 5  # three pages that both tokenizers cut alike
KINDS = ["weights.gguf", "tokenizer.gguf", "weights", "tokenizer", "config"]


def edit(path, *changes):
    data = path.read_bytes()
    for old, new in changes:
        assert data.count(old) == 1
        data = data.replace(old, new)
    path.write_bytes(data)


@pytest.fixture(scope="module")
def versions(build, tmp_path_factory):
    """For each of KINDS, the path and the answer of a model and of one that differs in that way.
    Their files have equal sizes."""
    root = tmp_path_factory.mktemp("versions")
    tensors = llama_tensors()
    tensors["blk.0.attn_v.weight"][-1, -1] += 1
    write_llama(root / "weights.gguf", tensors)
    write_llama_folder(root / "weights", tensors)
    for name in ("old", "tokenizer", "config"):
        write_llama_folder(root / name)
    write_llama(root / "old.gguf")
    edit(write_llama(root / "tokenizer.gguf"), (b"\0ab", b"\0ba"), (b"\0a b", b"\0b a"))
    edit(root / "tokenizer" / "tokenizer.json", (b'"ab"', b'"ba"'), (b'"a b"', b'"b a"'))
    edit(root / "config" / "config.json", (b"1e-05", b"1e-02"))

    def version(name):
        with Server(build, "-m", root / name, "-t", 1) as server:
            return root / name, complete(server, TEXT)[0]

    olds = {suffix: version("old" + suffix) for suffix in (".gguf", "")}
    return {kind: (olds[(root / kind).suffix], version(kind)) for kind in KINDS}


def install(source, target, in_place):
    """Writes only the files that differ, and keeps their times."""
    if source.is_dir():
        target.mkdir(exist_ok=True)
        for file in source.iterdir():
            install(file, target / file.name, in_place)
    elif not target.exists():
        shutil.copy(source, target)
    elif source.read_bytes() != target.read_bytes():
        before = target.stat()
        written = target if in_place else target.with_name("new")
        written.write_bytes(source.read_bytes())
        os.utime(written, ns=(before.st_atime_ns, before.st_mtime_ns))
        written.rename(target)


@pytest.mark.parametrize("in_place", [False, True], ids=["renamed", "in_place"])
@pytest.mark.parametrize("kind", KINDS)
def test_replaced_model_is_served_once_its_weights_are_read_again(
    serve, versions, tmp_path, folder, kind, in_place
):
    (old, old_answer), (new, new_answer) = versions[kind]
    assert old_answer != new_answer
    path = tmp_path / kind
    install(old, path, in_place)
    with serve("--kv-dir", folder, model=path) as server:
        assert complete(server, TEXT) == (old_answer, 0)
        install(new, path, in_place)  # while it is awake
        assert complete(server, TEXT)[0] == old_answer
        sleep(server, 2)
        # Pages stand for token ids, so another tokenizer finds those that it agrees on.
        assert complete(server, TEXT) == (new_answer, 48 if "tokenizer" in kind else 0)
        sleep(server, 1)
        install(old, path, in_place)
        assert complete(server, TEXT) == (new_answer, 96)
        sleep(server, 2)
        assert complete(server, TEXT) == (old_answer, 96)
        sleep(server, 2)
        install(new, path, in_place)
        assert complete(server, TEXT) == (new_answer, 96)
    install(old, path, in_place)
    with serve("--kv-dir", folder, model=path) as server:
        assert complete(server, TEXT) == (old_answer, 96)


def test_half_copied_model_is_refused_until_it_is_whole(serve, cached, tiny, tmp_path):
    path = shutil.copy(tiny, tmp_path / tiny.name)
    with serve(model=path) as server:
        assert cached(server, 0) == 0
        sleep(server)
        os.truncate(path, path.stat().st_size // 2)
        assert b"is truncated" in server.request("POST", "/v1/completions", {"prompt": "a"}).body
        shutil.copy(tiny, path)
        assert cached(server, 0) == WHOLE


def test_request_without_caching_leaves_nothing_in_any_tier(serve, cached, folder):
    with serve(*SMALL_POOL, "--kv-dir", folder) as server:
        for seed in 0, 1:  # the second evicts the first
            assert cached(server, seed, cache_prompt=False) == 0
        sleep(server)
        assert server.metrics()["pagoda_kv_host_bytes"] == 0
        assert cached(server, 2) == cached(server, 0, cache_prompt=False) == 0
    assert len(page_files(folder)) == PAGES
