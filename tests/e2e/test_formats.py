"""response_format and grammar, on models that would not keep to them by themselves."""

import json
import re

import jsonschema
import pydantic
import pytest
from support.server import Server
from support.tiny_models import CHAT_TEMPLATE, IM_END, write_llama, write_scripted

pytestmark = pytest.mark.tier("check")

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
HI = [{"role": "user", "content": "Hi"}]
# Random weights would otherwise take hundreds of tokens to close a string or a list.
HURRY = {str(ord(closer)): 3 for closer in '"]}'}


def record(**properties):
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


SCHEMAS = {
    "scalars": record(a={"type": "number"}, b={"type": "boolean"}, c={"type": ["string", "null"]}),
    "bounds": record(
        age={"type": "integer", "minimum": -17, "exclusiveMaximum": 130},
        name={"type": "string", "minLength": 2, "maxLength": 5},
    ),
    "late_definitions": {
        "type": "array",
        "items": {"$ref": "#/$defs/pair"},
        "minItems": 1,
        "maxItems": 3,
        "$defs": {"pair": record(side={"$ref": "#/$defs/side"}), "side": {"enum": ["l", "r", 7]}},
    },
    "recursion": record(next={"anyOf": [{"$ref": "#"}, {"type": "null"}]}),
    "pattern": {"type": "string", "pattern": "^[A-Zé]{2}-\\d{3}$"},
    "tuple": {
        "type": "array",
        "prefixItems": [{"const": {"漢": '"\\'}}, {"type": "integer"}],
        "items": False,
        "minItems": 2,
    },
    "optional": record(a={"type": "null"}, b={"type": "string"}, c={"const": 1})
    | {"required": ["b"]},
    "map": {"type": "object", "additionalProperties": {"type": "boolean"}},
    "union": {"oneOf": [record(kind={"const": "x"}), record(kind={"const": "y"}, z={})]},
    "set": {"items": {"enum": ["a", "ab", 1, 10]}, "uniqueItems": True, "minItems": 3},
    "tenths": {"type": "number", "multipleOf": 0.1, "minimum": 0, "maximum": 9},
    "intersection": {"allOf": [{"type": "integer", "minimum": 5}, {"maximum": 1200}]},
}


def held_to(schema, strict=True):
    wrapper = {"name": "answer", "schema": schema, "strict": strict}
    return {"response_format": {"type": "json_schema", "json_schema": wrapper}}


def sample(server, count, **fields):
    """The texts of `count` answers, which all have to end by themselves."""
    body = {"messages": HI, "n": count, "seed": 1, "max_tokens": 2000, "logit_bias": HURRY}
    choices = server.json(CHAT, body | fields)["choices"]
    assert [choice["finish_reason"] for choice in choices] == ["stop"] * count
    return [choice["message"]["content"] for choice in choices]


@pytest.mark.parametrize("name", SCHEMAS)
def test_hundred_samples_of_random_weights_are_valid(tiny_server, name):
    texts = sample(tiny_server, 100, **held_to(SCHEMAS[name]))
    validator = jsonschema.Draft202012Validator(SCHEMAS[name])
    for text in texts:
        validator.validate(json.loads(text))
    assert len(set(texts)) > 10


def test_format_follows_thinking_that_is_closed_by_force(build, tmp_path):
    path = write_llama(tmp_path / "m.gguf", chat_template=CHAT_TEMPLATE + "<think>")
    fields = held_to(SCHEMAS["bounds"]) | {"thinking_budget_tokens": 7, "presence_penalty": 1}
    with Server(build, "-m", path, "-t", 1) as server:
        texts = sample(server, 50, **fields)
    for text in texts:
        jsonschema.validate(json.loads(text), SCHEMAS["bounds"])
    # In a pool this small, answers give way to each other and resume.
    with Server(build, "-m", path, "-t", 1, "--kv-memory", "128K", "-b", 5) as server:
        assert sample(server, 50, **fields) == texts


