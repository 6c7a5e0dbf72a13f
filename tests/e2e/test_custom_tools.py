"""A custom tool's input follows its grammar, in each format of calls, with the official client."""

import re
from pathlib import Path

import lark
import openai
import pytest
from support.agent_model import PATCH, prompt_of, spell_call, start_agent_server
from support.custom_grammars import MEETING, SUMS
from support.server import Server
from support.tiny_models import write_scripted

pytestmark = pytest.mark.tier("check")

TEMPLATES = Path(__file__).parents[1] / "support/chat_templates"
# Left recursion, and all that a format might escape, trim or take for the end of its argument.
AWKWARD = r"""
start: " 1" pair~3 "\n"
pair: never "!" | mark mark
never: never "?"
mark: "\"" | "\\" | "\n" | "<" | "é" | "'," | "\t"
"""


def custom(syntax, definition, name="patch"):
    grammar = {"type": "grammar", "syntax": syntax, "definition": definition}
    return {"type": "custom", "name": name, "description": "Runs it.", "format": grammar}


def input_of(server, tool, prompt="Go.", **options):
    options = {"tool_choice": "required", "parallel_tool_calls": False} | options
    response = server.client.responses.create(
        model="m", input=prompt, tools=[tool], max_output_tokens=300, **options
    )
    call = response.output[-1]
    assert (response.status, call.type) == ("completed", "custom_tool_call")
    return call.input


@pytest.fixture(scope="module")
def server(build, tmp_path_factory):
    with start_agent_server(build, tmp_path_factory.mktemp("custom")) as server:
        yield server


def test_an_input_that_fits_comes_as_the_model_wrote_it(server):
    tool = custom("lark", 'start: "*** Begin" LF ("+" /.*/ LF)+\n%import common.LF')
    assert input_of(server, tool, "Patch!", tool_choice="auto") == PATCH


def test_an_input_that_would_not_fit_is_held_to_the_grammar(server):
    pattern = r"\*\*\* End [0-9]{3}"
    assert re.fullmatch(pattern, input_of(server, custom("regex", pattern), "Patch!"))


@pytest.mark.parametrize("template", ["hermes", "delimited", "parameters"])
def test_each_format_of_calls_carries_an_input_that_matches(build, tmp_path, template):
    source = (TEMPLATES / f"{template}.jinja").read_text()
    model = write_scripted(
        tmp_path / "model.gguf", "Hello.", chat_template=source, context_size=2048
    )
    parser = lark.Lark(AWKWARD, lexer="dynamic_complete")
    options = {"reasoning": {"effort": "none"}, "temperature": 2}
    with Server(build, "-m", model, "-t", 1) as server:
        tool = custom("lark", AWKWARD)
        inputs = {input_of(server, tool, extra_body={"seed": n}, **options) for n in range(8)}
    assert len(inputs) > 1
    for text in inputs:
        parser.parse(text)


def test_the_model_reads_the_grammar_once(server):
    prompt = prompt_of(server, "/v1/responses", {"input": "Hi", "tools": [custom("regex", "x{7}")]})
    assert prompt.count("x{7}") == 1
    assert '"properties": {"input": {"type": "string"}}' in prompt


@pytest.mark.parametrize(
    ("tool", "message"),
    [
        (custom("lark", "start: A\n%declare A"), "tool 'patch': line 2 of the grammar: %declare"),
        (custom("regex", r"\bword"), "a word boundary cannot be enforced"),
        (custom("ebnf", "a"), r"tools\[0\].format.syntax"),
        (custom("lark", ""), r"tools\[0\].format.definition"),
        (custom("lark", "#" * 200000), "1 to 131072 bytes"),
    ],
    ids=["lark", "regex", "syntax", "empty", "long"],
)
def test_a_grammar_that_cannot_be_enforced_is_refused(server, tool, message):
    with pytest.raises(openai.BadRequestError, match=message):
        input_of(server, tool)


@pytest.mark.parametrize(("pattern", "wanted"), [("(?s).+", PATCH), (r'\}"\}\\', '}"}\\')])
def test_chat_completions_calls_a_custom_tool_and_takes_the_call_back(server, pattern, wanted):
    grammar = {"type": "grammar", "grammar": {"syntax": "regex", "definition": pattern}}
    mention = {"type": "custom", "custom": {"name": "patch"}}
    tool = {"type": "custom", "custom": {"name": "patch", "format": grammar}}
    messages = [{"role": "user", "content": "Patch!"}]
    body = {"model": "m", "messages": messages, "tools": [tool], "tool_choice": mention}
    body |= {"parallel_tool_calls": False, "reasoning_effort": "none", "seed": 1}
    message = server.client.chat.completions.create(**body).choices[0].message
    (call,) = message.tool_calls
    assert (call.type, call.custom.name, call.custom.input) == ("custom", "patch", wanted)
    chunks = server.client.chat.completions.create(**body, stream=True)
    deltas = [delta for chunk in chunks for delta in chunk.choices[0].delta.tool_calls or []]
    assert (deltas[0].type, deltas[0].custom["name"]) == ("custom", "patch")
    assert "".join(delta.custom["input"] for delta in deltas) == wanted
    prompt = prompt_of(
        server, "/v1/chat/completions", {"messages": [*messages, message.to_dict()] + messages}
    )
    assert spell_call("patch", input=wanted) in prompt


@pytest.mark.tier("full")
def test_a_real_model_answers_within_the_grammar(build, granite):
    with Server(build, "-m", granite) as server:
        tool = custom("lark", SUMS, "calculate")
        assert input_of(server, tool, "Calculate 17 + 4.", temperature=0) == "17 + 4"
        tool = custom("regex", MEETING, "save_date")
        date = input_of(server, tool, "Save this date: Friday the 7th, 10 am.", temperature=0)
        assert re.fullmatch(MEETING, date)
