"""Invents chat templates from a seed: new markers and blanks, in each shape that calls have."""

import json
import random
import string

BRACKETS = ["<{}>", "<|{}|>", "[{}]", "«{}»", "⟦{}⟧", "<｜{}▁x｜>", "<<{}>>", "@@{}@", "<x:{}>"]
PYTHON_OR_JSON = [
    "value | tojson",
    "value | string",
    "value | tojson if value is mapping else value",
]


def text(words):
    """A Jinja string."""
    return json.dumps(words, ensure_ascii=False)


class Inventor:
    """Each method that is named in SYNTAXES gives the Jinja that writes one `call`."""

    def __init__(self, seed):
        self.draw = random.Random(seed)
        self.brackets = self.draw.choice(BRACKETS)
        self.gap = self.draw.choice(["", "\n", "\n", " "])
        self.markers = []

    def word(self):
        return "".join(self.draw.choices(string.ascii_lowercase, k=self.draw.randint(4, 8)))

    def pair(self):
        word = self.word()
        closer = self.draw.choice([f"/{word}", f"{word}_end", self.word()])
        self.markers += [self.brackets.format(word), self.brackets.format(closer)]
        return self.markers[-2:]

    @staticmethod
    def write(*parts):
        return "{{- " + " ~ ".join(parts) + " }}"

    @staticmethod
    def each(*parts, separator=""):
        body = Inventor.write(*parts, f"({text(separator)} if not loop.last else '')")
        return "{%- for key, value in call.function.arguments | items %}" + body + "{%- endfor %}"

    def json_object(self):
        members = [f"'{self.word()}': call.function.name"]
        members += [f"'{self.word()}': call.function.arguments"]
        if extra := self.draw.choice([None, "call.id", "loop.index0", "'function'"]):
            places = [0, 1] if extra == "loop.index0" else [0, 1, 2]
            members.insert(self.draw.choice(places), f"'{self.word()}': {extra}")
        indent = self.draw.choice(["", "(indent=2)"])
        return self.write("{" + ", ".join(members) + "} | tojson" + indent)

    def name_as_key(self):
        return self.write("{call.function.name: call.function.arguments} | tojson")

    def name_then_json(self):
        first, second = self.pair()
        label = self.draw.choice(["''", "'#' ~ loop.index", f"{text(second)} ~ call.id"])
        name, arguments = "call.function.name", "call.function.arguments | tojson"
        return self.write(name, f"({label})", text(first + self.gap), arguments)

    def key_and_value_tags(self):
        (key, key_end), (value, value_end) = self.pair(), self.pair()
        spelled = f"(value if value is string else ({self.draw.choice(PYTHON_OR_JSON)}))"
        parts = [text(key), "key", text(key_end + self.gap + value), spelled]
        head = self.write("call.function.name", text(self.gap))
        return head + self.each(*parts, text(value_end + self.gap))

    def attributes(self):
        call, item, kind = self.word(), self.word(), self.word()
        typed = self.draw.choice(["''", f"' {kind}=' ~ ('text' if value is string else 'json')"])
        inside = self.draw.choice(["", "\n"])
        spelled = "(value if value is string else value | tojson)"
        parts = [text(f'<{item} id="'), "key", "'\"'", f"({typed})", text(">" + inside), spelled]
        return (
            self.write(text(f'<{call} id="'), "call.function.name", text('">' + self.gap))
            + self.each(*parts, text(f"{inside}</{item}>{self.gap}"))
            + self.write(text(f"</{call}>"))
        )

    def python(self):
        strings = self.draw.choice(
            ["value | tojson", '"\'" ~ value ~ "\'"', "([value] | string)[1:-1]"]
        )
        spelled = f"(({strings}) if value is string else ({self.draw.choice(PYTHON_OR_JSON)}))"
        arguments = self.each("key", "'='", spelled, separator=self.draw.choice([", ", ","]))
        return self.write("call.function.name", "'('") + arguments + self.write("')'")

    def delimited(self):
        return self.write(
            text(self.word() + ":"), "call.function.name", "spell(call.function.arguments)"
        )


SYNTAXES = ["json_object", "name_as_key", "name_then_json", "key_and_value_tags", "attributes"]
SYNTAXES += ["python", "delimited"]
DELIMITED = """
{%- macro spell(value) %}
    {%- if value is string %}{{ quote ~ value ~ quote }}
    {%- elif value is mapping %}{{ '{' }}
        {%- for key, item in value | items %}{{ key }}:{{ spell(item) }}{{ ',' if not loop.last }}
        {%- endfor %}{{ '}' }}
    {%- elif value is sequence %}[
        {%- for item in value %}{{ spell(item) }}{{ ',' if not loop.last }}{% endfor %}]
    {%- else %}{{ value | tojson }}
    {%- endif %}
{%- endmacro %}"""


def invent(syntax, seed):
    """Returns a template's source, its end token, its thinking markers and all other markers."""
    inventor = Inventor(f"{syntax} {seed}")
    draw, gap, write = inventor.draw, inventor.gap, inventor.write
    (start, end), thinking = inventor.pair(), inventor.pair()
    section, around = inventor.pair(), inventor.pair()
    separator = gap
    layout = draw.choice(["each", "section", "lines", "both"])
    if layout == "each":
        section = ["", ""]
    elif layout == "lines":
        around, separator = ["", ""], "\n"
    elif layout == "section":
        section, around, separator = [section[0] + "[", "]" + section[1]], ["", ""], ", "
    wrapper = draw.choice([("", ""), ("", ""), inventor.pair()])
    opening, closing = thinking[0] + gap, gap + thinking[1] + gap
    key = draw.choice(["reasoning_content", "thinking", "reasoning"])
    unthought, opened = draw.choice(
        [("", ""), ("", opening), (opening + closing, ""), (opening + closing, opening)]
    )
    quote = f"<~{inventor.word()}~>"
    call = getattr(inventor, syntax)()
    source = f"""
{{%- set quote = {text(quote)} %}}{DELIMITED}
{{%- if tools %}}{write(text(start + "tools: "), "tools | tojson", text(end))}{{% endif %}}
{{%- for message in messages %}}
    {write(text(start), "message.role", text(":" + gap))}
    {{%- if message.role != 'assistant' %}}{write("message.content")}
    {{%- else %}}
        {{%- if message.{key} %}}{write(text(opening), f"message.{key}", text(closing))}
        {{%- else %}}{write(text(unthought))}
        {{%- endif %}}
        {{%- if message.content %}}{write(text(wrapper[0]), "message.content", text(wrapper[1]))}
        {{%- endif %}}
        {{%- for call in message.tool_calls %}}
            {write(f"({text(section[0] + gap)} if loop.first else {text(separator)})")}
            {write(text(around[0] + gap))}{call}{write(text(gap + around[1]))}
            {write(f"({text(gap + section[1])} if loop.last else '')")}
        {{%- endfor %}}
    {{%- endif %}}
    {write(text(end + gap))}
{{%- endfor %}}
{{%- if add_generation_prompt %}}{write(text(f"{start}assistant:{gap}{opened}"))}{{% endif %}}"""
    return source, end, tuple(thinking), [*inventor.markers, quote]
