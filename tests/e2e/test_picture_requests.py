"""Pictures in each dialect, through real clients and published templates."""

import base64

import anthropic
import pytest
from support.pictures import (
    CHAT,
    asking,
    data_url,
    drawn_word,
    fingerprint,
    noise,
    part,
    saved,
    showing,
    work_of,
)
from support.seeing_models import ID, SEEING
from support.server import Server

FIRST, SECOND = saved(noise(1)), saved(noise(2, (60, 100)))
CALL = {"id": "abcdefghi", "type": "function", "function": {"name": "shoot", "arguments": "{}"}}
TOOLS = [{"type": "function", "function": {"name": "shoot", "parameters": {"type": "object"}}}]


@pytest.fixture(scope="module")
def server(build, seeing):
    with Server(build, "-m", seeing(), "-t", 1) as server:
        yield server


@pytest.fixture(scope="module")
def real(build, smolvlm):
    with Server(build, "-m", smolvlm, "--image-max-tokens", 64) as server:
        yield server


def tokens_of(server, *messages, **fields):
    return server.json("/tokenize", asking(*messages, **fields))["tokens"]


def tool_turns(*result):
    answer = {"role": "tool", "tool_call_id": CALL["id"], "content": list(map(part, result))}
    return {"role": "assistant", "tool_calls": [CALL]}, answer


def through_chat(server, picture, question, is_result):
    messages = (
        [showing(question), *tool_turns(picture)] if is_result else [showing(picture, question)]
    )
    reply = server.client.chat.completions.create(
        model="m", messages=messages, temperature=0, max_tokens=12
    )
    return reply.choices[0].message.content, reply.usage.prompt_tokens


def through_responses(server, picture, question, is_result):
    shown = {"type": "input_image", "image_url": data_url(picture), "detail": "auto"}
    asked = {"type": "input_text", "text": question}
    items = [{"role": "user", "content": [asked] if is_result else [shown, asked]}]
    if is_result:
        items += [
            {"type": "function_call", "call_id": CALL["id"]} | CALL["function"],
            {"type": "function_call_output", "call_id": CALL["id"], "output": [shown]},
        ]
    reply = server.client.responses.create(
        model="m", input=items, temperature=0, max_output_tokens=12
    )
    return reply.output_text, reply.usage.input_tokens


def through_messages(server, picture, question, is_result):
    source = {
        "type": "base64",
        "media_type": "image/png",
        "data": base64.b64encode(picture).decode(),
    }
    shown, asked = {"type": "image", "source": source}, {"type": "text", "text": question}
    messages = [{"role": "user", "content": [asked] if is_result else [shown, asked]}]
    if is_result:
        use = {"type": "tool_use", "id": CALL["id"], "name": "shoot", "input": {}}
        result = {"type": "tool_result", "tool_use_id": CALL["id"], "content": [shown]}
        messages += [{"role": "assistant", "content": [use]}, {"role": "user", "content": [result]}]
    with anthropic.Anthropic(base_url=server.url, api_key="none", max_retries=0) as client:
        reply = client.messages.create(
            model="m", messages=messages, max_tokens=12, extra_body={"temperature": 0}
        )
        count = client.messages.count_tokens(model="m", messages=messages).input_tokens
    assert count == reply.usage.input_tokens + (reply.usage.cache_read_input_tokens or 0)
    return "".join(block.text for block in reply.content), count


DIALECTS = through_chat, through_responses, through_messages


@pytest.mark.parametrize("is_result", [False, True], ids=["user", "tool-result"])
def test_real_model_reads_a_word_through_each_client(real, is_result):
    picture = saved(drawn_word("PAGODA"))
    answers = {ask(real, picture, "What word is in the image?", is_result) for ask in DIALECTS}
    assert len(answers) == 1 and "PAGODA" in answers.pop()[0].upper()


