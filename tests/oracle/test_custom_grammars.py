"""Custom tools' grammars, against the packages lark and regex, in each way to spell an input."""

import itertools
import json
import random

import lark
import pytest
import regex
from support.custom_grammars import EDITS, MEETING, QUERIES, SUMS
from support.grammar_driver import run_grammars, write_vocabulary

pytestmark = pytest.mark.tier("check")

# The empty one stands for a JSON string.
TERMINATORS = ["", "\n</parameter>", "</arg_value>", '<|"|>', "</｜v｜>"]  # noqa: RUF001


@pytest.fixture(scope="module")
def run(build, tmp_path_factory):
    model = write_vocabulary(tmp_path_factory.mktemp("custom") / "vocabulary.gguf")
    return lambda **request: run_grammars(build, model, [request])[0]


def lark_oracle(grammar):
    # Lark refuses a terminal that may be empty, and an aliased alternative that repeats another.
    grammar = grammar.replace("/(.*)/", "/.+/?").replace(")* -> ", ")* # ")
    parser = lark.Lark(grammar, lexer="dynamic_complete", ambiguity="forest")

    def matches(text):
        try:
            parser.parse(text)
        except lark.UnexpectedInput:
            return False
        return True

    return matches


def spell(text, terminator):
    return text + terminator if terminator else json.dumps(text, ensure_ascii=False)


def read(walk, terminator):
    """As the parser of a call does: up to the first terminator, which must be the last too."""
    if not terminator:
        return json.loads(walk)
    text, found, rest = walk.decode().partition(terminator)
    assert (found, rest) == (terminator, "")
    return text


def compare(run, request, matches, texts, terminator, walks=20):
    """Returns the oracle's verdicts on the texts, and the random walks."""
    spelled = [spell(text, terminator) for text in texts]
    reply = run(**request, terminator=terminator, texts=spelled, walks=walks, max_tokens=400)
    assert "error" not in reply, (request, reply["error"])
    verdicts = [bool(matches(text)) for text in texts]
    for text, verdict, got in zip(texts, verdicts, reply["texts"], strict=True):
        is_whole = not terminator or (text + terminator).index(terminator) == len(text)
        assert got == (verdict and is_whole), (request, text)
    walked = [read(walk, terminator) for walk in reply["walks"]]
    for text in walked:
        assert len(text) > 120 or matches(text), (request, text)  # Earley's parser is cubic
    return verdicts, walked


def mutations(samples, terminator):
    draw = random.Random(1)
    pieces = [*' \n\r"\\+<1aé\0', terminator, terminator[:-1], terminator[1:], ""]
    for sample in samples:
        yield sample
        for _ in range(25):
            at = draw.randint(0, len(sample))
            yield sample[:at] + draw.choice(pieces) + sample[at + draw.randint(0, 1) :]


LARK = {
    "edits": (
        EDITS,
        '=== Edits\n=== Create: a b\n+print("\\n")\r\n+\n=== Done',
        "=== Edits\n=== Revise: é\n@@ f\n-<\n \t\n=== Last line\n=== Remove: c\n=== Done\n",
    ),
    "sums": (SUMS, "4 + 4", "12 * 3 + 007 * 1"),
    "queries": (QUERIES, "SELECT a, b-1.5 from t WHERE (a<2 or b='<')\nand c=d limit 10 ;"),
    "ambiguous": ('start: start "+" start | "(" start ")" | "1"', "1+(1+1)+1"),
    "hidden cycle": ('start: a "<" | "1"\na: b? start "a"*\nb: "+" |', "+1aa<<", "1<"),
    "counts": ('start: A~2 ("+" A)~1..3 ["\\n"]\nA: "a".."c" | "\\u00e9"i | "\\""', 'aÉ+"+b\n'),
    "flags": (r"start: /a.1/s /é+/i /\/ \\ # a comment" + "\n/x", "a\n1éÉ/\\"),
    "comments": (
        'start: ESCAPED_STRING+ "1"\n%import common (ESCAPED_STRING, SH_COMMENT)\n'
        '%ignore " "\n%ignore SH_COMMENT "\\n"',
        ' "a\\"" #a\n"" 1 ',
    ),
}


