"""What a request's wishes about thinking become in the prompt."""

import pytest
from support.turns import own_template, run_turns

pytestmark = pytest.mark.tier("check")

TURNS = "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}{% endfor %}<|assistant|>"
OFF = [
    {"reasoning_effort": "none"},
    {"reasoning_effort": "off"},
    {"reasoning": {"effort": "none"}},
    {"reasoning": {"enabled": False}},
    {"reasoning": {"max_tokens": 0}},
    {"reasoning": False},
    {"thinking": {"type": "disabled"}},
    {"thinking": False},
    {"think": False},
    {"enable_thinking": False},
    {"thinking_budget": 0},
    {"reasoning_budget": 0},
    {"reasoning_effort": "disable"},
    {"disable_reasoning": True},
    {"chat_template_kwargs": {"thinking_budget": 0}},
    {"chat_template_kwargs": {"thinking": False}},
    {"chat_template_kwargs": {"reasoning_effort": "none"}},
    {"think": True, "chat_template_kwargs": {"enable_thinking": False}},
]
ON = [
    {},
    {"reasoning": {"effort": "low", "summary": "auto"}},
    {"reasoning": {"enabled": True}},
    {"thinking": {"type": "enabled", "budget_tokens": 100}},
    {"think": "high"},
    {"reasoning_effort": "auto"},
    {"thinking": [1], "reasoning": 3},
    {"think": False, "chat_template_kwargs": {"enable_thinking": True}},
]


def prompts(build, template, bodies):
    return [one.get("prompt") or one["error"] for one in run_turns(build, template, bodies)]


@pytest.fixture
def write(tmp_path):
    def write(source):
        (tmp_path / "template.jinja").write_text(source)
        return tmp_path / "template.jinja"

    return write


def test_common_spellings_turn_thinking_off(build):
    found = prompts(build, own_template("hermes"), OFF + ON)
    is_off = [prompt.endswith("<|assistant|><think>\n\n</think>\n\n") for prompt in found]
    assert is_off == [True] * len(OFF) + [False] * len(ON)
    assert all(prompt.endswith("<|assistant|>") for prompt in found[len(OFF) :])


@pytest.mark.parametrize(
    "taken, nearest",
    [
        ("xhigh medium low", {"high": "xhigh", "max": "xhigh", "minimal": "low", "none": "low"}),
        ("none high", {"low": "high", "minimal": "high", "off": "none", "HIGH": "high"}),
        ("no_think low high", {"none": "no_think", "medium": "high", "low": "low"}),
    ],
)
def test_template_gets_the_nearest_effort_that_it_takes(build, write, taken, nearest):
    check = f"reasoning_effort is defined and reasoning_effort not in {taken.split()}"
    refusal = "{{ raise_exception('No such effort') }}"
    template = write(f"{{% if {check} %}}{refusal}{{% endif %}}{{{{ reasoning_effort }}}} {TURNS}")
    for spell in (
        lambda word: {"reasoning_effort": word},
        lambda word: {"chat_template_kwargs": {"reasoning_effort": word}},
    ):
        *found, unknown = prompts(build, template, map(spell, [*nearest, "frantic"]))
        assert [prompt.split()[0] for prompt in found] == list(nearest.values())
        assert "No such effort" in unknown


def test_template_with_a_default_for_other_efforts_gets_the_nearest_too(build, write):
    choice = "reasoning_effort if reasoning_effort in ['medium', 'xhigh'] else 'low'"
    nearest = {"high": "xhigh", "max": "xhigh", "minimal": "low", "low": "low", "auto": "low"}
    bodies = [{"reasoning_effort": word} for word in nearest]
    found = prompts(build, write(f"{{{{ {choice} }}}} {TURNS}"), bodies)
    assert [prompt.split()[0] for prompt in found] == list(nearest.values())
    nameless = write("{% if reasoning_effort == 'max' %}Think hard.{% endif %}" + TURNS)
    assert not any("hard" in prompt for prompt in prompts(build, nameless, bodies[2:]))


def test_template_that_takes_any_effort_gets_the_word_as_it_is(build, write):
    template = write("{{ reasoning_effort }} " + TURNS)
    assert prompts(build, template, [{"reasoning_effort": "max"}])[0].startswith("max ")


def test_only_a_model_that_is_known_to_think_gets_an_empty_thought(build, write):
    strips = write(TURNS.replace("m.content", "m.content.split('</think>')[-1]"))
    assert prompts(build, strips, OFF[:1]) == ["<|user|>Hi<|assistant|>"]
    teaches = write("Think in [THINK] and [/THINK]." + TURNS)
    assert prompts(build, teaches, OFF[:1])[0].endswith("<|assistant|>[THINK][/THINK]")
