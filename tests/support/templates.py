"""Renders chat templates with pagoda and with Jinja2, and has conversations to render."""

import functools
import itertools
import json
import re
import subprocess

from jinja2.sandbox import SandboxedEnvironment

# As in base/error.h.
ERROR_INVALID, ERROR_UNSUPPORTED, ERROR_NOT_FOUND = 1, 2, 3


class Renderer:
    """pagoda's side. A case is a dict, as tests/tools/render_chat.c describes it."""

    def __init__(self, build, folder):
        self.tool = build / "tests/tools/render_chat"
        self.path = folder / "template.jinja"

    def run(self, cases):
        text = json.dumps([{"messages": [], **case} for case in cases], default=str)
        done = subprocess.run([self.tool], input=text.encode(), stdout=subprocess.PIPE, check=True)
        return [json.loads(line) for line in done.stdout.splitlines()]

    def render_all(self, source, cases):
        self.path.write_bytes(source.encode())
        return self.run([{"template": self.path, **case} for case in cases])

    def render(self, source, **case):
        return self.render_all(source, [case])[0]


@functools.cache
def compile_with_jinja2(source):
    from transformers.utils.chat_template_utils import _compile_jinja_template

    template = _compile_jinja_template(source)
    # pagoda lets a namespace's list change, as Jinja2 does outside its immutable sandbox.
    if re.search(r"\w\.\w+\.append\(", source) and "namespace(" in source:
        template.environment.is_safe_attribute = functools.partial(
            SandboxedEnvironment.is_safe_attribute, template.environment
        )
    return template


def render_with_jinja2(source, case):
    """The text, or the exception."""
    variables = {"bos_token": "<s>", "eos_token": "</s>", "documents": None}
    variables |= case.get("variables", {})
    try:
        return compile_with_jinja2(source).render(
            variables,
            messages=case.get("messages", []),
            tools=case.get("tools"),
            add_generation_prompt=case.get("add_generation_prompt", False),
        )
    except Exception as error:
        return error


def bracket_user_text(result):
    """The rendered text with each run of a user's bytes in «guillemets»."""
    pairs = zip(result["text"].encode(), result["origins"], strict=True)
    text = ""
    for origin, run in itertools.groupby(pairs, key=lambda pair: pair[1]):
        piece = bytes(byte for byte, _ in run).decode()
        text += f"«{piece}»" if origin == "1" else piece
    return text


def tools(say):
    properties = {
        "city": {"type": "string", "description": say("Which city, as in 'Köln'")},
        "unit": {"type": "string", "enum": [say("celsius"), "kelvin"], "default": "kelvin"},
        "days": {"type": "integer", "minimum": 1, "maximum": 14.0, "nullable": True},
        "tags": {"type": "array", "items": {"type": "string"}},
        "any": {"type": "array"},
        "either": {"type": ["string", "null"]},
        "choice": {"oneOf": [{"type": "number"}, {"type": "boolean", "description": "Flag"}]},
        say("place"): {
            "type": "object",
            "description": "Where",
            "properties": {"Lat": {"type": "number"}, "alt": {"type": "number"}},
            "required": ["Lat"],
        },
    }
    simple = {name: properties[name] for name in ["city", "unit"]}
    return [
        {
            "type": "function",
            "function": {
                "name": say(name),
                "description": say('Tells the "weather" <now> & later'),
                "parameters": {"type": "object", "properties": members, "required": ["city"]},
            },
        }
        for name, members in [("weather", simple), ("forecast", properties)]
    ]


def conversations(say=lambda text: text):
    """Named cases. Every free text in them passes through `say`."""

    def turn(role, content, **more):
        return {"role": role, "content": say(content), **more}

    def parts(role, *texts):
        return {"role": role, "content": [{"type": "text", "text": say(text)} for text in texts]}

    def calling(content, *calls, **more):
        tool_calls = [
            {"id": f"call0000{i}", "type": "function", "function": function}
            for i, function in enumerate(calls)
        ]
        return {"role": "assistant", "content": content, "tool_calls": tool_calls, **more}

    def result(i, content):
        return turn("tool", content, tool_call_id=f"call0000{i}", name=say("weather"))

    arguments = {"city": say("Köln\n"), say("days"): 3, "at": [1.0, 2e-7, None, {"on": True}]}
    call = {"name": say("weather"), "arguments": arguments}
    call_as_text = {**call, "arguments": json.dumps(arguments)}
    system, question = turn("system", "Be brief."), turn("user", " Weather?\n")
    answer, again = turn("assistant", "\nSunny. "), turn("user", "And then?")
    thought = {"reasoning_content": say("\nHmm.\n"), "thinking": say("Hmm.")}
    one_call = [question, calling("", call), result(0, '{"c": 21}')]
    two_calls = [question, calling(say("Wait."), call, call), result(0, "a"), result(1, "b")]
    chats = {
        "empty": [],
        "one turn": [question],
        "system": [system, question],
        "late system": [question, answer, system, again],
        "developer": [turn("developer", "Be kind."), question],
        "strange role": [turn(say("critic"), "No."), question],
        "many turns": [system, question, answer, again, answer, again],
        "ends with an answer": [question, answer],
        "unicode": [turn("user", "\u3000漢字 🦙 é\u0301 \x00\x1f\\ \"'\r\n\u00a0")],
        "inline thinking": [question, turn("assistant", "<think>\nHm\n</think>\n\nYes"), again],
        "thinking": [question, {**answer, **thought}, again, {**answer, **thought}],
        "parts": [parts("system", "S"), parts("user", "A", "B"), parts("assistant", "C"), again],
        "tool call": one_call,
        "tool call and answer": [system, *one_call, answer, again],
        "two tool calls": two_calls,
        "null content": [question, calling(None, call, **thought), result(0, "a")],
        "arguments as text": [question, calling("", call_as_text), result(0, "a")],
    }
    documents = [{"doc_id": 1, "title": say("T"), "text": say("D")}]
    settings = {
        "plain": {},
        "prompt": {"add_generation_prompt": True},
        "one tool": {"add_generation_prompt": True, "tools": tools(say)[:1]},
        "tools": {"add_generation_prompt": True, "tools": tools(say)},
        "thinking on": {
            "add_generation_prompt": True,
            "variables": {
                "enable_thinking": True,
                "thinking": True,
                "reasoning_effort": say("low"),
            },
        },
        "thinking off": {
            "add_generation_prompt": True,
            "variables": {"enable_thinking": False, "date_string": say("1 May")},
        },
        "documents": {
            "variables": {"documents": documents, "builtin_tools": ["browser", "python"]}
        },
    }
    return {
        f"{chat}, {setting}": {"messages": chats[chat], **settings[setting]}
        for chat in chats
        for setting in settings
    }
