"""How well a running server's model picks tools and uses their results, at temperature 0.

With `--card`, the same questions also go out under the prompt in SmolLM2-1.7B-Instruct's model
card. The card gives no form for results, so they are sent bare, as the user's next message.
"""

import argparse
import json
import re
from pathlib import Path

import openai
from support.tool_questions import (
    QUESTIONS,
    SMALL_TALK,
    TOOLS,
    ask,
    is_grounded,
    spell_result,
    try_question,
)
from support.turns import message, user


def read_card(path: Path) -> dict:
    """The system message that the card's example makes for our tools."""
    template = re.search(r'system_prompt = Template\("""(.*?)"""\)', path.read_text(), re.DOTALL)
    return message("system", template[1].replace("{{ tools }}", json.dumps(TOOLS)))


def names_called(content: str) -> set[str]:
    return set(re.findall(r'"name": "(\w+)"', content.partition("<tool_call>")[2]))


def measure_server(client: openai.OpenAI) -> tuple[list, list]:
    replies = [ask(client, [user(text)]) for text in SMALL_TALK]
    return [try_question(client, *row) for row in QUESTIONS], [not r.tool_calls for r in replies]


def measure_card(client: openai.OpenAI, system: dict) -> tuple[list, list]:
    def say(*messages: dict) -> str:
        return ask(client, [system, *messages], openai.omit).content

    outcomes = []
    for question, name, result, fact in QUESTIONS:
        call = say(user(question))
        is_right = names_called(call) == {name}
        history = user(question), message("assistant", call), user(spell_result(result))
        outcomes.append((is_right, is_right and is_grounded(say(*history), fact)))
    return outcomes, ["<tool_call>" not in say(user(text)) for text in SMALL_TALK]


def report(label: str, outcomes: list, plain_replies: list) -> None:
    right, answered = map(sum, zip(*outcomes, strict=True))
    print(
        f"{label}: the right tool in {right} of {len(outcomes)}, "
        f"then an answer from its result in {answered}; "
        f"plain words for {sum(plain_replies)} of {len(plain_replies)} that need no tool"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url", help="such as http://127.0.0.1:8080")
    parser.add_argument("--card", type=Path, help="the model's README.md")
    arguments = parser.parse_args()
    client = openai.OpenAI(base_url=arguments.url + "/v1", api_key="none")
    report("pagoda", *measure_server(client))
    if arguments.card:
        report("the card", *measure_card(client, read_card(arguments.card)))


if __name__ == "__main__":
    main()
