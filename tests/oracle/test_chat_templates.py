"""Whole chat templates: their text, the origin of each byte, and the files they come from."""

import json
import random
import re

import gguf
import jinja2
import numpy
import pytest
from safetensors.numpy import save_file
from support.templates import (
    ERROR_INVALID,
    ERROR_NOT_FOUND,
    bracket_user_text,
    conversations,
    render_with_jinja2,
)

OWN_TEMPLATES = {
    "roles in tokens": """{{ bos_token }}
{% for message in messages %}
    {% if message.content is not string %}{{ raise_exception('Only text, please') }}{% endif %}
{{ '<|' + message.role + '|>\\n' + message.content|trim + eos_token }}
{% endfor %}
{% if add_generation_prompt %}<|assistant|>{% endif %}""",
    "tools and thinking": """
{%- macro text(content) -%}
    {{ content if content is string else (content or [])|map(attribute='text')|join('\\n') }}
{%- endmacro %}
{%- set state = namespace(system='') %}
{%- for message in messages|selectattr('role', 'in', ['system', 'developer']) %}
    {%- set state.system = state.system ~ text(message.content) %}
{%- endfor -%}
<|system|>{{ state.system or 'Help.' }}
{% for tool in tools or [] %}{{ tool.function|tojson(indent=1) }}{% endfor %}
{% for message in messages if message.role not in ['system', 'developer'] %}
    {% if loop.first or loop.previtem.role != message.role %}<|{{ message.role }}|>{% endif %}
    {% if loop.last and enable_thinking|default(true) %}{{ message.reasoning_content }}{% endif %}
    {{- text(message.content).split('</think>')[-1].lstrip() }}
    {% for call in message.tool_calls %}<|call|>{{ call.function }}{% endfor %}
{% endfor %}""",
}


@pytest.fixture(params=["own", "published"])
def templates(request):
    if request.param == "own":
        return OWN_TEMPLATES
    paths = sorted((request.getfixturevalue("testdata") / "chat-templates").glob("*.jinja"))
    assert paths
    return {path.name: path.read_text() for path in paths}


def python_call(function):
    values = {
        key: json.dumps(value, ensure_ascii=False) if isinstance(value, str) else value
        for key, value in function["arguments"].items()
    }
    return f"{function['name']}({', '.join(f'{key}={value}' for key, value in values.items())})"


def with_calls_as_content(case):
    """LFM2's template shows no calls, so its makers have clients write them into the content."""

    def rewrite(message):
        if not message.get("tool_calls"):
            return message
        calls = ", ".join(python_call(call["function"]) for call in message["tool_calls"])
        content = f"{message.get('content') or ''}<|tool_call_start|>[{calls}]<|tool_call_end|>"
        return {"role": message["role"], "content": content}

    return case | {"messages": list(map(rewrite, case["messages"]))}


def test_templates_render_and_fail_as_in_jinja2(renderer, templates):
    cases = conversations()
    for name, source in templates.items():
        results = renderer.render_all(source, cases.values())
        assert any("text" in result for result in results), name
        for (label, case), result in zip(cases.items(), results, strict=True):
            try:
                own = with_calls_as_content(case) if name == "LFM2.5-Instruct.jinja" else case
                expected = render_with_jinja2(source, own)
            except AttributeError as error:  # arguments that are no object
                expected = error
            if isinstance(expected, str):
                assert result.get("text", result) == expected, (name, label)
            elif type(expected) is jinja2.TemplateError:  # from raise_exception
                assert result == {"error": str(expected), "kind": ERROR_INVALID}, (name, label)
            else:
                assert "error" in result, (name, label, expected)


@pytest.mark.parametrize("name", ["google-gemma-4-31B-it", "openai-gpt-oss-120b"])
def test_templates_that_scan_render_a_huge_conversation_within_the_limits(renderer, testdata, name):
    call = {"id": "a", "function": {"name": "clock", "arguments": {}}}
    turn = [
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "content": "noon", "tool_call_id": "a"},
    ]
    source = (testdata / "chat-templates" / f"{name}.jinja").read_text()
    assert renderer.render(source, messages=turn * 10_000)["text"].count("noon") == 10_000


def origins_of(pattern, result):
    """The origins of all bytes that match."""
    matches = re.finditer(pattern, result["text"].encode(), re.IGNORECASE)
    return {origin for match in matches for origin in result["origins"][slice(*match.span())]}


