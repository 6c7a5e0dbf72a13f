"""The template language, construct by construct, against Jinja2."""

import datetime
import random
import re
import struct

import pytest
from support.templates import ERROR_INVALID, ERROR_UNSUPPORTED, render_with_jinja2

VARIABLES = {
    "s": " Héllo, wörld 🦙\n",
    "numbers": [3, 1.0, -2, 2.5e-7, 1e16, 123456789012345678901234567890],
    "d": {"b": 1, "A": [None, True], "items": "key", "c": {}},
    "wide": {f"key{i}": i for i in range(40)},
    "people": [{"name": "bo", "age": 3}, {"name": "Al", "age": 1, "pet": {"kind": "cat"}}],
    "odd": "'\"\\\b\f\n\r\t\x00\x7f\x80\xa0\xadé\u2028\u200b🦙\U000e0001",
}

# One expression a line.
EXPRESSIONS = r"""
1 + 2 * 3, 7 // 2, -7 // 2, 7 % -3, 7 / 2, 4 / 2, 2 ** 10, 2 ** -1, 2 ** 3 ** 2, -2 ** 2, +3, --3
7.5 // 2, -7.5 % 2, 1_000, 1e3, 1.5E-7, -0.0, 0.1 + 0.2, true + true, 1e15, 1e16, 0.0001, 0.00001
1 < 2 < 3, 3 > 2 > 2, 1 == 1.0 == true, 'a' < 'b', 'é' > 'z', [1, 2] < [1, 3], [1] <= [1, 0], 1 != 2
0 or '' or 'x', 1 and [] and 2, not 1 == 2, not none and 3, 1 if 0 else 2 if 0 else 3, (1 if 0)
'a' ~ 1 ~ none ~ missing ~ [1], 'a' 'b' + "c", 'ab' * 2, 2 * [1], 'a' * -1, (1,) + (2,), 2 * 3 ~ 4
'é' in s, 'x' not in s, '' in s, 1 in numbers, 'b' in d
1 in missing, 'key39' in wide, 2 in range(3)
[1, [2]] == [1, [2]], [1] == (1,), {'a': 1, 'b': 2} == {'b': 2, 'a': 1}, missing == other, d != wide
'\n\t\\\'\"\a\x41\u00e9\U0001F999\101\0\d', "}}", '%}'
{'a': {'b': 1}}, (), (1,), [1, 2,], True, None
numbers, d, wide, odd, "it's", [missing], {1: 2, 1.0: 3, none: 4, (1, 2): 5}
s[2], s[-2], s[99], s[-99], s[1:4], s[:-3], s[::-1], s[1::3], s[5:2], s[-99:99], s[9:1:-2], s|length
numbers[0], numbers.1, numbers[-1], numbers[9], numbers[1:], numbers[::-2], [[1, 2]].0.1, [][:1]
d.b, d['A'][1], d.nope, d['items'], d.items is callable
d['keys'] is defined, none.a, none[0], d[[]]
wide.key7, wide['key39'], wide.key40, s.nope, numbers['a'], s['upper']()
range(3)|list, range(1, 9, 3)|list, range(5, 0, -2)|list
range(0)|list, range(9)[-1], range(4)[1:]|list
dict(a=1, b=2), dict(d, b=5), dict([('a', 1)]), namespace(a=1).a, namespace(d).b, namespace().a
d.get('b'), d.get('z'), d.get('z', 5), d.keys()|list, d.values()|list, d.items()|list, d|list
s.strip(), s.lstrip(), s.rstrip(), s.strip(' \n🦙H')
'\u3000\x1c\x85a\u200b'.strip(), 'aa'.strip('a')
s.split(), s.split(', '), 'a,b,,c'.split(',', 2)
' a b  c '.split(none, 1), ''.split(), ''.split('a')
'a,b,c'.rsplit(',', 1), ' a b  c '.rsplit(maxsplit=1), 'aaa'.rsplit('aa'), 'aaa'.split('aa')
'a\nb\r\nc\rd\u2028e\n\n'.splitlines(), 'a\r\nb'.splitlines(true), ''.splitlines()
s.replace('l', 'LL'), s.replace('l', '', 1), 'aé'.replace('', '-')
'ab'.replace('', '-', 2), 12|replace(1, 3)
s.startswith(' H'), s.endswith(('x', '\n')), s.startswith(())
'ab'.removeprefix('a'), 'ab'.removesuffix('b')
s.find('w'), s.find('l', 5), s.rfind('l'), s.rfind('l', 0, 6)
s.find('z'), s.index('🦙'), s.count('l'), s.count('')
s.upper(), s.lower(), 'straße ﬁn ǆ'.upper(), 'ΟΔΟΣ Σ İ'.lower()
'hELLO wORLD'.capitalize(), 'ßa ǆa'.title()
"it's a_b c-d (e"|title, "it's a_b c-d".title(), 'éA'|capitalize
none|upper, true|lower, 5|trim, 'xax'|trim('x')
'-'.join(['a', 'b']), '-'.join('ab'), [1, 2, 1].count(1), [1, 2].index(2)
'{} {}'.format(1, 'a'), '{1}{0}{{}}'.format('a', 'b'), '{x}'.format(x=[1])
'%s %d%% %r' % ('a', 2, 'b'), '%s' % [1], '%s!'|format(1)
d|tojson, numbers|tojson, odd|tojson
odd|tojson(ensure_ascii=true), (1, 2)|tojson, {1: 2, none: 3}|tojson
d|tojson(indent=2), d|tojson(indent=0), d|tojson(indent='\t', sort_keys=true)
d|tojson(separators=(',', ':')), []|tojson(indent=1)
missing|default('x'), none|default('x'), ''|default('x', true)
missing|d, 0|default(1, boolean=true)
'12'|int, ' -3 '|int, '1.9'|int, 'x'|int, 'x'|int(7), none|int, 2.9|int, true|int
'0x1'|int, '1.5'|float, 2|float, 'x'|float, -2|abs, 1.5|abs
numbers|first, numbers|last, s|first, s|last, []|first, d|first
missing|first, s|list, s|reverse, numbers|reverse|list
numbers|join, numbers|join(', ')
people|join('/', attribute='name'), missing|join, missing|length, d|count
[3, 1, 2]|sort, ['b', 'A', 'a', 'B']|sort, ['b', 'A', 'a']|sort(true)
['b', 'C']|sort(case_sensitive=true), people|sort(attribute='age')
d|dictsort, d|dictsort(true), {'a': 2, 'b': 1}|dictsort(by='value')
wide|dictsort(reverse=true), d|items|list, missing|items|list
[3, 1, 2]|min, ['a', 'B', 'b']|max, people|max(attribute='age'), []|min, [1, 2.5]|sum
people|sum(attribute='age'), [[1], [2]]|sum(start=[])
['a', 'A', 1, 1.0, 'b']|unique|list
(wide.values()|list * 2)|unique|list, people|unique(attribute='name')|list
people|map(attribute='name')|list, people|map(attribute='pet', default='-')|list
people[1:]|map(attribute='pet.kind')|list, [[1]]|map(attribute='0')|list
['a b']|map('upper')|list, ['a b']|map('replace', ' ', '_')|list
none|map('upper')|list, none|selectattr('a')|list
range(9)|select('odd')|list, range(9)|reject('divisibleby', 3)|list
[0, 1, '']|select|list, range(5)|select('>', 2)|list
people|selectattr('pet')|list, people|rejectattr('age', 'equalto', 1)|list
people|selectattr('name', 'in', ['bo'])|first, 1 if []|select else 0
'a\n\nb\n'|indent, 'a\n\nb'|indent(2, true)
'a\r\n\nb'|indent('> ', blank=true), ''|indent(first=true)
('<a>'|safe + '<&>')|string ~ '', ('"' + "'"|safe) ~ '', '<'|safe ~ '<', '<\'">&'|e|e ~ ''
4 is even, 4 is not odd, 6 is divisibleby 3, 1 is in [1], 1 is eq(1), 1 is lt 2
none is sameas none, 1 is sameas true, 'a' is lower, '1' is upper
1 is true, true is true, 0 is false, false is false, not 1 is string, s is string and 1
""".strip().splitlines()