@pytest.mark.parametrize("terminator", TERMINATORS)
@pytest.mark.parametrize("name", LARK)
def test_a_lark_grammar_has_the_texts_that_lark_gives_it(run, name, terminator):
    grammar, *samples = LARK[name]
    texts = [*mutations(samples, terminator)]
    verdicts, _ = compare(run, {"lark": grammar}, lark_oracle(grammar), texts, terminator)
    assert verdicts[0] and not all(verdicts)


def random_grammar(draw):
    def expression(depth):
        options = []
        for _ in range(draw.randint(1, 3 - depth)):
            items = [item(depth) for _ in range(draw.randint(depth, 3 - depth))]
            options.append(" ".join(items))
        return " | ".join(options)

    def item(depth):
        atoms = ["start", "x", "y", "x", "y", '"a"', '"b"', '"ab"', "/[bc]/", "/[ac]/"]
        atom = f"({expression(1)})" if not depth and draw.random() < 0.2 else draw.choice(atoms)
        return atom + draw.choice(["", "", "", "", "", "?", "*", "+", "~2", "~0..2"])

    ends = {"start": "a", "x": "b", "y": "c"}
    return "\n".join(f'{name}: {expression(0)} | "{end}"' for name, end in ends.items())


def test_random_recursive_grammars_agree_with_lark_on_all_short_texts(run):
    draw = random.Random(1)
    texts = ["".join(text) for size in range(5) for text in itertools.product("abc", repeat=size)]
    verdicts = []
    for terminator in ["", "ab", "aba", "bba", "cc"] * 3:  # some overlap themselves
        request = {"lark": random_grammar(draw)}
        spelled = [spell(text, terminator) for text in texts]
        # A rule that can stand for itself gives a text endless readings, which may be too many.
        if "too many ways" in run(**request, terminator=terminator, texts=spelled).get("error", ""):
            continue
        matches = lark_oracle(request["lark"])
        verdicts += compare(run, request, matches, texts, terminator, walks=0)[0]
    assert len(verdicts) >= 12 * len(texts) and any(verdicts) and not all(verdicts)


COMMON = "DIGIT HEXDIGIT INT SIGNED_INT DECIMAL _EXP FLOAT SIGNED_FLOAT NUMBER SIGNED_NUMBER"
COMMON += " ESCAPED_STRING LCASE_LETTER UCASE_LETTER LETTER WORD CNAME WS_INLINE WS CR LF NEWLINE"
COMMON += " SH_COMMENT CPP_COMMENT C_COMMENT SQL_COMMENT"


@pytest.mark.parametrize("name", COMMON.split())
def test_a_common_terminal_is_larks(run, name):
    texts = [*"7fGz_\r\n\f", "12", "-1", "1.", "+.5", "e-3", "1e3", "-1.5E+2", "Ab", "_a1", " \t"]
    texts += ["\r\n\n", '"a\\""', '"\\"', '"\n"', '"a"b"', "#a", "//a", "--a\n", "--", "/***\n*/"]
    grammar = f"start: {name}\n%import common.{name}"
    verdicts, _ = compare(run, {"lark": grammar}, lark_oracle(grammar), texts, "")
    assert any(verdicts)


REGEXES = [
    (MEETING, "Friday  7th at 10AM"),
    (r"(?s).*", 'a"\\\n\x01🦙'),
    (r".{2,40}\n?", "a\r\u2028<\n"),
    (r"\w+( \w+)*\W", "né 語_1+"),
    (r"^a$|^(?i:é+)\z|(^<|1)+", "éÉ", "<11"),
    (r"(?=.*1)(?!.*aa)[a1<+]+?", "a1<a"),
    (r"(?-u)[[:alpha:][:digit:]]+[[:^space:]]", "aZ1é"),
    (r"[a-z&&[^b-y]]+[\p{Greek}--α][]+-]", "azβ]"),  # noqa: RUF001
    (r"(?x) a + \  [1<] {2} # a comment", "aa 1<"),
    (r"\U0001F999\a\x41\.", "🦙\aA."),
]


