"""An agent's conversation: any model thinks, calls a tool twice, answers, and is asked again."""

import itertools

from support.turns import tool, user

# Like Qwen's, it opens a thought, and shows the earlier ones only until the user speaks again.
TEMPLATE = r"""
{%- if tools %}{{ 'tools\n' + tools | tojson + eos_token }}{% endif %}
{%- set state = namespace(last_user=0) %}
{%- for message in messages %}
    {%- if message.role == 'user' %}{% set state.last_user = loop.index0 %}{% endif %}
{%- endfor %}
{%- for message in messages %}
    {{- message.role + '\n' }}
    {%- if message.reasoning_content and loop.index0 > state.last_user %}
        {{- '<think>\n' + message.reasoning_content + '\n</think>\n\n' }}
    {%- endif %}
    {{- message.content or '' }}
    {%- for call in message.tool_calls or [] %}
        {{- '<tool_call>\n{"name": "' + call.function.name + '", "arguments": ' }}
        {{- call.function.arguments | tojson + '}\n</tool_call>' }}
    {%- endfor %}
    {{- eos_token }}
{%- endfor %}
{%- if add_generation_prompt %}{{ 'assistant\n<think>\n' }}{% endif %}"""

READ = tool("read", {"file": {"enum": ["notes", "plan"]}}, ["file"])
READ["function"]["parameters"]["additionalProperties"] = False


def converse(ask, words, *, system, thought_tokens, answer_tokens, returns_thoughts=True):
    """Yields each turn's messages and reply. `ask` takes a body, and `words` gives the next text of
    a role."""
    messages = [{"role": "system", "content": system}, user(words("user"))]
    for turn in itertools.count():
        calls = turn % 3 < 2
        body = {
            "messages": messages,
            "tools": [READ],
            "tool_choice": "required" if calls else "auto",
            "parallel_tool_calls": False,
            "thinking_budget_tokens": thought_tokens,
            "max_tokens": thought_tokens + (300 if calls else answer_tokens),
            "seed": turn,
        }
        reply = ask(body)
        yield messages, reply
        answer = dict(reply["choices"][0]["message"])
        assert answer.get("reasoning_content") and bool(answer.get("tool_calls")) == calls, answer
        if not returns_thoughts:
            answer = {key: value for key, value in answer.items() if "reasoning" not in key}
        if calls:
            new = {"role": "tool", "tool_call_id": answer["tool_calls"][0]["id"]}
            new["content"] = words("tool")
        else:
            new = user(words("user"))
        messages = [*messages, answer, new]
