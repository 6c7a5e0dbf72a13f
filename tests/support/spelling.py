"""How a template spells a turn, by Jinja2 alone, and the checks that pagoda reads that back."""

import json
import re

from support.templates import render_with_jinja2
from support.turns import calls_of, run_turns, texts, tool, user

PROPERTIES = {
    "city": {"type": "string"},
    "days": {"type": "integer", "minimum": 1, "maximum": 14},
    "fields": {"type": "array", "items": {"type": "string"}},
    "hourly": {"type": "boolean"},
    "place": {
        "type": "object",
        "properties": {"height": {"type": "number"}, "known": {"type": "boolean"}},
        "required": ["height"],
        "additionalProperties": False,
    },
    "unit": {"type": "string", "enum": ["celsius", "kelvin"]},
}
TOOLS = [
    tool(
        "get_weather",
        {name: schema | {"description": "A part"} for name, schema in PROPERTIES.items()},
        ["city"],
        description="Tells the forecast",
    ),
    tool("clock", {}, description="Tells the time"),
]
FORECAST = {
    "city": "Köln's \"}\\\n <b> & 12",
    "days": 3,
    "fields": ["wind", "it's }", 'a "b"\n🦙'],
    "hourly": True,
    "place": {"height": -1.5, "known": False},
    "unit": "kelvin",
}
CALLS = [("get_weather", FORECAST), ("clock", {}), ("get_weather", {"city": "12"})]
WRONG_CALLS = [
    ("get_weather", {"days": 3}),
    ("get_weather", {"city": "a", "days": 15}),
    ("get_weather", {"city": "a", "fields": [1]}),
    ("get_weather", {"city": "a", "place": {"known": True}}),
    ("get_weather", {"city": "a", "unit": "b"}),
    ("rain", {"city": "a"}),
]
QUESTION, THOUGHT, CONTENT = "Is it raining?", "Let me see.\nMaybe.", "It may be, <b>later</b>."
THINKING_ON = {"enable_thinking": True, "thinking": True}
TAG = r"<[^<>=\s]{3,}>|\[[A-Z_/]{3,}\]"


def assistant(calls=(), content="", thought=None):
    """A client's message."""
    message = {"role": "assistant", "content": content}
    if thought:
        message["reasoning_content"] = thought
    if calls:
        message["tool_calls"] = [
            {
                "id": f"call0000{number}",
                "type": "function",
                "function": {"name": name, "arguments": json.dumps(values)},
            }
            for number, (name, values) in enumerate(calls)
        ]
    return message


def results_of(calls):
    return [
        {"role": "tool", "content": "Mild", "tool_call_id": f"call0000{number}"}
        for number in range(len(calls))
    ]