@pytest.mark.parametrize("terminator", TERMINATORS)
@pytest.mark.parametrize(("pattern", "samples"), [(row[0], row[1:]) for row in REGEXES])
def test_a_regular_expression_matches_the_whole_input(run, pattern, samples, terminator):
    matches = regex.compile(pattern.replace("(?-u)", "(?a)"), regex.VERSION1).fullmatch
    texts = [*mutations(samples, terminator)]
    verdicts, walked = compare(run, {"regex": pattern}, matches, texts, terminator)
    assert verdicts[0] and (walked or terminator)


# Each level's alternatives start alike, so a matcher that follows them all has 3**20 ways to go.
LEVELS = 'start: e0\ne20: /[0-9]/ | "(" e0 ")"\n' + "\n".join(
    f'e{n}: e{n + 1} "<{n}>" e{n} | e{n + 1} "!" | e{n + 1}' for n in range(20)
)
# Each operator has a rule of its own, and all of them are left-recursive through one.
OPERATORS = "".join(f'o{n}: start "<{n}>" start\n' for n in range(30))
OPERATORS += 'start: "-" start | "(" start ")" | /[0-9]/' + "".join(f" | o{n}" for n in range(30))
# A statement may belong to any open `if`, and a name may be cut anywhere.
NESTED_IFS = """start: s+
s: "if" e "then" s+ ["else" s+] | WORD "=" e ";"
e: e "+" e | e e | WORD
%import common.WORD
%ignore " "
"""
# The oracles do not read these, or take too long.
BEYOND_THE_ORACLES = [
    ({"lark": 'start: "a"{2} my-b{,2} "c"{1,}\nmy-b: "b"'}, ["aac", "aabbcc"], ["ac", "aabbbc"]),
    ({"lark": '%llguidance {}\r\nstart: (\r\n"a"\r\n"\\ud83e\\udd99")'}, ["a🦙"], ["a"]),
    ({"lark": "start: /^a+$/ /^b$/"}, ["aab"], ["b"]),
    ({"regex": r"[^.]{0,3}*\.\x{e9}{ 2 }"}, ["abcde.éé"], [".é"]),
    ({"regex": r"^[\s\S]{3,100000}$"}, ["a\n" * 500], ["ab"]),
    ({"lark": OPERATORS}, ["1<3>-(2<29>3<0>4)<7>" * 20 + "5"], ["1<30>2"]),
    ({"lark": NESTED_IFS}, ["if a then b = c + d; " * 60], ["if a then"]),
    ({"lark": LEVELS}, ["1<3>((2!<9>3)<0>4)!!"], ["1<20>2"]),
    ({"regex": "(?i)[^Ks]"}, ["a"], ["k", "S", "\u212a", "\u017f"]),
    ({"regex": r"(?-u)\w"}, ["a"], ["é"]),
    ({"lark": 'start: start "+" start | "1"'}, ["1+" * 5000 + "1"], ["1+"]),
    ({"lark": "start: " + "|".join(f'"w{n}"' for n in range(12000))}, ["w11999"], ["w12000"]),
]


@pytest.mark.parametrize(("request_", "good", "bad"), BEYOND_THE_ORACLES, ids=itertools.count())
def test_openais_own_syntax_and_large_grammars(run, request_, good, bad):
    compare(run, request_, good.__contains__, good + bad, "", walks=0)


@pytest.mark.parametrize("terminator", TERMINATORS[1:])
def test_a_counted_text_keeps_its_counts_beside_a_terminator(run, terminator):
    texts = ["<" * 500, "a" * 501, "", terminator[:-1] * 30, "a" * 400 + terminator]
    pattern = "(?s).{1,500}"
    compare(run, {"regex": pattern}, regex.compile(pattern).fullmatch, texts, terminator, walks=0)


