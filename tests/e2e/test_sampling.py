"""The fields that decide which tokens are drawn, their defaults, and what a reply reports."""

import collections

import pytest
from support.server import Server
from support.tiny_models import IM_END, VOCABULARY_SIZE, write_llama

pytestmark = pytest.mark.tier("check")

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"


def body_of(content="Hi", **fields):
    messages = [{"role": "user", "content": content}]
    return {"messages": messages, "max_tokens": 16, "ignore_eos": True} | fields


def scores_of(server, content="Hi", **fields):
    body = body_of(content, **{"temperature": 0, "logprobs": True} | fields)
    return server.json(CHAT, body)["choices"][0]["logprobs"]["content"]


def tokens_of(server, content="Hi", **fields):
    return [entry["token"] for entry in scores_of(server, content, **fields)]


def only(letters, bias=100):
    return {str(ord(letter)): bias for letter in letters}


def test_choices_differ_and_each_depends_only_on_the_seed_and_its_index(tiny_server):
    three = tiny_server.json(CHAT, body_of(n=3, seed=1))
    one = tiny_server.json(CHAT, body_of(seed=1))
    texts = [choice["message"]["content"] for choice in three["choices"]]
    assert len(set(texts)) == 3 and three["choices"][:1] == one["choices"]
    assert three["usage"]["prompt_tokens"] == one["usage"]["prompt_tokens"]
    assert three["usage"]["completion_tokens"] == 3 * 16

    parts = [chunk["choices"][0] for chunk in tiny_server.chunks(CHAT, body_of(n=3, seed=1))]
    for index, text in enumerate(texts):
        own = [part for part in parts if part["index"] == index]
        assert "".join(part["delta"].get("content", "") for part in own) == text
        assert (own[0]["delta"]["role"], own[-1]["finish_reason"]) == ("assistant", "length")


def test_choices_compute_their_prompt_once(build, tiny):
    with Server(build, "-m", tiny, "-t", 1) as server:
        count = server.json(CHAT, body_of("x" * 1000, n=8))["usage"]["prompt_tokens"]
        lines = server.request("GET", "/metrics").body.decode().splitlines()
    (cached,) = (line for line in lines if line.startswith("pagoda_cached_tokens_total"))
    assert float(cached.split()[-1]) >= 7 * (count - 16)


def test_cache_is_reported_and_kept_apart_by_salts(tiny_server):
    def ask(**fields):
        reply = tiny_server.json(CHAT, body_of("salt " * 20, seed=3, **fields))
        cached = reply["usage"]["prompt_tokens_details"]["cached_tokens"]
        assert cached == reply["timings"]["cache_n"]
        return cached, reply["choices"]

    cold, answer = ask(cache_salt="one")
    assert cold == 0
    assert ask(cache_salt="one") == (112, answer)
    assert ask(cache_salt="two") == (0, answer)
    assert ask(cache_prompt=False) == ask(cache_prompt=False) == (0, answer)


def test_request_for_no_tokens_fills_the_cache(tiny_server):
    body = {"prompt": "warm " * 8, "max_tokens": 0}
    usages = [tiny_server.json(COMPLETIONS, body)["usage"] for _ in range(2)]
    assert [usage["prompt_tokens_details"]["cached_tokens"] for usage in usages] == [0, 32]


def test_progress_climbs_to_the_prompts_end_before_any_text(tiny_server):
    chunks = tiny_server.chunks(CHAT, body_of("progress " * 300, return_progress=True))
    reports = [chunk["prompt_progress"] for chunk in chunks if "prompt_progress" in chunk]
    done = [report["processed"] for report in reports]
    assert done == sorted(set(done)) and done[-1] == reports[0]["total"] > 2700
    assert all("prompt_progress" in chunk for chunk in chunks[1 : 1 + len(reports)])
    assert not any("prompt_progress" in chunk for chunk in tiny_server.chunks(CHAT, body_of()))


@pytest.mark.parametrize("frequency, presence", [(0.1, 0), (0, 0.3), (0.2, 0.1), (2, 2)])
def test_penalties_follow_openais_formula(tiny_server, frequency, presence):
    fields = {"frequency_penalty": frequency, "presence_penalty": presence, "max_tokens": 60}
    counts = collections.Counter()
    changed = False
    for entry in scores_of(tiny_server, top_logprobs=20, **fields):
        scores = {
            other["token"]: other["logprob"]
            - counts[other["token"]] * frequency
            - (counts[other["token"]] > 0) * presence
            for other in entry["top_logprobs"]
        }
        assert entry["token"] == max(scores, key=scores.get)
        changed |= entry["token"] != entry["top_logprobs"][0]["token"]
        counts[entry["token"]] += 1
    assert changed


@pytest.mark.parametrize("name", ["repetition_penalty", "repeat_penalty"])
def test_repetition_penalty_covers_the_prompt_and_its_window(tiny_server, name):
    fields = {"logit_bias": only("tuvwxyz", 20), name: 100, "max_tokens": 4}
    assert sorted(tokens_of(tiny_server, "v", **fields)) == list("wxyz")  # "assistant", "user"
    tokens = tokens_of(tiny_server, **fields | {"repeat_last_n": 6, "max_tokens": 30})
    assert set(tokens) == set("tuvwxyz") and tokens[7:] == tokens[:-7]
    off = tokens_of(tiny_server, **fields | {"repeat_last_n": 0})
    assert off == tokens_of(tiny_server, **fields | {name: 1})


def test_bias_forces_and_bans_and_leaves_log_probabilities_alone(tiny_server):
    forced = scores_of(tiny_server, logit_bias=only("q"), temperature=1)
    assert all(entry["token"] == "q" and entry["logprob"] < -2 for entry in forced)
    first, second = scores_of(tiny_server, top_logprobs=2)[0]["top_logprobs"]
    (token,) = first["bytes"]
    for ban in ({str(token): -100}, [[token, False]]):
        assert tokens_of(tiny_server, logit_bias=ban)[0] == second["token"]


def test_ban_of_every_token_is_the_clients_fault(tiny_server):
    bans = [[token, False] for token in range(VOCABULARY_SIZE)]
    error = tiny_server.json(CHAT, body_of(logit_bias=bans), status=400)["error"]
    assert "ban every token" in error["message"]


def test_stop_token_ends_the_answer_unseen(tiny_server):
    body = body_of(logit_bias=only("q"), stop_token_ids=[ord("q")])
    (choice,) = tiny_server.json(CHAT, body)["choices"]
    assert (choice["message"]["content"], choice["finish_reason"]) == ("", "stop")


def test_request_beats_flag_beats_model_file(build, tiny_server, tmp_path):
    metadata = {"general.sampling.top_k": 3, "general.sampling.temp": 0.1}
    path = write_llama(tmp_path / "m.gguf", metadata=metadata)
    with Server(build, "-m", path, "-t", 1, "--temp", 2, "--seed", 9, "-n", 20) as server:
        for route, body in ((CHAT, body_of(max_tokens=None)), (COMPLETIONS, {"prompt": "Hi"})):
            body |= {"logit_bias": [[IM_END, False]]}
            spelled = body | {"top_k": 3, "temperature": 2, "seed": 9, "max_tokens": 20}
            choices = server.json(route, body)["choices"]
            assert choices == tiny_server.json(route, spelled)["choices"]
            own = body | {"top_k": 0, "temperature": 1, "seed": 4, "max_tokens": 9}
            assert server.json(route, own)["choices"] == tiny_server.json(route, own)["choices"]
