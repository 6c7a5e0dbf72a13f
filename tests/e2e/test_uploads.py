"""Forms and their limits. These come before the model, which need not hear."""

import concurrent.futures

import pytest
from support.forms import BOUNDARY, FORM, TRANSCRIPTIONS, form, post_form, refusal, send_head
from support.server import Server, code_of, reply_of

pytestmark = pytest.mark.tier("check")

MIB = 1 << 20
WHOLE = form(model="any", file=b"sound")
READ = 400, "model", "the model 'tiny.gguf' is not for audio: that takes one such as Whisper"


@pytest.mark.memory
def test_a_faulty_form_is_refused_with_its_cause(tiny_server):
    twice = WHOLE.replace(b'"model"', b'"file"')
    for headers, body, status, cause in [
        ({"Content-Type": "application/json"}, b"{}", 400, "must be multipart/form-data"),
        ({}, WHOLE, 400, "must be multipart/form-data"),
        ({"Content-Type": "multipart/form-data"}, WHOLE, 400, "needs a boundary"),
        (FORM, b"", 400, "lacks the boundary"),
        (FORM, WHOLE[:-10], 400, "ends before its last boundary"),
        (FORM, WHOLE.replace(b'; name="model"', b""), 400, "without a name"),
        (FORM, twice, 400, "more than one 'file'"),
        (FORM, form(prompt="a" * MIB), 413, "262144 bytes, at the field prompt"),
        (FORM, form(keywords=["a"] * 1025), 413, "limit of 1024 fields"),
    ]:
        got, _, message = refusal(tiny_server.request("POST", TRANSCRIPTIONS, body, headers))
        assert got == status and cause in message, message
    assert refusal(tiny_server.request("POST", TRANSCRIPTIONS, WHOLE, FORM)) == READ
    tiny_server.wait_for_metrics(audio_memory_bytes=0)


def test_a_body_may_pass_the_limits_of_text(build, tiny, sanitized):
    with Server(build, "-m", tiny, "-t", 1, "--request-memory", "8M") as server:
        body = form(file=bytes(100 * MIB))
        chunks = (body[at : at + MIB] for at in range(0, len(body), MIB))
        before = server.mebibytes("VmHWM")
        for sent in body, chunks:
            assert refusal(server.request("POST", TRANSCRIPTIONS, sent, FORM)) == READ
        assert sanitized or server.mebibytes("VmHWM") - before < 110


def test_too_large_an_upload_is_refused_before_it_is_sent(build, tiny):
    with Server(build, "-m", tiny, "-t", 1, "--audio-memory", "8M", "--api-key", "k") as server:
        key = {"Authorization": "Bearer k"}
        for length, cause in [(2048 * MIB + 1, "2147483648 bytes"), (300 * MIB, "--audio-memory")]:
            assert cause in reply_of(send_head(server, length, key), 413)["error"]["message"]
        reply_of(send_head(server, 300 * MIB), 401)
        chunks = (bytes(MIB) for _ in range(9))
        response = server.request("POST", TRANSCRIPTIONS, chunks, FORM | key)
        assert code_of(response) == (413, "request_too_large")


@pytest.mark.threads
def test_uploads_share_their_own_memory(build, tiny):
    with Server(build, "-m", tiny, "-t", 1, "--audio-memory", "8M") as server:
        with send_head(server, 7 * MIB) as unfinished:
            unfinished.sendall(bytes(6 * MIB))
            metrics = server.wait_for_metrics(audio_memory_bytes=6 * MIB)
            assert metrics["pagoda_request_memory_bytes"] == 0
            with concurrent.futures.ThreadPoolExecutor(4) as pool:
                small = pool.map(lambda _: post_form(server, file=bytes(MIB // 8)), range(8))
                assert {refusal(response) for response in small} == {READ}
        server.wait_for_metrics(audio_memory_bytes=0)


def test_forms_are_read_as_clients_write_them(build, models_dir):
    head = f"--{BOUNDARY}\r\ncontent-type: text/plain\r\ncontent-disposition: form-data; "
    body = (
        f'preamble\r\n{head}filename="a; name=\\"model\\""; name=file\r\n\r\n--{BOUNDARY[:-1]}\r\n'
        f"{head}name=model\r\n\r\n1984\r\n--{BOUNDARY}--"
    )
    headers = {"Content-Type": f'Multipart/Form-Data; charset=utf-8; boundary="{BOUNDARY}"'}
    with Server(build, "--models-dir", models_dir) as server:
        status, _, message = refusal(server.request("POST", TRANSCRIPTIONS, body, headers))
        assert status == 404 and message.startswith("there is no model '1984'")