KINDS = (
    "[none, missing, true, 1, 1.0, numbers[-1], 's', [], (), {}, range(1), namespace(), []|select]"
)
KIND_TESTS = "defined undefined none boolean integer float number string mapping sequence iterable"

TEMPLATES = [
    *(f"{{{{ {expression} }}}}" for expression in EXPRESSIONS),
    *(f"{{% for x in {KINDS} %}}{{{{ x is {t} }}}}{{% endfor %}}" for t in KIND_TESTS.split()),
    f"{{% for x in {KINDS} %}}{{{{ not x }}}}{{% endfor %}}",
    "\n",
    "a\n\n",
    "a\r\nb\rc {{ 'd\r\ne' }}{{ 'f\\\ng' }} { } {",
    "{% raw %}\n {{ a }} {% b %}\n  {% endraw %}\nc {%- raw -%} d {%- endraw -%} e",
    "{% if 0 %}a{% elif 0 %}b{% elif 1: %}c{% else %}d{% endif %}{% if 0 %}{% else %}e{% endif %}",
    "{% for x in 'aé🦙' %}{{ loop.index, loop.index0, loop.revindex, loop.revindex0, loop.first,"
    " loop.last, loop.length, loop.previtem, loop.nextitem, loop.cycle(1, 2), loop.depth }}"
    "{% endfor %}",
    "{% for x in range(9) if x is odd %}{{ x, loop.index, loop.last, loop.length }}{% endfor %}",
    "{% set n = namespace(go=1) %}"
    "{% for x in 'abc' if n.go %}{{ x }}{% set n.go = 0 %}{% endfor %}",
    "{% for x in [] %}a{% else %}b{% endfor %}{% for x in [1] %}a{% else %}b{% endfor %}",
    "{% for x in [1] %}{% break %}{% else %}b{% endfor %}{% for x in missing %}a{% endfor %}",
    "{% for x in range(9) %}{% if x == 1 %}{% continue %}{% elif x > 3 %}{% break %}{% endif %}"
    "{% for y in 'ab' %}{{ x, y, loop.index }}{% break %}{% endfor %}{{ loop.index }}{% endfor %}",
    "{% for k, v in d.items() %}{{ k, v }}{% endfor %}{% for a, (b, c) in [(1, 'xy')] %}{{ c }}"
    "{% endfor %}{% set a, b = 1, 2 %}{{ b, a }}",
    "{% set x = 1 %}{% for i in 'ab' %}{{ x, y }}{% set x = x + 1 %}{% set y = 1 %}{{ x }}"
    "{% endfor %}{{ x, i }}{% if 1 %}{% set x = 5 %}{% endif %}{{ x }}{% set s = s[1] %}{{ s }}",
    "{% set x | upper | trim %} a{% set y = 1 %}{{ y }} {% endset %}{{ x, y }}",
    "{% filter upper | replace('A', 'b') %}a{% endfilter %}{% generation %}c{% endgeneration %}",
    "{% macro m(a, b=a ~ '!', c=none) %}{{ a, b, c, x }}{% set x = 0 %}{% endmacro %}"
    "{% set x = 1 %}{{ m(1) }}{{ m(1, c=3)|length }}{% for x in 'a' %}{{ m() }}{% endfor %}{{ x }}",
    "{% macro f(n) %}{{ n }}{{ f(n - 1) if n }}{% endmacro %}{{ f(50) }}",
    # Values that share memory do not see each other grow.
    "{% set a = s + 'a' %}{% set b = a + 'b' %}{% set c = a + 'c' %}"
    "{{ a, b, c, a[:2] + 'd', b + b }}",
    "{% set a = [s] %}{% set b = a + [1] %}{% set c = a + [2] %}{{ a, b, c, b[:1] + [3], b + b }}",
    "{% if 0 %}{{ 1|no_such_filter }}{% endif %}",
]

