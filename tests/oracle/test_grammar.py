"""GBNF and its masks, against regular expressions that check one token at a time."""

import itertools
import random

import pytest
import regex
from support.grammar_driver import CONTROL, END, PIECES, THINK, run_grammars, write_vocabulary

pytestmark = pytest.mark.tier("check")


@pytest.fixture(scope="module")
def run(build, tmp_path_factory):
    model = write_vocabulary(tmp_path_factory.mktemp("grammar") / "vocabulary.gguf")
    return lambda **request: run_grammars(build, model, [request])[0]


LANGUAGES = [
    ('root ::= "a" | "b" "c"', ["a", "bc"], ["", "ab", "b"]),
    ("root ::= [a-c]+ [^a-z\\]]?", ["abc", "a語"], ["", "ad", "a]"]),
    ("root ::= [-+] [a-] .", ["--🦙", "+a\n"], ["+b.", "+a"]),
    (r'root ::= "\x41\u00e9\U0001F999\t\"\\" [ぁ-ゟ]', ['Aé🦙\t"\\の'], ['Aé🦙\t"\\ノ']),
    ('root ::= "a"{2} "b"{ 1, 2 } "c"{2,}', ["aabcc", "aabbcccc"], ["abcc", "aabbbcc", "aabc"]),
    ('root ::= "ab"{0} ("a"?)* ("b"*){2,3}', ["", "aabbbb"], ["ba"]),
    ('root ::= "a"{0,1000000000}', ["a" * 99], ["b"]),
    ('root ::= "(" root ")" root | ""', ["", "(()())()"], ["(", "())"]),
    (
        '\ufeff# one\r\nroot ::=\r\n ( # two\r\n "a"\r\n "#" ) |\r\n b_1\r\nb_1 ::= | "b"',
        ["a#", ""],
        ["a"],
    ),
    ('root ::= "a" never | "b"\nnever ::= "c" never', ["b"], ["a", "ac"]),
    ('root ::= s\ns ::= "a" s "b" | "a" s "c" | ""', ["a" * 200 + "bc" * 100], ["aab"]),
    ('root ::= <|tool|> "a"', ["<|tool|>a"], ["a"]),
    ("root ::= .*", ["a</think>"], ["a<|tool|>"]),
    ('root ::= !</think>* </think> "a"', ["b<|tool|></think>a"], ["b", "</think></think>a"]),
    (f'root ::= <[{THINK}]> "a" | "</think>b"', ["</think>a", "</think>b"], ["</think>"]),
]


@pytest.mark.parametrize(("gbnf", "good", "bad"), LANGUAGES)
def test_a_grammar_matches_its_language(run, gbnf, good, bad):
    reply = run(gbnf=gbnf, texts=good + bad)
    assert reply.get("error", reply.get("texts")) == [True] * len(good) + [False] * len(bad)


FAULTS = [
    ("", "line 1 of the grammar: the rule 'root' is not defined"),
    ('root ::= "a"\n\nb ::= c\n', "line 3 of the grammar: the rule 'c' is not defined"),
    ('root = "a"', "expected a name and '::='"),
    ('root ::= "a', "is not closed"),
    ("root ::= [a", "is not closed"),
    ('root ::= ("a"', "expected ')'"),
    ('root ::= "a")', "unexpected ')'"),
    ('root ::= * "a"', "unexpected '*'"),
    (r'root ::= "\q"', "escape is unknown"),
    (r'root ::= "\u12"', "4 hexadecimal digits"),
    (r'root ::= "\ud800"', "surrogate"),
    (r'root ::= "\U00110000"', "past Unicode"),
    ("root ::= [z-a]", "runs backwards"),
    ('root ::= "a"{3,2}', "run backwards"),
    ('root ::= "a"{99999999999999999999}', "count is above"),
    ("root ::= <nothing>", "<nothing> is not one token"),
    ("root ::= <[999999]>", "<[999999]> is not one token"),
    ("root ::= <|end|>", "ends an answer"),
    ('root ::= sum\nsum ::= " "? sum "+" | "1"', "'sum' is left-recursive"),
    ('root ::= "a" root', "no text matches"),
    pytest.param("root ::= " + "(" * 5000, "nest deeper", id="deep"),
    pytest.param("#" * (5 << 20), "larger than the limit", id="long"),
    pytest.param('root ::= "' + "a" * (2 << 20) + '"', "elements", id="large"),
    ('root ::= ("a"?){1000000000}', "more work for one token"),
]


