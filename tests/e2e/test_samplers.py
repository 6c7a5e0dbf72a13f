"""DRY, XTC, typical, top-n-sigma, their order, min_tokens and bad_words."""

import json
import subprocess

import numpy as np
import pytest
from support import samplers
from support.server import Server, failure_of
from support.tiny_models import IM_END, IM_START, VOCABULARY_SIZE, write_llama

pytestmark = pytest.mark.tier("check")

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
MESSAGES = [{"role": "user", "content": "cdc dcdd:cdccd"}]
PIECES = [bytes([byte]) for byte in range(256)] + [b"ab", b"<|im_start|>", b"<|im_end|>"]
NO_CONTROLS = {str(IM_START): False, str(IM_END): False}
LLAMA_ORDER = "edskypmxt"


def favour(letters, bias=9):
    return NO_CONTROLS | {str(PIECES.index(letter.encode())): bias for letter in letters}


def scores_of(server, **fields):
    body = {"messages": MESSAGES, "max_tokens": 80, "seed": 5, "logit_bias": NO_CONTROLS}
    reply = server.json(CHAT, body | {"logprobs": True} | fields)
    return reply["choices"][0]["logprobs"]["content"]


def tokens_of(server, **fields):
    return [PIECES.index(bytes(entry["bytes"])) for entry in scores_of(server, **fields)]


def choice_of(server, **fields):
    body = {"prompt": "Hi", "max_tokens": 80, "seed": 5} | fields
    return server.json(COMPLETIONS, body)["choices"][0]


@pytest.fixture(scope="module")
def prompt(tiny_server):
    text = tiny_server.json("/apply-template", {"messages": MESSAGES})["prompt"]
    return tiny_server.json("/tokenize", {"content": text, "parse_special": True})["tokens"]


@pytest.fixture
def logits_behind(build, tiny, prompt, tmp_path):
    def find(answer):
        command = [build / "tests/tools/logits", "-o", tmp_path / "rows", tiny]
        subprocess.run([*command, *map(str, prompt + answer)], check=True, capture_output=True)
        rows = np.fromfile(tmp_path / "rows", np.float32).reshape(-1, VOCABULARY_SIZE)
        return rows[len(prompt) - 1 :][: len(answer)]

    return find


XTC = {"xtc_probability": 0.6, "xtc_threshold": 0.02}
DRY = {"dry_multiplier": 0.8, "logit_bias": favour("cd")}
EVERY = XTC | {"dry_multiplier": 2, "dry_allowed_length": 1, "logit_bias": favour("cdefg", 3)}
EVERY |= {"top_n_sigma": 4, "top_k": 60, "typical_p": 0.9, "top_p": 0.9, "min_p": 0.02}
EVERY |= {"temperature": 1.4, "repeat_penalty": 1.1, "frequency_penalty": 0.05}
CASES = {
    "typical": {"typical_p": 0.3},
    "typical with min_keep": {"typical_p": 0.01, "min_keep": 5},
    "top_n_sigma": {"top_n_sigma": 1.2, "temperature": 3},
    "xtc": XTC,
    "xtc with min_keep": {"xtc_probability": 1, "top_k": 8, "min_keep": 5},
    "top_p with min_keep": {"top_p": 0.1, "min_keep": 5},
    "min_p with min_keep": {"min_p": 0.5, "min_keep": 5},
    "dry": DRY,
    "dry of everything": DRY | {"dry_penalty_last_n": -1, "dry_base": 1.2},
    "dry in a short window": DRY | {"dry_penalty_last_n": 7, "dry_allowed_length": 0},
    "dry with the usual breakers": DRY | {"logit_bias": favour("cd:")},
    "dry without breakers": DRY | {"logit_bias": favour("c:"), "dry_sequence_breakers": []},
    "dry with breakers across tokens": DRY
    | {"logit_bias": favour(["ab", "c", "d"]), "dry_sequence_breakers": ["bc", "ddd"]},
    "dry with penalties": DRY | {"frequency_penalty": 0.1, "repeat_penalty": 1.05},
    "temperature last": {"samplers": LLAMA_ORDER, "temperature": 3, "min_p": 0.3},
    "all in the default order": EVERY,
    "all in llama-server's order": EVERY | {"samplers": LLAMA_ORDER},
    "all backwards": EVERY | {"samplers": LLAMA_ORDER[::-1]},
    "some left out": EVERY | {"samplers": "km"},
    "greedy after xtc": XTC | {"samplers": "xt", "temperature": 0},
    "greedy before penalties": {"samplers": "te", "temperature": 0, "frequency_penalty": 2},
}