BAD_EXPRESSIONS = r"""
missing.a; missing[0]; missing + 1; 'a' + missing; missing(); missing|tojson; missing|int
missing < 1; 'a' + 1; 'a' + none; [1] + (1,); 1 / 0; 1 % 0; 1.0 // 0; -'a'; 1 < 'a'; none < none
1 in 'a'; 1 in 2; [] in d; none|length; d.A[0][1:]; d[1:]; s[::0]; s['a':]; 1|list
numbers|select|length; s|items|list; numbers.append(1); d.pop('b'); d.update(d); s.split('')
s.strip(1); s.index('z'); [1].index(2); s(); '-'.join([1]); '{}'.format(); '{'.format()
'%s %s' % 1; '%s' % (1, 2); range(1, 2, 0); range(100001); s|trim(1, 2); s|trim(nope=1)
s|replace('a'); [1, 'a']|sort; namespace()|tojson; {(1,): 1}|tojson; 1|no_such_filter
1 is no_such_test; 1 +; (1; [1; {1; a b; a.; 'a; '\x4'; f(a=1, 2); $; 1 if
""".strip()

REFUSED = [
    *(f"{{{{ {expression} }}}}" for expression in re.split("; |\n", BAD_EXPRESSIONS)),
    "{{",
    "{# a",
    "{% raw %}a",
    "{% if 1 %}",
    "{% endif %}",
    "{% if 1 %}{% endfor %}",
    "{% break %}",
    "{% for x in 'a' %}{% macro m() %}{% break %}{% endmacro %}{% endfor %}",
    "{% for x in none %}{% endfor %}",
    "{% set d.a = 1 %}",
    "{% set a, b = [1] %}",
    "{% set a, b = 'abc' %}",
    "{% macro m(a) %}{% endmacro %}{{ m(1, 2) }}",
    "{% macro m(a) %}{% endmacro %}{{ m(b=2) }}",
]