@pytest.mark.parametrize(("gbnf", "message"), FAULTS)
def test_a_faulty_grammar_is_refused_with_its_cause(run, gbnf, message):
    assert message in run(gbnf=gbnf, tokens=[])["error"]


def test_a_grammar_may_be_costly_for_some_tokens_but_not_for_all(run):
    gbnf = 'root ::= (("c"?){20000} "b"){0,1000}'
    assert "error" not in run(gbnf=gbnf, tokens=[ord("b")])
    assert "more work" in run(gbnf=gbnf, tokens=[ord("b")] * 200)["error"]


def test_a_token_outside_the_mask_is_refused(run):
    for token in [ord("b"), CONTROL, END, END + 1, 10**6, -1]:
        assert "does not allow" in run(gbnf='root ::= "a"', tokens=[token])["error"]


WIDE = (
    rb"[\xc2-\xdf][\x80-\xbf]|(?:\xe0[\xa0-\xbf]|[\xe1-\xec\xee\xef][\x80-\xbf]|\xed[\x80-\x9f]"
    rb"|(?:\xf0[\x90-\xbf]|[\xf1-\xf3][\x80-\xbf]|\xf4[\x80-\x8f])[\x80-\xbf])[\x80-\xbf]"
)
REGULAR = [
    ('root ::= "\\"" [^"]* "\\","', rb'"(?:[\x00-!#-\x7f]|%b)*",' % WIDE),
    ('root ::= [^"]{3,40} "\\""', rb'(?:[\x00-!#-\x7f]|%b){3,40}"' % WIDE),
    ("root ::= .{0,9} [0-9]?", rb"(?:[\x00-\x7f]|%b){0,9}[0-9]?" % WIDE),
    ("root ::= [^é]*", rb"(?:[\x00-\x7f]|\xc3[\x80-\xa8\xaa-\xbf]|(?!\xc3)(?:%b))*" % WIDE),
    ('root ::= ([a-c]+ " "? | "é"{2})* "."', rb"(?:[a-c] ?|\xc3\xa9\xc3\xa9)*\."),
]


@pytest.mark.parametrize(("gbnf", "pattern"), REGULAR, ids=[gbnf for gbnf, _ in REGULAR])
def test_masks_equal_a_check_of_each_token(run, gbnf, pattern):
    draw, matcher = random.Random(5), regex.compile(pattern)
    pieces = [*PIECES, b"</think>"]
    for _ in range(2):
        text, tokens, masks = b"", [], []
        while True:
            allowed = [t for t, p in enumerate(pieces) if matcher.fullmatch(text + p, partial=True)]
            masks.append({*allowed, *([END] if matcher.fullmatch(text) else [])})
            if not allowed or len(tokens) == 16:
                break
            tokens.append(draw.choice(allowed))
            text += pieces[tokens[-1]]
        assert run(gbnf=gbnf, tokens=tokens)["masks"] == masks


def test_masks_of_token_terminals(run):
    masks = run(gbnf="root ::= !</think> (!</think> | !<[0]>) <|tool|>", tokens=[0, 0, CONTROL])
    inner = set(range(END))
    assert masks["masks"] == [inner - {THINK}, inner, {CONTROL}, {END}]


def test_free_text_is_all_that_holds_no_marker(run):
    markers = ["aab", "abé", "éb"]
    texts = ["".join(t) for size in range(6) for t in itertools.product("abé.", repeat=size)]
    reply = run(gbnf="root ::= free", markers=markers, texts=texts)
    assert reply["texts"] == [not any(marker in text for marker in markers) for text in texts]


def test_matchers_keep_their_places_when_the_automaton_outgrows_its_limit(run):
    # Each byte makes a new state, under a stack that forks.
    gbnf = 'root ::= "a" long "x" | "a" long "y" | "b" long "z"\nlong ::= [0-9]{70000}'
    walks = run(gbnf=gbnf, walks=4)["walks"]
    assert len(walks) == 4
    assert all(regex.fullmatch(rb"a\d{70000}[xy]|b\d{70000}z", walk) for walk in walks)