@pytest.mark.parametrize("fields", CASES.values(), ids=CASES)
def test_each_token_is_the_one_that_the_definitions_give(
    tiny_server, prompt, logits_behind, fields
):
    fields = {"seed": 5, "logit_bias": NO_CONTROLS} | fields
    scores = scores_of(tiny_server, **fields)
    answer = [PIECES.index(bytes(entry["bytes"])) for entry in scores]
    assert len(answer) == 80
    assert answer != tokens_of(tiny_server, logit_bias=fields["logit_bias"])
    for index, logits in enumerate(logits_behind(answer)):
        final = samplers.final_probabilities(
            logits, prompt, answer[:index], PIECES.__getitem__, fields
        )
        assert answer[index] == samplers.draw(final, 5, len(prompt) + index - 1), index
        own = np.log(samplers.softmax(logits)[answer[index]])
        assert scores[index]["logprob"] == pytest.approx(own, abs=1e-4)


def test_drawn_tokens_log_probability_is_the_one_in_its_list(tiny_server):
    for entry in scores_of(tiny_server, top_k=10, top_logprobs=12, **XTC):
        assert entry["logprob"] in [other["logprob"] for other in entry["top_logprobs"]]


def test_order_has_several_spellings(tiny_server):
    expected = tokens_of(tiny_server, **EVERY, samplers="pkyt")
    names = ["nucleus", "Top-K", "tfs_z", "typ_p", "topp", "other", "temp", "adaptive_p"]
    for order in (names, "top_p;top_k;typical_p;temperature", "pk?ytp"):
        assert tokens_of(tiny_server, **EVERY, samplers=order) == expected
    plain = tokens_of(tiny_server, logit_bias=EVERY["logit_bias"])
    assert tokens_of(tiny_server, **EVERY, samplers=[]) == plain != expected
    greedy = tokens_of(tiny_server, temperature=0)
    assert tokens_of(tiny_server, temperature=0, samplers=["top_k"]) == greedy


def test_breakers_may_come_inside_a_string(tiny_server):
    expected = tokens_of(tiny_server, **DRY, dry_sequence_breakers=["\n", "cc"])
    assert expected != tokens_of(tiny_server, **DRY)
    for text in (json.dumps(["\n", "cc"]), '"\\n", "cc"'):
        assert tokens_of(tiny_server, **DRY, dry_sequence_breakers=text) == expected


def test_neutral_values_of_a_role_play_front_end_change_nothing(tiny_server):
    sent = dict.fromkeys(["min_tokens", "min_keep", "top_n_sigma", "nsigma", "top_k", "min_p"], 0)
    sent |= dict.fromkeys(["dry_multiplier", "dry_penalty_last_n", "xtc_probability"], 0)
    sent |= dict.fromkeys(["mirostat", "repeat_last_n", "top_a", "smoothing_factor"], 0)
    sent |= {"typical_p": 1, "tfs": 1, "xtc_threshold": 0.1, "dry_base": 1.75, "grammar": ""}
    sent |= {"dry_allowed_length": 2, "dry_sequence_breakers": '["\\n", ":", "\\"", "*"]'}
    sent |= {"adaptive_target": -0.01, "adaptive_decay": 0.9, "skip_special_tokens": True}
    sent |= {"banned_strings": [], "logit_bias": [], "bad_words": [], "repeat_penalty": 1.2}
    sent["samplers"] = [
        "penalties",
        "dry",
        "top_n_sigma",
        "top_k",
        "typ_p",
        "top_p",
        "min_p",
        "xtc",
        "temperature",
    ]
    sent["samplers"].append("adaptive_p")
    assert choice_of(tiny_server, **sent, temperature=2) == choice_of(tiny_server, temperature=2)


@pytest.mark.parametrize(
    "fields",
    [
        {"samplers": 1},
        {"samplers": [1]},
        {"bad_words": [1]},
        {"bad_words": ["x"] * 1025},
        {"bad_words": ["x" * 257]},
        {"dry_sequence_breakers": "[", "dry_multiplier": 1},
        {"dry_sequence_breakers": ["x"] * 257, "dry_multiplier": 1},
    ],
)
def test_faulty_field_is_refused_by_name(tiny_server, fields):
    error = tiny_server.json(COMPLETIONS, {"prompt": "Hi"} | fields, 400)["error"]
    assert error["param"] == next(iter(fields))


def test_extreme_values_still_draw_what_the_grammar_allows(tiny_server):
    fields = {"dry_multiplier": 100, "dry_base": 100, "dry_penalty_last_n": -1, "min_keep": 10**12}
    fields |= {"xtc_probability": 1, "xtc_threshold": 0, "typical_p": 1e-30, "top_n_sigma": 1e-30}
    fields |= {"temperature": 1e-38, "repeat_penalty": 100, "grammar": 'root ::= "c"+ "."'}
    fields |= {"logit_bias": [[ord("."), False]]}
    for order in ("edtskypmx", "xmpykstde", "tde", "d"):
        assert choice_of(tiny_server, **fields, samplers=order)["text"] == "c" * 80
    fields["logit_bias"].append([ord("c"), False])
    error = tiny_server.json(COMPLETIONS, {"prompt": "Hi"} | fields, 400)["error"]
    assert "ban every token" in error["message"]