def assert_renders_as_jinja2(renderer, source, variables):
    expected = render_with_jinja2(source, {"variables": variables})
    result = renderer.render(source, variables=variables)
    assert result.get("text", result) == expected, source


@pytest.mark.filterwarnings("ignore:invalid escape sequence")
@pytest.mark.parametrize("source", TEMPLATES)
def test_construct_renders_as_in_jinja2(renderer, source):
    assert_renders_as_jinja2(renderer, source, VARIABLES)


@pytest.mark.parametrize("source", REFUSED)
def test_what_jinja2_refuses_is_refused_with_its_line(renderer, source):
    assert isinstance(render_with_jinja2(source, {"variables": VARIABLES}), Exception)
    result = renderer.render("\n{# \n #}" + source, variables=VARIABLES)
    assert result["error"].startswith("line 3 of the chat template: ")


def test_white_space_around_random_tags_is_kept_as_in_jinja2(renderer):
    generator = random.Random(1)
    tags = [
        "{%< set a = 1 >%}",
        "{#< a >#}",
        "{{< 1 }}",
        "{{< 1 -}}",
        "{%< raw %} \n {%< endraw >%}",
    ]
    for _ in range(200):
        pieces = generator.choices([*tags, " ", "\t", "\n", "\n", "\r\n", "\xa0", "a"], k=12)
        signs = ["", "", "-", "+"]
        source = "".join(generator.choice(signs) if c in "<>" else c for c in "".join(pieces))
        assert_renders_as_jinja2(renderer, source, {})