def test_json_mode_ends_for_a_model_that_likes_blanks(tiny_server):
    bias = HURRY | {str(ord(blank)): 5 for blank in " \n\t"} | {str(ord('"')): 4}
    for text in sample(tiny_server, 8, response_format={"type": "json_object"}, logit_bias=bias):
        assert isinstance(json.loads(text), dict)
    bias = {str(ord(blank)): 100 for blank in " \n\t"}
    (text,) = sample(tiny_server, 1, logit_bias=bias, **held_to(record(a={"type": "null"})))
    assert json.loads(text) == {"a": None}


def test_stop_tokens_never_leave_a_broken_text(tiny_server):
    texts = sample(tiny_server, 30, grammar='root ::= "ab"+', stop_token_ids=[ord("b"), 256])
    assert all(re.fullmatch("(ab)+", text) for text in texts)


def test_stop_strings_never_leave_broken_json(tiny_server):
    schema = record(a={"enum": ["b", "ba"]})
    for text in sample(tiny_server, 4, stop=["b", "}"], **held_to(schema)):
        assert json.loads(text)["a"] in ("b", "ba")


def test_grammar_ends_the_answer_even_if_end_tokens_are_ignored(tiny_server):
    assert sample(tiny_server, 1, grammar='root ::= "🦙"', ignore_eos=True) == ["🦙"]


def test_answer_that_is_cut_short_says_so(tiny_server):
    body = {"prompt": "Hi", "grammar": 'root ::= "xyz"', "max_tokens": 2}
    (choice,) = tiny_server.json(COMPLETIONS, body)["choices"]
    assert (choice["text"], choice["finish_reason"]) == ("xy", "length")


def test_other_servers_spellings_give_the_same_answers(tiny_server):
    schema = SCHEMAS["bounds"]
    expected = sample(tiny_server, 2, **held_to(schema))
    for fields in (
        {"json_schema": schema},
        {"response_format": {"type": "json_object", "schema": schema}},
        {"guided_json": json.dumps(schema)},
        {"structured_outputs": {"json": schema}},
    ):
        assert sample(tiny_server, 2, **fields) == expected


def test_official_client_parses_a_model_class(tiny_server):
    class Pet(pydantic.BaseModel):
        legs: int = pydantic.Field(ge=0, le=8)
        names: list[str] = pydantic.Field(max_length=2)

    arguments = {"model": "any", "messages": HI, "seed": 2, "logit_bias": HURRY}
    completions = tiny_server.client.chat.completions
    pet = completions.parse(response_format=Pet, **arguments).choices[0].message.parsed
    assert isinstance(pet, Pet)
    with completions.stream(response_format=Pet, **arguments) as stream:
        assert stream.get_final_completion().choices[0].message.parsed == pet


def test_official_client_parses_a_class_with_urls(build, tmp_path):
    class Links(pydantic.BaseModel):
        home: pydantic.HttpUrl
        more: list[pydantic.HttpUrl]

    links = Links(home="https://example.com/", more=["http://example.org/a?b=c"])
    with Server(
        build, "-m", write_scripted(tmp_path / "m.gguf", links.model_dump_json()), "-t", 1
    ) as server:
        reply = server.client.chat.completions.parse(
            model="any", messages=[{"role": "user", "content": "Hi"}], response_format=Links
        )
    assert reply.choices[0].message.parsed == links


@pytest.mark.parametrize("stream", [False, True])
def test_faulty_grammar_is_refused_before_any_event(tiny_server, stream):
    body = {"messages": HI, "grammar": "root ::= missing", "stream": stream}
    error = tiny_server.json(CHAT, body, status=400)["error"]
    assert "missing" in error["message"] and error["param"] == "grammar"


@pytest.mark.parametrize("route", [CHAT, COMPLETIONS])
def test_grammar_may_not_use_the_elements_that_schemas_compile_to(tiny_server, route):
    body = {"messages": HI, "prompt": "Hi", "grammar": 'root ::= "[" %unique "1]"'}
    assert "stray '%'" in tiny_server.json(route, body, 400)["error"]["message"]
    assert sample(tiny_server, 1, grammar='root ::= "%" [%] # 100%') == ["%%"]


def test_bias_cannot_break_a_grammar(tiny_server):
    bias = {str(IM_END): 100, str(ord("x")): -100}
    assert sample(tiny_server, 1, grammar='root ::= "x" "y"?', logit_bias=bias) == ["x"]