class Speller:
    """A template's file, and what its model's publisher would say of it.

    `ends` are the two tokens that end an answer. `markers` are those around a thought, if any.
    `needs` says what the template must be given: "text" for arguments, "null" for content beside
    calls, thinking "parts", "no tools". `header` is what an answer follows, if the generation
    prompt is not simply its start.
    """

    def __init__(self, build, path, ends, markers=None, needs=(), header=None, variables=None):
        self.build, self.path, self.source = build, path, path.read_text()
        self.ends, self.markers, self.needs, self.header = ends, markers, needs, header
        self.variables = THINKING_ON | (variables or {})
        self.controls = None  # the control tokens, if they are not just the answers' tags

    def shape(self, message):
        message = json.loads(json.dumps(message))
        thought = message.get("reasoning_content")
        if thought and "parts" in self.needs:
            message["content"] = [
                {"type": "thinking", "thinking": thought},
                {"type": "text", "text": message["content"]},
            ]
        elif thought:
            message |= {"thinking": thought, "reasoning": thought}
        for call in message.get("tool_calls", []):
            if "text" not in self.needs:
                call["function"]["arguments"] = json.loads(call["function"]["arguments"])
            else:
                values = json.loads(call["function"]["arguments"])
                call["function"]["arguments"] = json.dumps(values, ensure_ascii=False)
            if "null" in self.needs and not message["content"]:
                message["content"] = None
        return message

    def render(self, messages, prompt=False):
        """The text, or the exception."""
        case = {
            "messages": [self.shape(message) for message in [user(QUESTION), *messages]],
            "tools": None if "no tools" in self.needs else TOOLS,
            "variables": self.variables,
            "add_generation_prompt": prompt,
        }
        return render_with_jinja2(self.source, case)

    def shows(self, message, word):
        text = self.render([message])
        return isinstance(text, str) and word in text.partition(QUESTION)[2]

    def spell(self, message):
        """What a model writes after the generation prompt, up to its end token."""
        prompt, whole = (
            text.partition(QUESTION)[2] for text in (self.render([], True), self.render([message]))
        )
        opener, closer = self.markers or ("\0", "\0")
        if prompt.rstrip().endswith(closer) and opener in prompt:
            prompt = prompt.rstrip().removesuffix(closer).rstrip().removesuffix(opener)
        is_open = prompt.rstrip().endswith(opener)
        header = self.header or prompt.rstrip().removesuffix(opener).rstrip()
        assert self.header or whole.startswith(header)
        answer = whole.partition(header)[2] if header else whole
        answer = answer.removeprefix(prompt.removeprefix(header))
        if is_open:
            answer = answer.lstrip().removeprefix(opener)
            answer = answer if closer in answer else closer + answer
        return re.split("|".join(map(re.escape, self.ends)), answer)[0]

    def run(self, bodies, controls=()):
        bodies = [{"chat_template_kwargs": self.variables} | body for body in bodies]
        return run_turns(self.build, self.path, bodies, [*self.ends, *controls])

    def read(self, messages, **body):
        """What pagoda makes of each message's spelling, where its markers are control tokens."""
        answers = [self.spell(message) for message in messages]
        controls = re.findall(TAG, "".join(answers)) if self.controls is None else self.controls
        controls = set(controls) - {"<b>", "</b>", *self.ends}
        body = {"tools": TOOLS, "answers": answers, "every_cut": True} | body
        [result] = self.run([body], sorted(controls))
        assert "error" not in result, result
        for answer, one in zip(answers, result["answers"], strict=True):
            assert one["stable"] and "error" not in one, answer
            assert one["allowed"] == one["allowed_as_tokens"], answer
            one["text"] = answer
        return result["answers"]

    def check_comes_back(self, messages, **body):
        for message, one in zip(messages, self.read(messages, **body), strict=True):
            sent = [call["function"] for call in message.get("tool_calls", [])]
            assert one["allowed"], one["text"]
            assert calls_of(one) == [(f["name"], json.loads(f["arguments"])) for f in sent], one
            assert "".join(texts(one, "content")).strip() == message["content"], one
            assert "".join(texts(one, "reasoning")) == message.get("reasoning_content", ""), one

    def check_renders_again(self, message, after):
        """Sends back what pagoda read, as a client does."""
        [read] = self.read([message])
        parts = ["".join(texts(read, kind)).strip() for kind in ("content", "reasoning")]
        body = {"messages": [user(QUESTION), assistant(calls_of(read), *parts), *after]}
        if self.shows_tools():
            body["tools"] = TOOLS
        [result] = self.run([body | {"add_generation_prompt": bool(after)}])
        assert result.get("prompt", result) == self.render([message, *after], bool(after))

    def shows_tools(self):
        return "Tells the forecast" in self.render([], True)

    def check_calls(self, most=3):
        """`most` is how many calls the template shows in one message."""
        calls = CALLS[:most]
        messages = [assistant(calls), *(assistant([call]) for call in CALLS)]
        for choice in "auto", "required":
            self.check_comes_back(messages, tool_choice=choice)
        wrong = self.read([assistant([call]) for call in WRONG_CALLS], tool_choice="required")
        assert [one["text"] for one in wrong if one["allowed"]] == []
        self.check_renders_again(assistant(calls), results_of(calls))

    def check_thoughts(self):
        """Returns how many of the two places for a thought the template shows."""
        messages = [assistant(content=CONTENT, thought=THOUGHT), assistant(CALLS[:1], "", THOUGHT)]
        messages = [message for message in messages if self.shows(message, THOUGHT)]
        for message in messages:
            self.check_comes_back([message])
            self.check_renders_again(message, [])
        return len(messages)