def test_random_floats_print_as_in_python(renderer):
    generator = random.Random(2)
    floats = [struct.unpack("d", generator.randbytes(8))[0] for _ in range(500)]
    floats += [round(generator.uniform(-1, 1) * 10**e, 6) for e in range(-5, 20) for _ in range(20)]
    finite = [number for number in floats if number - number == 0]
    assert_renders_as_jinja2(renderer, "{{ floats }}", {"floats": finite})


def test_every_slice_matches_python(renderer):
    source = """{% for a in bounds %}{% for b in bounds %}{% for c in bounds if c != 0 %}
        {{- 'aé🦙d'[a:b:c], [1, 2, 3][a:b:c] }}{% endfor %}{% endfor %}{% endfor %}"""
    assert_renders_as_jinja2(
        renderer, source, {"bounds": [None, -(2**63), 2**63 - 1, *range(-5, 6)]}
    )


def test_strftime_now_gives_the_local_date(renderer):
    before = datetime.date.today()
    text = renderer.render("{{ strftime_now('%d %b %Y') }}")["text"]
    assert text in [day.strftime("%d %b %Y") for day in (before, datetime.date.today())]


def test_raise_exception_gives_the_templates_own_words(renderer):
    result = renderer.render("\n{{ raise_exception('No role ' ~ 1) }}")
    assert result == {"error": "No role 1", "kind": ERROR_INVALID}


@pytest.mark.parametrize(
    ("source", "construct"),
    [
        ("{% include 'a' %}", "tag 'include'"),
        ("{% call m() %}{% endcall %}", "tag 'call'"),
        ("{% for a in b recursive %}{% endfor %}", "loop option 'recursive'"),
        ("{{ f(*a) }}", "argument prefix '*'"),
        ("{{ 'a'|wordwrap }}", "filter 'wordwrap'"),
        ("{{ 'a' is escaped }}", "test 'escaped'"),
        ("{{ '%x' % 1 }}", "format '%x'"),
        ("{{ '{:4}'.format(1) }}", "format field ':4'"),
    ],
)
def test_unsupported_construct_is_named_with_its_line(renderer, source, construct):
    message = f"line 2 of the chat template: the {construct} is not supported"
    assert renderer.render("\n" + source) == {"error": message, "kind": ERROR_UNSUPPORTED}


