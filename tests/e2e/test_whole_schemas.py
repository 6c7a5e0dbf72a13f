"""An answer that ends by itself fits its whole schema, and a call keeps the model's order."""

import json
from decimal import Decimal

import jsonschema
import pydantic
import pytest
from support.server import Server
from support.tiny_models import write_scripted
from support.turns import own_template, tool

pytestmark = pytest.mark.tier("check")

CHAT, RESPONSES, MESSAGES = "/v1/chat/completions", "/v1/responses", "/v1/messages"
HI = [{"role": "user", "content": "Hi"}]
SET = {"type": "array", "items": {"enum": [1, 2, 3]}, "uniqueItems": True, "minItems": 3}


def typed(schema, **members):
    return {"type": "json_schema", "schema": schema} | members


def wrapped(schema, **members):
    return {"type": "json_schema", "json_schema": {"name": "x", "schema": schema} | members}


FIELDS = {
    "response_format": (CHAT, lambda s: {"response_format": wrapped(s)}),
    "not strict": (CHAT, lambda s: {"response_format": wrapped(s, strict=False)}),
    "no wrapper": (CHAT, lambda s: {"response_format": typed(s)}),
    "json_object": (CHAT, lambda s: {"response_format": typed(s, type="json_object")}),
    "json_schema": (CHAT, lambda s: {"json_schema": s}),
    "guided_json": (CHAT, lambda s: {"guided_json": json.dumps(s)}),
    "structured_outputs": (CHAT, lambda s: {"structured_outputs": {"json": s}}),
    "text.format": (RESPONSES, lambda s: {"text": {"format": typed(s, name="x")}}),
    "chat's field in Responses": (RESPONSES, lambda s: {"response_format": wrapped(s)}),
    "output_config": (MESSAGES, lambda s: {"output_config": {"format": typed(s)}}),
    "vLLM's field in Messages": (MESSAGES, lambda s: {"structured_outputs": {"json": s}}),
}


def ask(server, route, fields, status=200):
    body = {"input": HI} if route == RESPONSES else {"messages": HI, "max_tokens": 200}
    return server.json(route, body | {"model": "any", "seed": 1} | fields, status)


def content_of(route, reply):
    if route == CHAT:
        return reply["choices"][0]["message"]["content"]
    return (reply["output"][0] if route == RESPONSES else reply)["content"][0]["text"]


@pytest.mark.parametrize("name", FIELDS)
def test_schema_is_enforced_or_refused_by_name_under_every_field(tiny_server, name):
    route, fields = FIELDS[name]
    assert sorted(json.loads(content_of(route, ask(tiny_server, route, fields(SET))))) == [1, 2, 3]
    refusal = ask(tiny_server, route, fields({"type": "string", "pattern": r"(a)\1"}), 400)
    assert "'pattern'" in refusal["error"]["message"]


@pytest.mark.parametrize("route", [CHAT, RESPONSES, MESSAGES])
@pytest.mark.parametrize("field", ["regex", "ebnf", "structural_tag"])
def test_format_that_is_not_read_is_refused(tiny_server, route, field):
    assert field in ask(tiny_server, route, {field: "a"}, 400)["error"]["message"]


def test_schema_in_the_place_of_its_wrapper_is_refused(tiny_server):
    fields = {"response_format": {"type": "json_schema", "json_schema": SET}}
    assert "json_schema.schema" in ask(tiny_server, CHAT, fields, 400)["error"]["message"]


def test_item_of_a_prefill_does_not_come_again(tiny_server):
    fields = {"messages": [*HI, {"role": "assistant", "content": "[2, 3,"}], "n": 8}
    for choice in ask(tiny_server, CHAT, fields | {"json_schema": SET})["choices"]:
        assert json.loads("[2, 3," + choice["message"]["content"]) == [2, 3, 1]


def test_drafts_change_no_set(build, tmp_path):
    """A set's items repeat each other's starts, which is what drafts guess from."""
    items = {"enum": [f"the same long start {n}" for n in range(6)]}
    schema = {"items": items, "uniqueItems": True, "minItems": 6}
    path = write_scripted(tmp_path / "m.gguf", json.dumps(items["enum"][:1] * 6))
    answers = []
    for flags in [], ["--no-speculation"]:
        with Server(build, "-m", path, "-t", 1, *flags) as server:
            reply = ask(server, CHAT, {"json_schema": schema, "max_tokens": 900})
        answers.append(content_of(CHAT, reply))
    jsonschema.validate(json.loads(answers[0]), schema)
    assert answers[0] == answers[1]


def test_official_client_parses_what_the_model_meant(build, tmp_path):
    class Order(pydantic.BaseModel):
        tags: set[str]
        price: Decimal
        weight: float = pydantic.Field(multiple_of=0.25)

    said = '{"tags": ["tea", "te", "cup"], "price": "19.99", "weight": 12.75}'
    with Server(build, "-m", write_scripted(tmp_path / "m.gguf", said), "-t", 1) as server:
        reply = server.client.chat.completions.parse(
            model="any", messages=HI, response_format=Order, temperature=0
        )
    assert reply.choices[0].message.parsed == Order.model_validate_json(said)


def test_official_client_parses_a_decimal_that_the_model_began_with_a_sign(build, tmp_path):
    class Order(pydantic.BaseModel):
        price: Decimal

    path = write_scripted(tmp_path / "m.gguf", list('{"price": "$19.99"}'))
    with Server(build, "-m", path, "-t", 1) as server:
        reply = server.client.chat.completions.parse(
            model="any", messages=HI, response_format=Order, temperature=0, max_tokens=200
        )
    assert isinstance(reply.choices[0].message.parsed.price, Decimal)


URL = {"type": "string", "format": "uri", "minLength": 1, "maxLength": 2083}


@pytest.mark.parametrize(
    ("schema", "strict"),
    [
        (URL, True),
        (URL, False),
        ({"type": "string", "format": "ipvanynetwork", "maxLength": 60}, False),
        ({"type": "string", "pattern": r"^[\p{L}\p{N} ]+$", "maxLength": 255}, False),
        ({"type": "integer", "multipleOf": 127}, False),
    ],
)
def test_many_tools_with_costly_keywords_fit_one_request(build, tmp_path, schema, strict):
    template = "{# <tool_call> #}{% for m in messages %}{{ m.content[:20] }}{% endfor %}"
    path = write_scripted(tmp_path / "m.gguf", "ok", chat_template=template)
    tools = [tool(f"f{n}", {"v": schema}, ["v"]) for n in range(100)]
    for each in tools:
        each["function"]["strict"] = strict
    with Server(build, "-m", path, "-t", 1) as server:
        assert content_of(CHAT, ask(server, CHAT, {"tools": tools, "temperature": 0})) == "ok"


def test_call_keeps_the_order_that_the_model_chose(build, tmp_path):
    arguments = '{"limit": 5, "path": "notes.txt", "offset": 40}'
    said = f'<tool_call>\n{{"name": "read", "arguments": {arguments}}}\n</tool_call>'
    path = write_scripted(
        tmp_path / "m.gguf", said, chat_template=own_template("hermes").read_text()
    )
    numbers = dict.fromkeys(["offset", "limit"], {"type": "integer"})
    tools = [tool("read", {"path": {"type": "string"}} | numbers, ["path"])]
    with Server(build, "-m", path, "-t", 1) as server:
        reply = ask(server, CHAT, {"tools": tools, "temperature": 0})
    [call] = reply["choices"][0]["message"]["tool_calls"]
    assert call["function"]["arguments"] == arguments
