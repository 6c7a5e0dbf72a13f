"""LFM2's templates, which show tools but no calls, get the calls of their models' cards."""

import pytest
from support.turns import TOOLS, calling, calls_of, result, run_turns, user

pytestmark = pytest.mark.tier("check")

CALLS = [("weather", {"city": 'O"s\nlo', "days": 2}), ("clock", {})]
SPELLED = '<|tool_call_start|>[weather(city="O\\"s\\nlo", days=2), clock()]<|tool_call_end|>'
STAND_IN = (
    '{% if tools %}{{ "List of tools: " + tools | tojson }}{% endif %}{% for message in messages %}'
    "{{ '<|im_start|>' + message.role + '\\n' + message.content + eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)


@pytest.mark.parametrize("name", ["stand-in", "LFM2.5-Instruct.jinja"])
def test_calls_are_written_and_read(build, request, tmp_path, name):
    if name == "stand-in":
        template, ends = tmp_path / "template.jinja", []
        template.write_text(STAND_IN)
    else:
        template = request.getfixturevalue("testdata") / "chat-templates" / name
        ends = ["<|im_end|>", "</s>"]
    body = {"tools": TOOLS, "messages": [user("Hi"), calling(*CALLS), result(0, "Mild")]}
    answers = [SPELLED, SPELLED.replace("days=2", 'days="2"')]
    [turn] = run_turns(build, template, [body | {"answers": answers}], ends)
    assert SPELLED in turn["prompt"] and "<|im_start|>tool\nMild" in turn["prompt"]
    assert turn["format"]["tool_calls"]["source"] == "built in"
    right, wrong = turn["answers"]
    assert right["allowed"] and right["stable"] and calls_of(right) == CALLS
    assert not wrong["allowed"]
