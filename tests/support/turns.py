"""Runs tests/tools/turn.c, and has the parts of conversations with tools."""

import json
import subprocess
from pathlib import Path

OWN_TEMPLATES = Path(__file__).parent / "chat_templates"


def own_template(name):
    return OWN_TEMPLATES / f"{name}.jinja"


def run_turns(build, template, bodies):
    """One result for each chat request."""
    text = json.dumps([{"messages": [user("Hi")]} | body for body in bodies]).encode()
    command = [build / "tests/tools/turn", template]
    done = subprocess.run(command, input=text, stdout=subprocess.PIPE, check=True, timeout=300)
    return [json.loads(line) for line in done.stdout.splitlines()]


def message(role, content, **members):
    return {"role": role, "content": content} | members


def user(content):
    return message("user", content)


def calling(*calls, content=None, **members):
    """The assistant's message. A call is a name and its arguments; ids count from call_0."""
    functions = [{"name": name, "arguments": json.dumps(values)} for name, values in calls]
    listed = [
        {"id": f"call_{number}", "type": "function", "function": function}
        for number, function in enumerate(functions)
    ]
    return message("assistant", content, tool_calls=listed, **members)


def result(number, content):
    return message("tool", content, tool_call_id=f"call_{number}")


def tool(name, properties=None, required=(), **members):
    if properties is not None:
        members["parameters"] = {
            "type": "object",
            "properties": properties,
            "required": [*required],
        }
    return {"type": "function", "function": {"name": name} | members}


WEATHER = tool(
    "weather",
    {
        "city": {"type": "string", "description": "Where"},
        "days": {"type": "integer", "minimum": 1, "maximum": 14},
        "unit": {"type": "string", "enum": ["celsius", "kelvin"]},
        "hourly": {"type": "boolean"},
        "fields": {"type": "array", "items": {"type": "string"}},
    },
    ["city"],
    description="Tells the forecast",
)
TOOLS = [WEATHER, tool("clock")]
