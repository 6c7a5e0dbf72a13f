"""While it is idle, the server computes a conversation as its next turn will show it."""

import functools
import itertools

import pytest
from support.agent_turns import READ, TEMPLATE, converse
from support.families import FAMILIES
from support.gguf_forms import write_gguf
from support.pictures import noise, saved, showing
from support.random_models import write_folder
from support.server import Server, wait_until
from support.tiny_models import add_byte_tokenizer, write_llama, write_llama_adapter
from support.turns import calling, message, result, user

CHAT, PAGE = "/v1/chat/completions", 16
PRECOMPUTED = "pagoda_precomputed_tokens_total"
# Each byte is a token. These keep a random model's words in ASCII, and in its thought.
LETTERS = {"logit_bias": {ord(letter): 30 for letter in "cdfghjkmpqvwxyz"}}
NOTES = "read", {"file": "notes"}
OPENING = len("assistant\n<think>\n")


@pytest.fixture(scope="module")
def flags_of(tmp_path_factory):
    @functools.cache
    def flags(name="llama", context=8192):
        folder = tmp_path_factory.mktemp(name)
        model = folder / "model.gguf"
        if name == "llama":
            write_llama(model, chat_template=TEMPLATE, context_size=context)
        else:
            source = write_folder(folder / "source", FAMILIES[name])
            write_gguf(model, source, lambda writer: add_byte_tokenizer(writer, TEMPLATE))
        return "-m", model, "-c", context, "-t", 1

    return flags


def pause(server):
    """Returns how many tokens it has precomputed, once it has nothing left to do."""
    server.wait_until_idle()
    return server.wait_for_metrics(forecasts_waiting=0)[PRECOMPUTED]


def replay(server, count, pauses=True, **options):
    """Each turn's answer, and how many tokens it has computed beyond its new message."""
    numbers = itertools.count()

    def ask(body):
        if pauses:
            pause(server)
        return server.json(CHAT, body | LETTERS | {"logprobs": True})

    def words(role):
        return f"Words of the {role}. " * (1 + next(numbers) % 4)

    turns = converse(
        ask, words, system="Be brief. " * 5, thought_tokens=70, answer_tokens=60, **options
    )
    answers, extra_counts = [], []
    for messages, reply in itertools.islice(turns, count):
        new_count = len(f"{messages[-1]['role']}\n{messages[-1]['content']}") + 1 + OPENING
        answers.append(reply["choices"][0]["logprobs"])
        extra_counts.append(reply["timings"]["prompt_n"] - new_count)
    return answers, extra_counts[1:]


@pytest.mark.parametrize("returns_thoughts", [True, False], ids=["returned", "dropped"])
@pytest.mark.parametrize(
    "name",
    [
        pytest.param("llama", marks=[pytest.mark.memory, pytest.mark.threads]),
        "gemma3",
        "nemotron-h",
    ],
)
def test_each_turn_computes_its_new_message_and_less_than_a_page_more(
    build, flags_of, name, returns_thoughts
):
    with Server(build, *flags_of(name), "--no-precompute") as server:
        expected, extra_counts = replay(server, 20, False, returns_thoughts=returns_thoughts)
        assert max(extra_counts) > 4 * PAGE and pause(server) == 0
    with Server(build, *flags_of(name)) as server:
        answers, extra_counts = replay(server, 20, returns_thoughts=returns_thoughts)
    assert max(extra_counts) < PAGE, extra_counts
    assert answers == expected


def ponder(server, *messages, path=CHAT, **fields):
    body = {"messages": messages, "thinking_budget_tokens": 200, "max_tokens": 400, "seed": 1}
    return server.json(path, body | LETTERS | fields)


def next_turn_of(question, reply):
    return question, reply["choices"][0]["message"], user("Go on.")


def cached_count(reply):
    return reply["usage"]["prompt_tokens_details"]["cached_tokens"]


def test_responses_and_messages_are_forecast_too(build, flags_of):
    shared = {"thinking_budget_tokens": 100, "thinking": {"type": "enabled"}} | LETTERS
    with Server(build, *flags_of()) as server:
        body = shared | {"input": [user("One")], "max_output_tokens": 300}
        body["input"] += [*server.json("/v1/responses", body)["output"], user("Go on.")]
        pause(server)
        assert (
            server.json("/v1/responses", body)["usage"]["input_tokens_details"]["cached_tokens"]
            > 180
        )

        body = shared | {"messages": [user("Two")], "max_tokens": 300}
        content = server.json("/v1/messages", body)["content"]
        body["messages"] += [{"role": "assistant", "content": content}, user("Go on.")]
        pause(server)
        assert server.json("/v1/messages", body)["usage"]["cache_read_input_tokens"] > 180


