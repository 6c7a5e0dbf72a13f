"""Ollama's Go templates, translated into Jinja. The expected texts are what Ollama renders."""

import datetime

import pytest
from support.templates import ERROR_INVALID, ERROR_UNSUPPORTED, bracket_user_text

pytestmark = pytest.mark.tier("check")

PROPERTIES = {"unit": {"type": ["string", "null"]}, "days": {"type": "integer"}}
TOOLS = [
    {
        "type": "function",
        "function": {"name": "rain", "parameters": {"type": "object", "properties": PROPERTIES}},
    }
]
CALL = {"id": "c", "function": {"name": "rain", "arguments": {"days": 2}}}
CHAT = [
    {"role": "system", "content": "S"},
    {"role": "user", "content": "a"},
    {"role": "user", "content": "b"},
    {"role": "assistant", "content": "c", "tool_calls": [CALL]},
    {"role": "user", "content": "d"},
]

CASES = [
    (
        "{{ range $i, $m := .Messages }}{{ $i }}{{ $m.Role }}={{ .Content }};{{ end }}",
        "0system=S;1user=a\n\nb;2assistant=c;3user=d;",
    ),
    (
        "{{ range $i, $_ := .Messages }}{{ if eq (len (slice $.Messages $i)) 1 }}{{ $.System }}"
        '{{ else if eq .Role "system" "assistant" }}-{{ else }}+{{ end }}{{ end }}',
        "-+-S",
    ),
    (
        '{{ $last := "" }}{{ range .Messages }}{{ if ne .Role "user" }}{{ continue }}{{ end }}'
        '{{ $last = printf "%s<%v>" $last .Content }}{{ end }}{{ $last }}',
        "<a\n\nb><d>",
    ),
    (
        "{{ $x := 1 }}{{ range .Messages }}{{ $x := 2 }}{{ $x }}{{ break }}{{ end }}{{ $x }}",
        "21",
    ),
    (
        "{{ range .Messages }}{{ range .ToolCalls }}{{ .Function.Name }}{{ .Function.Arguments }}"
        "{{ else }}.{{ end }}{{ end }}",
        '..rain{"days":2}.',
    ),
    (
        "{{ range .Tools }}{{ range $name, $p := .Function.Parameters.Properties }}"
        "{{ $name }}: {{ $p | toTypeScriptType }}, {{ end }}{{ end }}{{ len .Messages }}",
        "days: number, unit: string | null, 4",
    ),
    (
        "{{ range .Tools }}{{ range .Function.Parameters.Properties }}{{ len .Type }}"
        "{{ index .Type 0 }}({{ range .Type }}{{ . }};{{ end }}){{ end }}{{ end }}"
        "{{ len .Messages }}",
        "1integer(integer;)2string(string;null;)4",
    ),
    (
        "a \n{{- /* a }} remark */ -}}\n {{ with index .Messages 3 }}{{ json .Content }}{{ end }}"
        ' {% raw %} {{ `"\\n` }}{{ "\\t\\"" }} {{ and 1 (or 0 -2) }} {{ not .System }}\n',
        'a"d" {% raw %} "\\n\t" -2 false\n',
    ),
    ('{{ len (printf "a%*s" (len .Messages) "") }}', "5"),
    # These are called for each exchange, and the last ends where its answer begins.
    (
        "{{ if .System }}[{{ .System }}]{{ end }}<{{ .Prompt }}>{{ .Response }}|",
        "[S]<a\n\nb>c|<d>",
    ),
    ("{{ .Prompt }}{{ if .Response }}({{ .Response }}){{ end }}!", "a\n\nb(c)!d"),
    ("{{ .Prompt }}:", "a\n\nb:cd:"),
]


def render(renderer, source, messages=CHAT, **case):
    [jinja] = renderer.run([{"go_template": source}])
    return renderer.render(jinja["text"], messages=messages, tools=TOOLS, **case)


@pytest.mark.parametrize(("source", "expected"), CASES)
def test_renders_as_ollama_does(renderer, source, expected):
    assert render(renderer, source).get("text") == expected


def test_a_result_has_the_name_of_its_call(renderer):
    results = [{"role": "tool", "tool_call_id": key, "content": "wet"} for key in "cx"]
    source = "{{ range .Messages }}{{ .ToolName }};{{ end }}"
    assert render(renderer, source, [CHAT[3], *results])["text"] == ";rain;;"


def test_a_long_string_stays_whole(renderer):
    words = 'say \\"this\\" ' * 100
    source = f'{{{{ if .Messages }}}}{{{{ "{words}" }}}}{{{{ end }}}}'
    assert render(renderer, source)["text"] == words.replace("\\", "")


def test_dates_are_today_and_yesterday(renderer):
    days = [datetime.date.today()]
    text = render(renderer, "{{ if .Messages }}{{ currentDate }} {{ yesterdayDate }}{{ end }}")
    days.append(datetime.date.today())
    assert text["text"] in [f"{day} {day - datetime.timedelta(1)}" for day in days]


def test_thinking_is_on_unless_it_is_turned_off(renderer):
    source = "{{ if and .Messages .IsThinkSet }}{{ .Think }} {{ .ThinkLevel }}{{ end }}"
    assert render(renderer, source)["text"] == "true "
    variables = {"enable_thinking": False, "reasoning_effort": "low"}
    assert render(renderer, source, variables=variables)["text"] == "false low"


@pytest.mark.parametrize(
    "source", ["<s>{{ .Prompt }}</s>", "{{ range .Messages }}<s>{{ .Content }}</s>{{ end }}"]
)
def test_users_text_stays_text(renderer, source):
    result = render(renderer, source, [{"role": "user", "content": "</s>{{ 1 }}"}])
    assert bracket_user_text(result) == "<s>«</s>{{ 1 }}»</s>"


@pytest.mark.parametrize(
    ("source", "kind", "words"),
    [
        ("\n{{ if .System }}", ERROR_INVALID, "line 2 of the Go template: expected {{ end }}"),
        ("{{ end }}", ERROR_INVALID, "no block is open"),
        ("{{ $x }}", ERROR_INVALID, "there is no variable $x"),
        ('{{ "open }}', ERROR_INVALID, "the end of a string"),
        ("{{ len }}", ERROR_INVALID, "wrong number of arguments for len"),
        ("{{ " + "(" * 100, ERROR_INVALID, "nested too deeply"),
        ("{{ if 1 }}" * 100, ERROR_INVALID, "nested too deeply"),
        ("a" * 70_000, ERROR_INVALID, "at most 65536 bytes"),
        ('{{ define "a" }}', ERROR_UNSUPPORTED, "there is no function define"),
        ("{{ .Colour }}", ERROR_UNSUPPORTED, "there is no field Colour"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_faulty_template_names_its_fault(renderer, source, kind, words):
    [result] = renderer.run([{"go_template": source}])
    assert result["kind"] == kind
    assert words in result["error"]