GROW = "{{% set n = namespace(x={}) %}}{{% for i in range({}) %}}{{% set n.x = {} %}}{{% endfor %}}"
PAST_A_LIMIT = {
    "parentheses": ("{{ " + "(" * 100_000, "nesting"),
    "signs": ("{{ " + "-" * 100_000, "nesting"),
    "negations": ("{{ " + "not " * 100_000, "nesting"),
    "choices": ("{{ " + "1 if 1 else " * 50_000, "nesting"),
    "targets": ("{% set " + "(" * 100_000, "nesting"),
    "blocks": ("{% if 1 %}" * 50_000, "nesting"),
    "sum": ("{{ 1" + "+1" * 100_000 + " }}", "nesting"),
    "recursion": ("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "nesting"),
    "printed list": (GROW.format("[]", 5000, "[n.x]") + "{{ n.x }}", "nesting"),
    "compared list": (GROW.format("[]", 5000, "[n.x]") + "{{ n.x == n.x }}", "nesting"),
    "text": (GROW.format("'a'", 99, "n.x + n.x"), "a text exceeds"),
    "list": (GROW.format("[1]", 99, "n.x + n.x"), "memory"),
    "output": ("{% set a = 'a' * 999 %}{% for i in range(99999) %}{{ a }}{% endfor %}", "a text"),
    "search": (GROW.format("'a' * 99999 * 99", 9999, "n.x if 'b' not in n.x"), "steps"),
    "integer": ("{{ 2 ** 63 }}", "64 bits"),
    "arguments": ("{{ f(" + "1," * 33 + ") }}", "arguments"),
    "source": ("a" * (2**20 + 1), "limit of 1048576 bytes"),
}


@pytest.mark.parametrize("name", PAST_A_LIMIT)
def test_template_past_a_limit_is_refused(renderer, name):
    source, words = PAST_A_LIMIT[name]
    assert words in renderer.render(source)["error"]


def test_namespace_that_holds_itself_prints_and_compares(renderer):
    source = "{% set n = namespace() %}{% set n.me = [n] %}{{ n.me, n == n.me[0] }}"
    assert renderer.render(source)["text"] == "([<a namespace>], True)"


def test_long_conversation_gathered_in_a_namespace_stays_within_the_limits(renderer):
    """Copying the text or the list at each turn would need over 10 GB."""
    source = """{% set n = namespace(text='', seen=[]) %}{% for m in messages %}
        {% set n.text = n.text + '<' + m.content + '>' %}
        {% set n.seen = n.seen + [loop.previtem, messages[loop.index0:]] %}
        {% endfor %}{{ n.text|length, n.seen|length }}"""
    messages = [{"role": "user", "content": "é" * 200}] * 20_000
    assert renderer.render(source, messages=messages)["text"] == "(4040000, 40000)"


# For each message, each goes through all the others, as published templates do for lack of `break`.
SCANS = {
    "backwards": """{% for j in range(loop.index0 - 1, -1, -1) %}{% if not n.x %}
        {%- if messages[j].role == 'user' %}{% set n.x = j + 1 %}{% endif %}
        {%- endif %}{% endfor %}""",
    "forwards": """{% for later in messages[loop.index:] %}
        {%- if later.role == 'user' and 'name' not in later %}{% set n.x = 1 %}{% endif %}
        {%- endfor %}""",
}


def for_each_message(scan):
    return "{% for m in messages %}{% set n = namespace(x=0) %}" + scan + "{{ n.x }},{% endfor %}"


@pytest.mark.parametrize("name", SCANS)
def test_scan_for_each_message_stays_within_the_limits(renderer, name):
    """In full, the scans would take ten times the limit of steps."""
    messages = [{"role": "user"}] * 30_000
    text = renderer.render(for_each_message(SCANS[name]), messages=messages)["text"]
    assert text.count(",") == len(messages)


# Each differs from a scan above in a way that forbids its shortcut.
NEAR_SCANS = [
    "{% for o in messages[loop.index:] %}{% if o.role == m.role %}{% set n.x = 1 %}{% endif %}",
    "{% for o in messages[:loop.index] %}{% if o.role == 'tool' %}{% set n.x = 1 %}{% endif %}",
    "{% for o in messages[-loop.index:] %}{% if o.role == 'tool' %}{% set n.x = 1 %}{% endif %}",
    "{% for o in messages[loop.index:] %}{% if o.name %}{% set n.x = o.role %}{% endif %}",
    "{% for o in messages %}{% set n.x = n.x + 1 %}",
    "{% for o in messages %}{% if m.name %}a{% endif %}",
    "{% for o in messages %}{% if not n.l %}{% set n.l = loop %}"
    "{% elif n.l.index == 4 %}a{% endif %}",
]


@pytest.mark.parametrize("scan", [*SCANS.values(), *(s + "{% endfor %}" for s in NEAR_SCANS)])
def test_shortcuts_through_scans_change_no_text(renderer, scan):
    generator = random.Random(3)
    kinds = [{"role": "user"}, {"role": "user", "name": "a"}, {"role": "tool"}]
    cases = [{"messages": generator.choices(kinds, k=size % 9)} for size in range(40)]
    source = for_each_message(scan)
    texts = [result["text"] for result in renderer.render_all(source, cases)]
    assert texts == [render_with_jinja2(source, case) for case in cases]


def test_object_with_many_keys_stays_within_the_limits(renderer):
    source = "{% for k in d if d[k] == 99999 %}{{ k }}{% endfor %}"
    wide = {f"key{i}": i for i in range(100_000)}
    assert renderer.render(source, variables={"d": wide})["text"] == "key99999"