@pytest.mark.parametrize("background", [False, True])
def test_stored_response_is_forecast(build, flags_of, background):
    shared = {"thinking_budget_tokens": 100, "max_output_tokens": 300} | LETTERS
    with Server(build, *flags_of()) as server:
        first = server.json("/v1/responses", shared | {"input": "One", "background": background})
        wait_until(lambda: server.json(f"/v1/responses/{first['id']}")["status"], "incomplete")
        pause(server)
        body = shared | {"input": "Go on.", "previous_response_id": first["id"]}
        usage = server.json("/v1/responses", body)["usage"]
        assert usage["input_tokens_details"]["cached_tokens"] > 180


def check_second_turn(build, flags, variables, **fields):
    """It is the same with a forecast as without, and finds more in the cache."""

    def second_turn(*more):
        with Server(build, *flags, *more, **variables) as server:
            messages = next_turn_of(user("Why?"), ponder(server, user("Why?"), **fields))
            pause(server)
            reply = ponder(server, *messages, **fields | {"max_tokens": 2, "logprobs": True})
            return reply["choices"], cached_count(reply)

    (expected, plain_count), (answer, count) = second_turn("--no-precompute"), second_turn()
    assert answer == expected and count > plain_count


def test_card_computes_a_forecast_exactly(build, flags_of, emulator):
    flags = *flags_of(), "--device", "cuda"
    check_second_turn(build, flags, emulator, thinking_budget_tokens=2, max_tokens=36)


def test_adapter_computes_its_own_forecast(build, flags_of, tmp_path):
    flags = *flags_of(), "--lora", f"tuned={write_llama_adapter(tmp_path / 'adapter')}"
    check_second_turn(build, flags, {}, model="tuned")


@pytest.mark.parametrize("max_tokens", [280, 400], ids=["short", "long"])
def test_forecast_takes_the_longrope_table_of_its_own_length(build, flags_of, max_tokens):
    """The thought alone outgrows the short table."""
    check_second_turn(build, flags_of("phi3-long", 512), {}, max_tokens=max_tokens)


def test_answer_without_a_thought_does_not_make_a_client_one_that_drops_them(build, flags_of):
    earlier = [user("Read."), calling(NOTES, reasoning_content="So."), result(0, "One.")]
    earlier += calling(NOTES), result(0, "Two.")
    fields = {"tools": [READ], "tool_choice": "required", "parallel_tool_calls": False}
    with Server(build, *flags_of()) as server:
        # A random model spells its call with other blanks than the template.
        answer = ponder(server, *earlier, **fields)["choices"][0]["message"]
        assert answer["reasoning_content"]
        pause(server)
        new = result(0, "") | {"tool_call_id": answer["tool_calls"][0]["id"]}
        reply = ponder(server, *earlier, answer, new, max_tokens=1, **fields)
        assert reply["timings"]["prompt_n"] < PAGE + len("tool\n") + 1 + OPENING


@pytest.mark.parametrize("name", ["qwen3.5", "gemma4-large"])
def test_answer_about_a_picture_is_forecast_exactly(build, seeing, tmp_path, name):
    question = showing(saved(noise(1)), "What is this?")

    def second_turn(server):
        # A random model's bytes are no UTF-8, so they come back as other tokens.
        fields = {"max_tokens": 40, "ignore_eos": True, "seed": 1, "logprobs": True}
        first = server.json(CHAT, {"messages": [question]} | fields)
        pause(server)
        reply = server.json(CHAT, {"messages": next_turn_of(question, first)} | fields)
        return reply["choices"][0]["logprobs"], cached_count(reply)

    with Server(build, "-m", seeing(name), "-c", 600, "--no-precompute") as server:
        expected, plain_count = second_turn(server)
    with Server(build, "-m", seeing(name), "-c", 600) as server:
        answer, count = second_turn(server)
    assert answer == expected and count >= plain_count + 2 * PAGE