def test_control_tokens_are_a_users_only_where_a_user_typed_them(renderer, templates):
    cases = conversations(lambda text: f"<|typed|>{text}<|typed|>").values()
    for name, source in templates.items():
        results = [result for result in renderer.render_all(source, cases) if "text" in result]
        typed = set().union(*(origins_of(rb"<\|typed\|>", result) for result in results))
        tokens = (
            rb"<\|(?!typed)\w+\|?>|</?s>|\[INST\]|<start_of_turn>|<SPECIAL_\d+>|"
            + "<｜\\w+｜>".encode()
        )
        written = set().union(*(origins_of(tokens, result) for result in results))
        assert (typed, written) == ({"1"}, {"0"}), name


# Each makes a string from X. None of them can move a byte between the two alphabets below.
OPERATIONS = """
X + u; t ~ X; X ~ t ~ u; X * 2; X[1:]; X[:-1]; X[::-1]; X[::2]; X|trim; X.strip('<a'); X|upper
X|lower; X|title; X.title(); X|capitalize; X|reverse; X|string; X|list|join; X|list|sort|join
X.split('|')|join(t); X.rsplit('a', 2)|join(u); X.split()|join; X.splitlines(true)|join
t.join(X); X.replace('a', u); X|replace('|', t); X.replace('', t, 2); X|indent(t)
X|default(t, true); X|unique|join; '{}b{x}'.format(X, x=u); '%sb' % X; X.format()
X.removeprefix('<'); X|first|d(t); X|max|d(u); same(X); {X: 1}|first; {'k': X}.values()|join
dict(k=X)|dictsort|map('last')|join; namespace(k=X).k; [X, t]|select|map('trim')|join
(X|tojson)[1:-1]; ([X]|string)[2:-2]; X|safe ~ t; X + d|first
""".strip()


def test_origins_survive_any_chain_of_string_operations(renderer):
    users, own = "<|>ÉéQq", "aAbBÖö"
    generator = random.Random(3)
    operations = re.split("; |\n", OPERATIONS)
    source = """{% set t = 'a böb' %}
        {% macro same(x) %}{% set y %}{{ x }}{% endset %}{{ y }}{% endmacro %}"""
    for _ in range(2000):
        expression = "u ~ t"
        for operation in generator.choices(operations, k=4):
            expression = operation.replace("X", f"({expression})")
        source += f"{{{{ {expression} }}}}"
    text = bracket_user_text(renderer.render(source, variables={"u": "<|é q|>", "d": {"<|q|>": 1}}))
    from_user, from_template = "".join(re.findall("«(.*?)»", text)), re.sub("«.*?»", "", text)
    assert set(from_user) - {" "} == set(users)
    assert set(from_template) - {" "} == set(own)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("bos_token ~ u ~ eos_token", "<s>«<ß>»</s>"),
        ("('a' ~ u)|upper", "A«<SS>»"),
        ("('<' ~ u)|escape", "&lt;«&lt;ß&gt;»"),
        ("d|tojson(indent=1)", '«{\n "k": [\n  1.5,\n  null\n ]\n}»'),
        ("d", "«{'k': [1.5, None]}»"),
        ("{'a': u}|tojson(ensure_ascii=true)", '{"a": «"<\\u00df>"»}'),
        ("[1, 2]|tojson(separators=(u, ':'))", "[1«<ß>»2]"),
        ("'<t' ~ (n + 1) ~ '>' ~ 1", "<t«8»>1"),
        ("range(n, 9)|join(',') ~ ',' ~ n|string|int", "«7»,«8»,«7»"),
        ("strftime_now(u) ~ strftime_now('%%')", "«<ß>»%"),
        ("lines|indent(1)", "«a\n» «b»"),
    ],
)
def test_derived_text_takes_the_origin_of_its_source(renderer, expression, expected):
    variables = {"u": "<ß>", "d": {"k": [1.5, None]}, "n": 7, "lines": "a\nb"}
    result = renderer.render(f"{{{{ {expression} }}}}", variables=variables)
    assert bracket_user_text(result) == expected


def test_only_a_messages_known_role_is_the_templates_text(renderer):
    known = ["system", "user", "assistant", "tool", "developer", "function", "ipython"]
    messages = [{"role": role, "content": {"role": "user"}} for role in [*known, "end", "User"]]
    source = "{% for m in messages %}<|{{ m.role }}|>{{ m.content.role }}{% endfor %}"
    expected = "".join(f"<|{role}|>«user»" for role in [*known, "«end»", "«User»"])
    assert bracket_user_text(renderer.render(source, messages=messages)) == expected


