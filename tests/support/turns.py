"""Runs tests/tools/turn.c, and has the parts of conversations with tools."""

import json
import subprocess
from pathlib import Path

OWN_TEMPLATES = Path(__file__).parent / "chat_templates"


def own_template(name):
    return OWN_TEMPLATES / f"{name}.jinja"


def run_turns(build, template, bodies, markers=()):
    """One result for each chat request. `markers` are control tokens; two ends come first."""
    text = json.dumps([{"messages": [user("Hi")]} | body for body in bodies]).encode()
    command = [build / "tests/tools/turn", template, *markers]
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


def texts(answer, kind):
    return [text for run_kind, text, _ in answer["runs"] if run_kind == kind]


def calls_of(answer):
    arguments = map(json.loads, texts(answer, "arguments"))
    return list(zip(texts(answer, "call"), arguments, strict=True))


class Model:
    """A template, and answers as its model would write them."""

    def __init__(self, build, template, end="</s>"):
        self.build, self.template, self.end = build, template, end
        self.is_harmony = template.stem in ("harmony", "openai-gpt-oss-120b")
        self.is_single = self.is_harmony or template.stem.startswith(("single_call", "meta-llama"))

    def spell(self, *calls, **members):
        """What the template writes after the generation prompt for these calls."""
        if self.template.stem in ("parameters", "Qwen3.5-4B"):
            members.setdefault("reasoning_content", "Hm.")
        whole = {"messages": [user("Hi"), calling(*calls, **members)]}
        body = {"tools": TOOLS}
        if "gemma-4" in self.template.stem:  # or only the prompt has an empty thought
            body["chat_template_kwargs"] = {"enable_thinking": True}
        bodies = [body, body | {"add_generation_prompt": False} | whole]
        before, after = (one["prompt"] for one in run_turns(self.build, self.template, bodies))
        assert after.startswith(before)
        return after.removeprefix(before).split(self.end)[0]

    def read(self, *answers, **body):
        body = {"tools": TOOLS, "answers": answers} | body
        results = run_turns(self.build, self.template, [body])[0]["answers"]
        for answer, one in zip(answers, results, strict=True):
            assert one["stable"] and "error" not in one, answer
        return results

    def allows(self, *answers, **body):
        return [one["allowed"] for one in self.read(*answers, **body)]