def test_prompt_is_scored_as_without_the_samplers(tiny_server):
    fields = {"prompt": "cdcdcd", "echo": True, "logprobs": 1, "max_tokens": 3}
    plain, cut = (choice_of(tiny_server, **fields, **more)["logprobs"] for more in ({}, EVERY))
    assert plain["token_logprobs"][:6] == cut["token_logprobs"][:6]


@pytest.mark.parametrize("more", [{}, {"top_n_sigma": 3}])
@pytest.mark.parametrize(
    "ending",
    [
        {"logit_bias": {str(IM_END): 100, "99": 50}},
        {"logit_bias": {"100": 100, "99": 50}, "stop_token_ids": [100]},
        {"logit_bias": {"99": 50}, "stop": ["c"]},
    ],
)
def test_answer_ends_only_after_min_tokens(tiny_server, ending, more):
    for count in (0, 1, 7):
        choice = choice_of(tiny_server, min_tokens=count, **ending, **more)
        assert (choice["text"], choice["finish_reason"]) == ("c" * count, "stop")


def test_min_tokens_yields_to_a_grammar_and_to_max_tokens(tiny_server):
    choice = choice_of(tiny_server, min_tokens=9, grammar='root ::= "c"{1,4}')
    assert (choice["text"], choice["finish_reason"]) == ("cccc", "stop")
    assert choice_of(tiny_server, min_tokens=9, max_tokens=2)["finish_reason"] == "length"


def test_min_tokens_does_not_widen_top_n_sigma(tiny_server):
    fields = {"top_n_sigma": 1, "max_tokens": 30}
    banned = choice_of(tiny_server, **fields, logit_bias=[[IM_END, False]])
    assert choice_of(tiny_server, **fields, min_tokens=30) == banned


@pytest.mark.parametrize("more", [{}, {"typical_p": 0.99}])
def test_bad_words_are_never_written(tiny_server, more):
    fields = {"logit_bias": favour(["c", "d", "e", " ", "ab"], 30), "max_tokens": 300} | more
    words = ["cd", "ab", " eec"]
    assert all(word in choice_of(tiny_server, **fields)["text"] for word in ("cd", "ab", "eec"))
    text = choice_of(tiny_server, **fields, bad_words=words)["text"]
    assert not any(word.strip() in text for word in words)
    assert "dc" in text and "ee" in text


def test_bad_word_does_not_start_in_the_prompt(tiny_server):
    fields = {"prompt": "c", "logit_bias": favour("d", 30), "max_tokens": 1}
    assert choice_of(tiny_server, **fields, bad_words=["cd"])["text"] == "d"


def test_gguf_gives_samplers_and_their_order(build, tiny_server, tmp_path):
    keys = {"xtc_probability": 0.5, "xtc_threshold": 0.03125, "min_p": 0.125, "temp": 2.0}
    keys |= {"top_k": 2, "sequence": "xtc;min_p;temperature"}
    metadata = {f"general.sampling.{key}": value for key, value in keys.items()}
    spelled = {"xtc_probability": 0.5, "xtc_threshold": 0.03125, "min_p": 0.125, "temperature": 2}
    with Server(build, "-m", write_llama(tmp_path / "m.gguf", metadata=metadata)) as server:
        assert tokens_of(server) == tokens_of(tiny_server, **spelled, samplers="xmt")
        own = tokens_of(server, top_k=9)
        assert own == tokens_of(tiny_server, **spelled, top_k=9, samplers="kxmt")


def test_flags_give_defaults_that_a_request_overrides(build, tiny, tiny_server):
    flags = ["--dry-multiplier", 0.8, "--dry-base", 1.5, "--dry-penalty-last-n", -1]
    flags += ["--dry-sequence-breaker", "\\n", "--dry-sequence-breaker", "cc", "--temp", 2]
    flags += ["--typical-p", 0.8, "--top-nsigma", 5, "--sampler-seq", "dyst"]
    spelled = {"dry_multiplier": 0.8, "dry_base": 1.5, "dry_penalty_last_n": -1, "temperature": 2}
    spelled |= {"dry_sequence_breakers": ["\n", "cc"], "typical_p": 0.8, "top_n_sigma": 5}
    spelled |= {"samplers": "dyst"}
    with Server(build, "-m", tiny, "-t", 1, *flags) as server:
        shown = server.json("/props")["default_generation_settings"]["params"]
        assert shown["samplers"] == ["dry", "typ_p", "top_n_sigma", "temperature"]
        answers = set()
        for own in ({}, {"samplers": "td"}, {"dry_sequence_breakers": []}):
            own |= {"logit_bias": favour("cd\n")}
            answer = tokens_of(server, **own)
            assert answer == tokens_of(tiny_server, **spelled | own)
            answers.add(tuple(answer))
        assert len(answers) == 3
    assert "top_n_sigma;top_k" in failure_of(build, "-m", tiny, "--samplers", "top_z;dry", status=2)