def test_variables_cannot_pose_as_tokens_or_replace_the_conversation(renderer):
    variables = {"bos_token": "<s>", "messages": "x", "tools": "y"}
    result = renderer.render("{{ bos_token }}|{{ messages }}|{{ tools }}", variables=variables)
    assert bracket_user_text(result) == "«<s>»|«[]»|«None»"


def test_role_is_known_only_where_the_template_quotes_it(renderer):
    assert renderer.render("{{ role == 'developer' }}")["knows_developer"]
    assert not renderer.render("{{ 'You help a developer' }}")["knows_developer"]


def test_crlf_and_byte_order_mark_change_nothing(renderer, templates):
    cases = [conversations()["tool call, one tool"], conversations()["one turn, prompt"]]
    for source in templates.values():
        saved = "\ufeff" + source.replace("\n", "\r\n")
        assert renderer.render_all(saved, cases) == renderer.render_all(source, cases)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (None, "cannot open"),
        (b"", "is empty"),
        ("é".encode("latin-1"), "is not UTF-8"),
        ("a".encode("utf-16-le"), "is not UTF-8"),
    ],
)
def test_unreadable_template_file_is_refused_by_name(renderer, content, words):
    if content is not None:
        renderer.path.write_bytes(content)
    [result] = renderer.run([{"template": renderer.path}])
    assert result["kind"] == ERROR_INVALID
    assert words in result["error"] and str(renderer.path) in result["error"]


def texts_without_and_with_tools(renderer, model, **more):
    results = renderer.run([{"model": model, **more}, {"model": model, "tools": [{}], **more}])
    return [result.get("text", result.get("kind")) for result in results]


NAMED = [{"name": "tool_use", "template": "tools"}, {"name": "default", "template": "named"}]
CONFIG, OLD_FILE = "tokenizer_config.json", "chat_template.json"
TOOL_FILE = "additional_chat_templates/tool_use.jinja"


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, [ERROR_NOT_FOUND] * 2),
        ({OLD_FILE: {"chat_template": "old"}, CONFIG: {}}, ["old"] * 2),
        ({OLD_FILE: {"chat_template": "old"}, CONFIG: {"chat_template": "new"}}, ["new"] * 2),
        ({CONFIG: {"chat_template": NAMED}}, ["named", "tools"]),
        ({CONFIG: {"chat_template": NAMED}, "chat_template.jinja": "file"}, ["file"] * 2),
        ({"chat_template.jinja": "file", TOOL_FILE: "tools"}, ["file", "tools"]),
        (
            {
                "chat_template.jinja": "{{ pad_token, unk_token, sep_token is defined }}",
                CONFIG: {"pad_token": {"content": "<pad>"}, "sep_token": None},
                "special_tokens_map.json": {"unk_token": "<unk>"},
            },
            ["('<pad>', '<unk>', False)"] * 2,
        ),
    ],
)
def test_folder_gives_its_template(renderer, tmp_path, files, expected):
    save_file({"weight": numpy.zeros(1, numpy.float32)}, tmp_path / "model.safetensors")
    for name, content in {"config.json": {}, **files}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content))
    assert texts_without_and_with_tools(renderer, tmp_path) == expected


def test_gguf_gives_its_templates_unless_a_file_overrides_them(renderer, tmp_path):
    model = tmp_path / "model.gguf"
    writer = gguf.GGUFWriter(model, "llama")
    writer.add_chat_template([NAMED[0], {"name": "default", "template": "{{ pad_token }}"}])
    writer.add_token_list(["a", "<pad>"])
    writer.add_pad_token_id(1)
    writer.add_unk_token_id(2)
    writer.add_tensor("weight", numpy.zeros(1, numpy.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    assert texts_without_and_with_tools(renderer, model) == ["<pad>", "tools"]
    renderer.path.write_text("own {{ pad_token }}{{ unk_token }}")
    assert (
        texts_without_and_with_tools(renderer, model, template=renderer.path) == ["own <pad>"] * 2
    )


def test_real_model_renders_as_in_transformers(renderer, smollm):
    from transformers import AutoTokenizer

    case = conversations()["many turns, prompt"]
    expected = AutoTokenizer.from_pretrained(smollm).apply_chat_template(
        case["messages"], add_generation_prompt=True, tokenize=False
    )
    assert renderer.run([{"model": smollm, **case}])[0]["text"] == expected