def test_a_raw_text_holds_neither_of_two_terminators(run):
    texts = ["".join(text) for size in range(6) for text in itertools.product("a',)", repeat=size)]
    grammar = 'start: start /[a\',]+/ | start "a"? ")" | "\'"'
    request = {"lark": grammar, "other_terminator": "')"}
    _, walked = compare(
        run, request, lambda text: text[:1] == "'" and "')" not in text, texts, "',"
    )
    assert walked


DOUBLING = "start: r0\n" + "".join(f"r{n}: r{n + 1} r{n + 1}?\n" for n in range(5000))
FAULTS = [
    ("a: B", "line 1 of the grammar: 'start' is not defined"),
    ('start: "a"\n\n  | b\n', "line 3 of the grammar: 'b' is not defined"),
    ('start: "a"\nstart: "b"', "line 2 of the grammar: 'start' is defined twice"),
    ('start: A\nA: b\nb: "b"', "line 2 of the grammar: a terminal cannot hold the rule 'b'"),
    ('start = "a"', "expected a name and ':'"),
    ('start: "a\n"', "line 1 of the grammar: a string is not closed"),
    ("start: /a\\/", "a regular expression is not closed"),
    ('start: ("a"]', "expected ')'"),
    ('start: "a")', "expected the end of the line"),
    (r'start: "\ud800"', "an escape names no character"),
    ('start: "b".."a"', "a range must go"),
    ('start: "a"~3..2', "run backwards"),
    ('start: "a"~99999999999', "count is above"),
    ('start: "a" start', "no text matches"),
    ("start: X\n%import common.X", "'common' has no terminal 'X'"),
    ("start: X\n%import python.X", "line 2 of the grammar: an import from another grammar"),
    ("start: X\n%declare X", "line 2 of the grammar: %declare cannot be enforced"),
    ('start: %json {"type": "object"}', "%json cannot be enforced"),
    ('start: list{"a"}', "a template cannot be enforced"),
    ("list{x}: x+", "a template cannot be enforced"),
    ("start[lazy]: /a+/", "a rule's options cannot be enforced"),
    ("start: <|tool|>", "a special token cannot be enforced"),
    ("start: A\nA: /a+/ & ~/aa/", "the operator & cannot be enforced"),
    ('start: "a"\n | /".*?"/', "line 2 of the grammar: a regular expression with a lazy"),
    ("start: /a(?!b)/", "look-ahead"),
    ("start: /(?<=a)b/", "look-behind"),
    (r"start: /a\b/", "a word boundary"),
    (r"start: /(a)\1/", "a back-reference"),
    (r"start: /\p{Klingon}/", "an unknown property"),
    ("start: /^a$/m", "an anchor under the flag m"),
    ("start: /a/l", "an unknown flag"),
    ("start: /[a~~b]/", "the operator ~~"),
    ("start: /[a/", "a class that is not closed"),
    ("start: /" + "[" * 100 + "/", "deeper than 64"),
    ("start: /" + "a" * 20000 + "/", "more than 16384 bytes"),
    ("start: " + "(" * 5000, "deeper than 64"),
    ("#" * 200000, "larger than the limit of 131072 bytes"),
    ("start: " + '"a"? ' * 9000, "more than the limit of 2048 elements"),
    (DOUBLING + "r5000:", "more than the limit of 8388608 steps"),
]


@pytest.mark.parametrize(("grammar", "message"), FAULTS, ids=[row[1] for row in FAULTS])
def test_a_fault_is_named_with_its_line(run, grammar, message):
    assert message in run(lark=grammar)["error"]


def test_a_grammar_that_a_raw_argument_cannot_hold_is_refused(run):
    assert "no text without '</v>'" in run(regex="<v>.*</v>", terminator="</v>")["error"]
    assert "to keep '</v>' out" in run(regex=".{0,1000000}", terminator="</v>")["error"]