def test_full_pool_gives_up_only_the_pages_that_the_forecast_supersedes(build, flags_of):
    flags = *flags_of(context=1024), "--kv-host-memory", 0, "-np", 1
    with Server(build, *flags) as server:
        page_count = int(server.metrics()["pagoda_kv_pages"])
        question = user("Why?")
        own_pages = (len("user\nWhy?") + 1 + OPENING + 400) // PAGE + 1
        other = {"prompt": "x" * ((page_count - own_pages) * PAGE + 1), "max_tokens": 1}
        server.json("/v1/completions", other)
        reply = ponder(server, question)
        assert pause(server) >= 11 * PAGE
        assert cached_count(server.json("/v1/completions", other)) == len(other["prompt"]) - 1
        again = ponder(server, *next_turn_of(question, reply), max_tokens=1)
        assert cached_count(again) >= 12 * PAGE


def test_forecast_stops_where_the_room_ends(build, flags_of):
    """Bytes that are no UTF-8 come back as three each, so this forecast outgrows its answer."""
    flags = *flags_of(context=1024), "--kv-host-memory", 0, "-np", 1
    with Server(build, *flags) as server:
        page_count = int(server.metrics()["pagoda_kv_pages"])
        other = {"prompt": "x" * ((page_count - 16) * PAGE + 1), "max_tokens": 1}
        server.json("/v1/completions", other)
        ponder(server, user("Why?"), logit_bias={255: 50}, thinking_budget_tokens=0, max_tokens=200)
        assert 14 * PAGE <= pause(server) <= 16 * PAGE
        assert cached_count(server.json("/v1/completions", other)) == len(other["prompt"]) - 1


def test_forecast_waits_for_the_requests_of_every_model(build, flags_of, tmp_path):
    for name in "ab":
        write_llama(tmp_path / f"{name}.gguf", chat_template=TEMPLATE, context_size=65536)
    endless = {"prompt": "x", "max_tokens": 65000, "ignore_eos": True}
    with Server(build, "--models-dir", tmp_path, "-t", 1) as server:
        for other in "ab":
            before = pause(server)
            with server.send("/v1/completions", endless | {"model": other}):
                server.wait_for_metrics(requests_running=1)
                ponder(server, user(f"Why {other}?"), model="a")
                steps = server.wait_for_metrics(forecasts_waiting=1)["pagoda_steps_total"]
                wait_until(lambda: server.metrics()["pagoda_steps_total"] > steps + 3000)  # noqa: B023
                assert server.metrics()[PRECOMPUTED] == before
            assert pause(server) > before


def test_next_turn_that_comes_first_drops_the_forecast(build, flags_of):
    endless = {"prompt": "x", "max_tokens": 65000, "ignore_eos": True}
    with Server(build, *flags_of(context=65536)) as server:
        with server.send("/v1/completions", endless):
            server.wait_for_metrics(requests_running=1)
            ponder(server, user("Why?"))
            server.wait_for_metrics(forecasts_waiting=1)
            ponder(server, user("Why?"), {"role": "assistant", "content": "So."}, user("Oh."), n=2)
            server.wait_for_metrics(forecasts_waiting=0)
        assert pause(server) == 0


def test_forecast_leaves_the_memory_that_the_next_turn_needs(build, flags_of):
    """One such request fits, but not beside a forecast of the one before."""
    pair = message("assistant", "So.", reasoning_content="x" * 12000), user("y" * 100)
    with Server(build, *flags_of(), "--request-memory", "8M") as server:
        for _ in range(20):
            ponder(server, user("Why?"), *pair * 30, thinking_budget_tokens=0, max_tokens=40)
        assert pause(server) == 0


def test_forecast_neither_keeps_a_model_awake_nor_wakes_it(build, flags_of):
    with Server(build, *flags_of()) as server:
        ponder(server, user("Why?"), keep_alive=0)
        server.wait_for_log("sleeps at level 2")
        assert pause(server) == 0
        assert server.json("/is_sleeping")["is_sleeping"]


@pytest.mark.parametrize("fields", [{"cache_prompt": False}, {"n": 2}])
def test_request_without_one_next_turn_to_cache_gets_no_forecast(build, flags_of, fields):
    with Server(build, *flags_of()) as server:
        ponder(server, user("Why?"), **fields)
        assert pause(server) == 0


def test_forecast_is_cached_under_its_own_salt(build, flags_of):
    with Server(build, *flags_of()) as server:
        messages = next_turn_of(user("Why?"), ponder(server, user("Why?"), cache_salt="mine"))
        assert pause(server) > 0
        assert cached_count(ponder(server, *messages, max_tokens=1)) == 0
        assert cached_count(ponder(server, *messages, max_tokens=1, cache_salt="mine")) > 180
