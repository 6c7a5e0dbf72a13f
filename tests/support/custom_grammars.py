"""Grammars of the kinds that agents give their custom tools."""

# Of the shape of Codex's apply_patch: lines, each with a prefix, inside an envelope.
EDITS = r"""
start: opening section+ closing
opening: "=== Edits" LF
closing: "=== Done" LF?

section: create | remove | revise
create: "=== Create: " path LF new_line+
remove: "=== Remove: " path LF
revise: "=== Revise: " path LF rename? revision?

path: /(.+)/
new_line: "+" /(.*)/ LF -> line
rename: "=== Rename: " path LF
revision: (place | edited_line)+ last_line?
place: ("@@" | "@@ " /(.+)/) LF
edited_line: ("+" | "-" | " ") /(.*)/ LF
last_line: "=== Last line" LF

%import common.LF
"""

SUMS = """
start: sum
sum: product (BLANK PLUS BLANK product)* -> add
| product
product: INT (BLANK TIMES BLANK INT)* -> multiply
| INT
BLANK: " "
PLUS: "+"
TIMES: "*"
%import common.INT
"""

QUERIES = r"""
// Left recursion, keywords in any case, and blanks between all terminals.
?start: select ";"
select: "select"i columns "from"i CNAME ["where"i test] ("limit"i COUNT)?
columns: columns "," value | value | "*"
?test: test "or"i both | both
?both: both "and"i fact
     | fact   # a comment
!fact: value ("<" | "=" | ">") value | "(" test ")"
value.2: value ("+" | "-") atom | atom
atom: CNAME | NUMBER | TEXT
COUNT.3: "1".."9" ("0".."9")~0..2
TEXT: /'[^'\n]*'/
%import common (CNAME, WS)
%import common.SIGNED_NUMBER -> NUMBER
%ignore WS
"""

MEETING = (
    r"^(?P<day>Mon|Tues|Fri)day\s+(?P<date>\d{1,2})(?:st|nd|th)?\s+at\s+(1[0-2]|0?[1-9])[AP]M$"
)