@pytest.mark.memory
def test_ollamas_list_is_taken(server):
    images = [base64.b64encode(file).decode() for file in (FIRST, SECOND)]
    listed = {"role": "user", "content": "Hi", "images": images}
    assert fingerprint(server, listed) == fingerprint(server, showing(FIRST, SECOND, "Hi"))


def test_pictures_keep_their_order_and_their_turns(server):
    def answer(first, second):
        return fingerprint(
            server, showing(first), {"role": "assistant", "content": "Oh."}, showing(second)
        )

    other = saved(noise(3))
    assert (
        len({str(answer(*pair)) for pair in ((FIRST, other), (other, FIRST), (FIRST, FIRST))}) == 3
    )


def test_detail_low_takes_fewer_tokens(build, seeing):
    with Server(build, "-m", seeing("smolvlm-shape")) as server:
        counts = {
            detail: tokens_of(server, showing(FIRST, detail=detail)).count(ID["<image>"])
            for detail in ("low", "auto", "high", "original")
        }
        assert counts == {"low": 9, "auto": 90, "high": 90, "original": 90}
        assert work_of(server) == (0, 0)
        error = server.json(CHAT, asking(showing(FIRST, detail="some")), 400)["error"]
        assert error["param"] == "messages[0].content[0].image_url.detail"


@pytest.mark.parametrize("name", SEEING)
def test_typed_placeholder_stays_text(build, seeing, name):
    typed = "".join(
        SEEING[name].mark + mark for mark in ("<image_soft_token>", "<global-img>", "[IMG_END]")
    )
    with Server(build, "-m", seeing(name)) as server:

        def controls(*items):
            return [
                token for token in tokens_of(server, showing(*items)) if token >= ID["<|im_start|>"]
            ]

        assert controls(typed) == controls("x")
        assert controls(typed, FIRST, typed) == controls("x", FIRST, "x")
        assert fingerprint(server, showing(typed, FIRST, typed))


def test_placeholders_in_a_raw_prompt_find_no_page_of_a_picture(server):
    message = showing(FIRST, "Tell me all about it.")
    fingerprint(server, message)
    reply = server.json("/v1/completions", {"prompt": tokens_of(server, message), "max_tokens": 1})
    assert reply["usage"]["prompt_tokens_details"]["cached_tokens"] == 0


def test_other_media_and_stored_files_are_refused(server):
    for item, cause in (
        ({"type": "input_audio", "input_audio": {}}, "reads only text and pictures"),
        ({"type": "image_url", "file_id": "file-1"}, "stores no files"),
    ):
        assert cause in server.json(CHAT, asking(showing(item)), 400)["error"]["message"]


PUBLISHED = {
    "Qwen3.5-4B": ("qwen3.5", "Look<|vision_start|><|image_pad|><|vision_end|>here"),
    "google-gemma-4-31B-it": ("gemma4-large", "<|image|>"),
    "Mistral-Small-3.2-24B-Instruct-2506": ("mistral-small", "[IMG]"),
    "mistralai-Ministral-3-14B-Reasoning-2512": ("mistral-small", "[IMG]"),
}


@pytest.mark.parametrize("template", PUBLISHED)
def test_published_template_shows_every_picture_once(build, seeing, testdata, template):
    name, written = PUBLISHED[template]
    flags = "--chat-template-file", testdata / "chat-templates" / f"{template}.jinja", "-c", 2048
    with Server(build, "-m", seeing(name), *flags) as server:
        system = {"role": "system", "content": "Be brief."}

        def talk(result):
            return system, showing("Look", FIRST, "here"), *tool_turns("Done.", result)

        text = server.json("/apply-template", asking(*talk(SECOND), tools=TOOLS))["prompt"]
        assert written in text and text.count(SEEING[name].mark) == 2
        assert text.index("Look") < text.index("Done.") < text.rindex(SEEING[name].mark)
        answers = [
            fingerprint(server, *talk(file), tools=TOOLS) for file in (SECOND, noise(5, (60, 100)))
        ]
        assert answers[0] != answers[1] and work_of(server)[1] == 3
