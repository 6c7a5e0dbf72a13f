"""A scripted model that thinks and calls tools, and what the tests of agents' dialects share."""

import itertools
import json
import re

from support.server import Server
from support.tiny_models import write_scripted

TEMPLATE = r"""
{%- for tool in tools or [] %}{{ tool.function | tojson + '\n' }}{% endfor %}
{%- for message in messages %}
    {{- '<|im_start|>' + message.role + '\n' }}
    {%- if message.tool_call_id %}{{ message.tool_call_id + ': ' }}{% endif %}
    {%- if message.reasoning_content %}
        {{- '<think>\n' + message.reasoning_content + '\n</think>\n\n' }}
    {%- endif %}
    {{- message.content }}
    {%- for call in message.tool_calls or [] %}
        {{- '<tool_call>\n{"name": "' + call.function.name + '", "arguments": ' }}
        {{- call.function.arguments | tojson + '}\n</tool_call>' }}
    {%- endfor %}
    {{- '<|im_end|>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}
    {{- '<|im_start|>assistant\n' }}
    {%- if enable_thinking is false %}{{ '<think>\n\n</think>\n\n' }}{% endif %}
{%- endif %}"""

CITY = {
    "type": "object",
    "properties": {"city": {"type": "string"}},
    "required": ["city"],
    "additionalProperties": False,
}
GREETING = "Hello, 🦙 and 漢!"
THOUGHT = "Two cities need two calls."
PATCH = '*** Begin\n+print("🦙")\n'
FORECAST = "It is mild in Lima."


def spell_call(name, **arguments):
    call = json.dumps({"name": name, "arguments": arguments}, ensure_ascii=False)
    return f"<tool_call>\n{call}\n</tool_call>"


LIMA, OSLO = (spell_call("weather", city=city) for city in ("Lima", "Oslo"))
# The model says GREETING, unless its prompt holds one of these. A later one wins.
CUES = {
    "Lima?": LIMA,
    "Both?": f"<think>\n{THOUGHT}\n</think>\n\nOne moment.\n{LIMA}\n{OSLO}",
    "Ponder!": f"<think>\n{THOUGHT}\n</think>\n\n{GREETING}",
    "Patch!": spell_call("patch", input=PATCH),
    "Route?": spell_call("maps.route", city="Cusco"),
    "21 C": FORECAST,
}
CONTEXT_SIZE = 2048


def start_agent_server(build, folder, *arguments):
    model = write_scripted(
        folder / "agent.gguf", GREETING, CUES, chat_template=TEMPLATE, context_size=CONTEXT_SIZE
    )
    return Server(build, "-m", model, "-t", 1, "--log-prompts", *arguments)


def named_events(server, path, body):
    """Streams `body`, checks that each event is named by its type, and returns them parsed."""
    response = server.request("POST", path, body | {"stream": True})
    assert response.status == 200, response.body
    assert response.headers["Content-Type"] == "text/event-stream"
    *frames, rest = response.body.decode().split("\n\n")
    assert rest == ""
    pairs = [re.fullmatch(r"event: (\S+)\ndata: (.*)", frame).groups() for frame in frames]
    events = [json.loads(data) for _, data in pairs]
    assert [name for name, _ in pairs] == [event["type"] for event in events]
    return events


def outline(events):
    """The events' types, with each run of one type as one."""
    return [kind for kind, _ in itertools.groupby(event["type"] for event in events)]


def turn(role, text):
    return f"<|im_start|>{role}\n{text}<|im_end|>\n"


def prompt_of(server, path, body):
    """Sends `body`, and returns the prompt that the model read."""
    reply = server.json(path, body)
    return json.loads(server.wait_for_log(rf"prompt of {reply['id']}: (.*)")[1])
