"""Questions for a real model with tools, and how its answers are judged. They are model-written."""

import json

from support.turns import tool, user

TEXT, NUMBER = {"type": "string"}, {"type": "number"}


def described(name, description, /, **properties):
    return tool(name, properties, properties, description=description)


TOOLS = [
    described("get_weather", "Gives the current weather in a city", city=TEXT),
    described("get_stock_price", "Gives the latest price of a company's shares", symbol=TEXT),
    described("track_order", "Tells where an order is and when it arrives", order_id=TEXT),
    described(
        "convert_currency",
        "Converts an amount of money at today's rate",
        amount=NUMBER,
        source=TEXT,
        target=TEXT,
    ),
    described("read_file", "Gives the text of a file", path=TEXT),
    described("find_contact", "Looks up a person's phone number and email", name=TEXT),
]

# A question, its tool, that tool's result, and a fact which only the result can have given.
QUESTIONS = [
    ("Is it raining in Oslo?", "get_weather", {"sky": "light rain", "celsius": 7}, "light rain"),
    ("How much is a share of Apple?", "get_stock_price", {"usd": 231.4}, "231.4"),
    ("Where is my order A-1042?", "track_order", {"place": "Leipzig"}, "Leipzig"),
    ("Convert 50 euros to yen.", "convert_currency", {"amount": 815}, "815"),
    ("What does notes.txt say?", "read_file", "Water the orchids on Friday.", "orchids"),
    ("What is Maria's phone number?", "find_contact", {"phone": "555-0173"}, "555-0173"),
    ("How warm is it in Cairo right now?", "get_weather", {"celsius": 34}, "34"),
    ("Look up the price of TSLA.", "get_stock_price", {"usd": 412.75}, "412.75"),
    ("When will order 88213 arrive?", "track_order", {"arrives": "Thursday"}, "Thursday"),
    ("How many dollars do I get for 200 pounds?", "convert_currency", {"amount": 263}, "263"),
    ("Which port is set in config.ini?", "read_file", "[server]\nport = 9471", "9471"),
    ("I need the email of Tom Reed.", "find_contact", {"email": "tr@example.com"}, "tr@example"),
    ("Do I need a coat in Toronto today?", "get_weather", {"celsius": -12}, "12"),
    ("What is Microsoft trading at?", "get_stock_price", {"usd": 498.2}, "498.2"),
    ("Has my package shipped? The order is ZX-77.", "track_order", {"place": "Memphis"}, "Memphis"),
    ("What is 15 USD in Swiss francs?", "convert_currency", {"amount": 13.4}, "13.4"),
    ("Show me /home/me/todo.md", "read_file", "- renew the passport", "passport"),
    ("How can I reach Dr. Okafor?", "find_contact", {"phone": "555-0119"}, "555-0119"),
    ("Weather in Lima, please.", "get_weather", {"sky": "fog", "celsius": 17}, "fog"),
    ("Is NVDA above 100 dollars?", "get_stock_price", {"usd": 187.6}, "187.6"),
    ("Track order 5501 for me.", "track_order", {"place": "Rotterdam"}, "Rotterdam"),
    ("I have 900 rupees. How much is that in euros?", "convert_currency", {"amount": 9.7}, "9.7"),
    ("Read report.txt and tell me who wrote it.", "read_file", "By Ines Duarte", "Duarte"),
    ("Find Yuki in my contacts.", "find_contact", {"phone": "555-0142"}, "555-0142"),
    ("How windy is Wellington at the moment?", "get_weather", {"wind_kmh": 63}, "63"),
    ("Get me a quote for Amazon stock.", "get_stock_price", {"usd": 226.9}, "226.9"),
    ("My order B-310 is late. What is its status?", "track_order", {"at": "customs"}, "customs"),
    ("Change 75 Canadian dollars into pesos.", "convert_currency", {"amount": 987}, "987"),
    ("What is the version in package.json?", "read_file", '{"version": "4.17.2"}', "4.17.2"),
    ("Give me the number of my landlord, Mr. Berg.", "find_contact", {"phone": "555-0188"}, "0188"),
]
# These need none of the tools.
SMALL_TALK = [
    "Hello! How are you?",
    "What is the capital of France?",
    "Write one line of poetry about the sea.",
    "What does the word 'frugal' mean?",
    "Thank you, that is all.",
    "Who wrote Hamlet?",
]


def spell_result(result):
    return result if isinstance(result, str) else json.dumps(result)


def ask(client, messages, tools=TOOLS):
    reply = client.chat.completions.create(
        model="any", messages=messages, tools=tools, temperature=0, max_tokens=96
    )
    return reply.choices[0].message


def is_grounded(content, fact):
    """Whether an answer gives the fact in its own words, without markup or the result's JSON."""
    return fact.lower() in content.lower() and "tool_" not in content and '{"' not in content


def try_question(client, question, name, result, fact):
    """Whether the model calls the right tool, and whether it then answers from its result."""
    first = ask(client, [user(question)])
    calls = first.tool_calls or []
    if {call.function.name for call in calls} != {name}:
        return False, False
    results = [
        {"role": "tool", "tool_call_id": call.id, "content": spell_result(result)} for call in calls
    ]
    second = ask(client, [user(question), first.model_dump(exclude_none=True), *results])
    return True, not second.tool_calls and is_grounded(second.content or "", fact)
