"""Calls without their opening tag, and at the end of a thought; and text that only looks so."""

import json
import random

import pytest
from support.turns import Model, calls_of, own_template, texts

pytestmark = pytest.mark.tier("check")

OSLO, CLOCK = ("weather", {"city": "Oslo"}), ("clock", {})
# For each template: the opening tag, a call without tags, and the closing tag.
SPELLINGS = {
    "hermes": (
        "<tool_call>\n",
        '{"name": "weather", "arguments": {"city": "Oslo"}}',
        "\n</tool_call>",
    ),
    "parameters": (
        "<tool_call>\n",
        "<function=weather>\n<parameter=city>\nOslo\n</parameter>\n</function>",
        "\n</tool_call>",
    ),
    "delimited": ("<|tool_call>", 'call:weather{city:<|"|>Oslo<|"|>}', "<tool_call|>"),
}
THINKING = {"chat_template_kwargs": {"enable_thinking": True}}


class Speller(Model):
    def __init__(self, build, name):
        super().__init__(build, own_template(name))
        self.opening, self.bare, self.closing = SPELLINGS[name]
        self.tagged = self.opening + self.bare + self.closing
        self.thought = {"hermes": "<think>", "delimited": "<|channel>thought\n"}.get(name, "")
        self.thought_end = "<channel|>" if name == "delimited" else "</think>"

    def parts(self, answer, **body):
        """The thinking, the content and the calls of an answer that the grammar allows."""
        [read] = self.read(self.thought + answer, **THINKING, **body)
        assert read["allowed"]
        return "".join(texts(read, "reasoning")), "".join(texts(read, "content")), calls_of(read)

    def answer(self, text, **body):
        return self.parts(self.thought_end + text, **body)[1:]


@pytest.fixture(params=SPELLINGS)
def model(request, build):
    return Speller(build, request.param)


def test_call_counts_without_its_opening_tag(model):
    untagged = model.bare + model.closing
    assert model.answer(untagged) == ("", [OSLO])
    assert model.answer(model.bare) == ("", [OSLO])
    assert model.answer(f"I will look.\n\n{untagged}\n") == ("I will look.", [OSLO])


def test_tagged_and_untagged_calls_may_follow_each_other(model):
    untagged, gap = model.bare + model.closing, "\n" * ("\n" in model.opening)
    for first, second in (untagged, untagged), (untagged, model.tagged), (model.tagged, untagged):
        assert model.answer(first + gap + second) == ("", [OSLO, OSLO])


def test_text_that_only_resembles_a_call_is_content(model):
    for text in (
        model.bare.replace("weather", "rain"),
        model.bare.replace("city", "town"),
        model.bare[:-3],
        f"Write\n```\n{model.bare}\n```\nto ask.",
        '{"name": "Bob", "age": 3} and <function=x> recall: é',
    ):
        assert model.answer(text) == (text, [])


def test_json_after_prose_is_a_call_only_with_a_tag(build):
    model = Speller(build, "hermes")
    text = f"It looks so: {model.bare}"
    assert model.answer(text) == (text, [])
    assert model.parts(text + model.thought_end) == (text, "", [])


def test_blanks_between_loose_calls_lose_none(model):
    untagged = model.bare + model.closing
    assert model.answer(f"{untagged}\n\n{model.tagged}") == ("", [OSLO, OSLO])
    assert model.answer(f"{model.tagged}\n\n{model.tagged}") == ("", [OSLO, OSLO])
    thought = f"Look.\n{model.tagged}\n\n{model.tagged}{model.thought_end}" + "\n" * 9
    assert model.parts(thought) == ("Look.", "", [OSLO, OSLO])


def test_first_loose_call_counts_where_only_one_may(model):
    twice = "\n".join([model.bare + model.closing] * 2)
    assert model.answer(twice, parallel_tool_calls=False) == ("", [OSLO])


def test_loose_json_may_have_any_blanks(build):
    model, call = Speller(build, "hermes"), json.loads(SPELLINGS["hermes"][1])
    for text in json.dumps(call, separators=",:"), json.dumps(call, indent=2):
        assert model.answer(f"So:\n{text}</tool_call>") == ("So:", [OSLO])
        assert model.parts(f"So:<tool_call>{text}</tool_call>") == ("So:", "", [OSLO])
        renamed = text.replace("arguments", "parameters")
        [answer] = Model(build, own_template("single_call")).read(renamed)
        assert answer["allowed"] and calls_of(answer) == [OSLO]


def test_name_with_its_arguments_counts_without_the_marker(build, tmp_path):
    template = tmp_path / "named.jinja"
    template.write_text(
        "{{ tools | tojson }}{% for m in messages %}{{ m.content }}{% for c in m.tool_calls %}"
        "[TOOL_CALLS]{{ c.function.name }}[ARGS]{{ c.function.arguments | tojson }}"
        "{% endfor %}{% endfor %}"
    )
    prose = "The weather[1] by the clock"
    called, plain = Model(build, template).read('So. weather[ARGS]{"city": "Oslo"}', prose)
    assert called["allowed"] and (texts(called, "content"), calls_of(called)) == (["So."], [OSLO])
    assert (texts(plain, "content"), calls_of(plain)) == ([prose], [])


def test_list_of_calls_counts_without_its_marker(build):
    model = Model(build, own_template("call_list"))
    spelled = model.spell(OSLO, CLOCK).removeprefix("[TOOL_CALLS]")
    [answer] = model.read(spelled)
    assert answer["allowed"] and calls_of(answer) == [OSLO, CLOCK]


@pytest.mark.parametrize(
    "body", [{}, {"tool_choice": "required"}, {"response_format": {"type": "json_object"}}]
)
def test_call_that_ends_a_thought_counts_if_no_answer_follows(model, body):
    for call in model.tagged, model.bare + model.closing:
        for end in "", f"\n{model.thought_end}\n\n":
            assert model.parts(f"Look.\n{call}{end}", **body) == ("Look.", "", [OSLO])


def test_call_in_a_thought_is_a_draft_if_anything_follows(model):
    draft, end = f"Look.\n{model.tagged}", model.thought_end
    assert model.parts(f"{draft}\n{end}Sunny.") == (draft, "Sunny.", [])
    assert model.parts(f"{draft}\n{end}{model.tagged}") == (draft, "", [OSLO])
    assert model.parts(f"{draft} No.{end}") == (f"{draft} No.", "", [])
    assert model.parts(f"{draft} Yes.\n{model.tagged}{end}") == (f"{draft} Yes.", "", [OSLO])


def test_thought_cannot_end_the_answer_with_a_faulty_call(model):
    faulty = model.thought + model.tagged.replace("city", "town")
    assert model.allows(faulty, **THINKING) == [False]


def test_any_chunking_gives_the_same_pieces(model):
    draw = random.Random(model.template.stem)
    pieces = [model.opening, model.bare, model.closing, model.tagged, model.thought_end, "\n", "é"]
    pieces += [piece[: len(piece) // 2] for piece in pieces]
    answers = [
        model.thought + "".join(draw.choices(pieces, k=draw.randint(1, 6))) for _ in range(300)
    ]
    results = model.read(*answers, **THINKING)  # which compares the chunkings
    calls = [call for one in results if one["allowed"] for call in calls_of(one)]
    assert len(calls) > 20 and all(call == OSLO for call in calls)
