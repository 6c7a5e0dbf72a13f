"""Load, caching and sleep change no answer about a picture, and none is encoded twice."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.pictures import CHAT, asking, fingerprint, noise, saved, showing, work_of
from support.seeing_models import SEEING
from support.server import Server, wait_until
from support.services import Redis

FIRST, SECOND = saved(noise(1, (150, 110))), saved(noise(2, (150, 110)))
LONG = "a word " * 9
MESSAGES = [
    showing(FIRST, "What is this?"),
    showing(LONG, SECOND, LONG),
    showing(SECOND, FIRST),
    showing(LONG * 3),
    showing(FIRST, FIRST, "And these?"),
]
# One with a window and two-way pictures, one with states, and one with tiles.
SOME = ["gemma4-large", "qwen3.5", "smolvlm-shape"]


def ask(server, message, **fields):
    """The fingerprint, and how many of the prompt's tokens were cached."""
    reply = server.json(CHAT, asking(message, max_tokens=30, ignore_eos=True, **fields))
    return reply["choices"][0]["logprobs"], reply["usage"]["prompt_tokens_details"]["cached_tokens"]


@pytest.mark.parametrize(
    "name, kv_type",
    [
        *((name, "f16") for name in SEEING),
        pytest.param("qwen3-vl", "q4", marks=[pytest.mark.memory, pytest.mark.threads]),
    ],
)
def test_answers_are_exact(build, seeing, name, kv_type):
    flags = "-m", seeing(name), "--kv-type", kv_type, "-c", 400
    with Server(
        build, *flags, "-t", 1, "-np", 1, "-b", 64, "--no-prefix-cache", "--no-speculation"
    ) as server:
        alone = [ask(server, message)[0] for message in MESSAGES]
        # Room for one longest sequence, but not for all of these.
        pool_bytes = server.json("/status")["slots"][0]["plan"]["pool_bytes"]
    tight = "-b", 23, "-np", 5, "--kv-memory", pool_bytes * 9 // 8, "--kv-host-memory", "64M"
    with Server(build, *flags, "-t", 3, *tight) as server, ThreadPoolExecutor() as pool:
        for level in 1, 2, 2:
            assert list(pool.map(lambda message: ask(server, message)[0], MESSAGES)) == alone
            server.json(f"/sleep?level={level}", {})
        assert ask(server, MESSAGES[1])[1] > len(LONG) + 64
        server.wait_until_idle()


def test_preempted_prompts_go_on_with_the_same_answers(build, seeing):
    flags, fields = (
        ("-m", seeing(), "-c", 300, "--no-prefix-cache"),
        {"max_tokens": 120, "ignore_eos": True},
    )
    with Server(build, *flags, "-np", 1) as server:
        alone = [fingerprint(server, message, **fields) for message in MESSAGES[:3:2]]
        pool_bytes = server.json("/status")["slots"][0]["plan"]["pool_bytes"]
    with (
        Server(build, *flags, "--kv-memory", pool_bytes * 5 // 4) as server,
        ThreadPoolExecutor() as pool,
    ):

        def is_preempted():
            answers = pool.map(
                lambda message: fingerprint(server, message, **fields), MESSAGES[:3:2]
            )
            assert list(answers) == alone
            return server.metrics()["pagoda_preemptions_total"] > 0

        wait_until(is_preempted)


@pytest.mark.parametrize("name", SEEING)
def test_pictures_of_one_size_share_no_page(build, seeing, name):
    changed = noise(1, (150, 110))
    changed.paste("red", (140, 100, 150, 110))
    with Server(build, "-m", seeing(name)) as server:
        asked = [showing(LONG, picture, LONG) for picture in (FIRST, SECOND, changed)]
        prompts = [server.json("/tokenize", asking(message)) for message in asked]
        assert prompts[0] == prompts[1] == prompts[2]
        answers = [ask(server, message) for message in asked]
        assert all(cached_count <= 64 + 16 * (name == "gemma3") for _, cached_count in answers)
        assert answers[0][0] != answers[1][0] and answers[0][0] != answers[2][0]


@pytest.mark.parametrize("name", SOME)
def test_picture_is_decoded_and_encoded_only_at_first(build, seeing, tmp_path, name):
    flags = "-m", seeing(name), "--kv-dir", tmp_path
    later = [showing(FIRST, f"{n}?") for n in range(4)] + [
        showing(f"{n}{LONG}", FIRST) for n in range(4)
    ]
    with Server(build, "-m", seeing(name), "--no-prefix-cache") as server:
        right = [ask(server, message)[0] for message in later]

    def check(server, index):
        work, (answer, cached_count) = work_of(server), ask(server, later[index])
        assert (answer, ask(server, later[4 + index])[0]) == (right[index], right[4 + index])
        assert cached_count >= 48 and work_of(server) == work

    with Server(build, *flags) as server:
        ask(server, MESSAGES[0])
        assert all(work_of(server))
        for index in range(3):
            check(server, index)
            server.json(f"/sleep?level={min(2, 1 + index)}", {})
    with Server(build, *flags) as server:
        check(server, 3)
        assert work_of(server) == (0, 0)
        assert ask(server, later[3], cache_salt="other") == (right[3], 0)
        assert all(work_of(server))


def test_by_default_picture_after_other_text_is_not_encoded_again(build, seeing):
    with Server(build, "-m", seeing()) as server:
        ask(server, showing(FIRST))
        work = work_of(server)
        ask(server, showing("Now: ", FIRST))
        assert work_of(server) == work


@pytest.mark.parametrize("name", SOME)
def test_other_replica_neither_decodes_nor_encodes(build, seeing, name):
    asked = showing(FIRST, "Else?"), showing(LONG, FIRST)
    with Server(build, "-m", seeing(name)) as server:
        right = [ask(server, message)[0] for message in asked]
    with Redis() as redis:
        flags = "-m", seeing(name), "--kv-store", redis.url
        with Server(build, *flags) as first, Server(build, *flags) as second:
            first.json(
                CHAT, asking(MESSAGES[0], prefill_only=True, logprobs=None, top_logprobs=None)
            )
            first.process.send_signal(signal.SIGSTOP)  # all must be in the store already
            try:
                answers = [ask(second, message) for message in asked]
            finally:
                first.process.send_signal(signal.SIGCONT)
            assert [answer for answer, _ in answers] == right
            assert answers[0][1] >= 48 and work_of(second) == (0, 0)


def test_choices_and_callers_share_one_encoding(build, seeing):
    with Server(build, "-m", seeing()) as server:
        server.json(CHAT, asking(showing(FIRST), n=4))
        assert work_of(server)[1] == 1
