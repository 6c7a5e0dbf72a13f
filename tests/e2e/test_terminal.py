"""`pagoda run`, `list`, `ps` and `stop`. --url keeps them from asking port 8080."""

import json
import os
import re
import signal
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from support.mock_hub import MockHub
from support.mock_registry import MockRegistry
from support.ollama_store import write_model
from support.server import PATIENCE_SECONDS, Client, Server, closed_url, environment, wait_until
from support.terminal import Terminal, plain
from support.tiny_models import write_scripted

pytestmark = pytest.mark.tier("check")

CTRL_C, CTRL_D, UP, LEFT, BACKSPACE = "\x03", "\x04", "\x1b[A", "\x1b[D", "\x7f"
HELLO = "Hello from the model."


class User:
    """Runs pagoda in a home folder of their own, and with no hub but their own."""

    def __init__(self, build, home):
        self.program, self.home, self.url = build / "pagoda", home, closed_url()
        self.variables = {
            "HOME": str(home),
            "XDG_CACHE_HOME": str(home / "cache"),
            "HF_HOME": str(home / "hf"),
            "HF_HUB_CACHE": str(home / "hf/hub"),
            "HF_HUB_OFFLINE": "",
            "HF_ENDPOINT": closed_url(),
            "LLAMA_CACHE": str(home / "llama"),
            "OLLAMA_MODELS": str(home / "ollama"),
            "PAGODA_THREADS": "1",
            "NO_COLOR": "",
            "LC_ALL": "C",
        }

    def command(self, *arguments, text="", status=0, has_url=True):
        flags = ["--url", self.url] if has_url else []
        result = subprocess.run(
            [self.program, arguments[0], *flags, *map(str, arguments[1:])],
            env=environment(**self.variables),
            input=text,
            capture_output=True,
            text=True,
            timeout=PATIENCE_SECONDS,
        )
        assert result.returncode == status, result.stderr
        return result

    def refusal(self, *arguments, **options):
        result = self.command(*arguments, status=1, **options)
        assert result.stdout == ""
        return result.stderr.splitlines()[-1]

    def table(self, *arguments, **options):
        lines = self.command(*arguments, **options).stdout.splitlines()
        heads, *rows = (re.split(r"   +", line) for line in lines)
        return [dict(zip(heads, row, strict=True)) for row in rows]

    def terminal(self, *arguments):
        command = [self.program, "run", "--url", self.url, *arguments]
        return Terminal(command, environment(**self.variables))

    def serve(self, *arguments):
        server = Server(self.program.parent, *arguments, **self.variables)
        self.url = server.url
        return server


@pytest.fixture
def user(build, tmp_path):
    return User(build, tmp_path)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("terminal") / "greeter.gguf"
    return write_scripted(path, HELLO, {"Paris": "That is in France."}, context_size=256)


# ---- A stand-in for the server, which records requests and says what a test wants ----


class StandInHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(self.server.status).encode())

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(200)
        self.end_headers()
        if "messages" not in request:
            return
        self.server.requests.append(request)
        for delta in self.server.deltas:
            self.wfile.write(f"data: {json.dumps({'choices': [{'delta': delta}]})}\n\n".encode())
        if self.server.ending == "never":
            self.rfile.read()
            self.server.was_left.set()
        else:
            self.wfile.write(self.server.ending.encode())

    def log_message(self, *_):
        pass


FINISH = 'data: {"choices": [{"finish_reason": "stop"}]}\n\ndata: [DONE]\n\n'


@pytest.fixture
def stand_in(user):
    with ThreadingHTTPServer(("127.0.0.1", 0), StandInHandler) as server:
        user.url = f"http://127.0.0.1:{server.server_port}"
        server.status = {"page_tokens": 16, "model": "m"}
        server.requests, server.deltas, server.ending = [], [{"content": "Yes."}], FINISH
        server.was_left = threading.Event()
        server.turns = lambda: [each["content"] for each in server.requests[-1]["messages"]]
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def chat(user, stand_in):
    with user.terminal("m") as terminal:
        terminal.until()
        yield terminal


# ---- Chatting ----


def test_a_chat_remembers_until_it_is_cleared(chat, stand_in):
    assert plain(chat.enter("One")) == "Yes.\n\n"
    chat.enter("/set system Be brief.")
    chat.enter("Two")
    assert stand_in.turns() == ["Be brief.", "One", "Yes.", "Two"]
    assert stand_in.requests[-1]["model"] == "m"
    chat.enter("/clear")
    chat.enter("")
    chat.enter("/etc/hosts is missing")
    assert stand_in.turns() == ["Be brief.", "/etc/hosts is missing"]
    assert len(stand_in.requests) == 3


@pytest.mark.parametrize("keys", [CTRL_D, "/bye\r"])
def test_leaving_restores_the_terminal(chat, keys):
    chat.type(keys)
    assert chat.finish()[0] == 0
    assert chat.echoes()


def test_a_signal_restores_the_terminal_and_spares_the_calling_script(user, stand_in):
    command = [
        "sh",
        "-c",
        '"$@"; echo status $?',
        "sh",
        user.program,
        "run",
        "m",
        "--url",
        user.url,
    ]
    with Terminal(command, environment(**user.variables)) as terminal:
        terminal.until()
        os.kill(child_of(terminal), signal.SIGTERM)
        assert "status 143" in terminal.finish()[1]
        assert terminal.echoes()


def test_lines_are_edited_by_character_and_recalled(chat, stand_in):
    chat.enter(f"Grüße 世界界{BACKSPACE}{LEFT}{LEFT}an ")
    assert stand_in.turns() == ["Grüße an 世界"]
    chat.enter(f"{UP}!")
    assert stand_in.turns()[-1] == "Grüße an 世界!"


def test_quotes_and_pastes_make_one_message_of_several_lines(chat, stand_in):
    chat.enter('/set system """Be', "... ")
    chat.enter('brief."""')
    for line in '"""', "  first", "", "/bye":
        chat.enter(line, "... ")
    chat.enter('last"""')
    assert stand_in.turns() == ["Be\nbrief.", "  first\n\n/bye\nlast"]
    chat.enter("See: \x1b[200~if x:\r\tpass\r\x1b[201~Why?")
    assert stand_in.turns()[-1] == "See: if x:\n\tpass\nWhy?"


def test_ctrl_c_drops_a_line_and_stops_an_answer(chat, stand_in):
    chat.type("never sent" + CTRL_C)
    assert "/bye" in chat.until()
    stand_in.ending = "never"
    chat.enter("Talk", "Yes.")
    chat.type(CTRL_C)
    assert "error" not in chat.until()
    assert stand_in.was_left.wait(PATIENCE_SECONDS)
    stand_in.ending = FINISH
    chat.enter("Go on")
    assert stand_in.turns() == ["Talk", "Yes.", "Go on"]


def test_commands_set_the_fields_of_requests(chat, stand_in):
    assert "/set system" in chat.enter("/help")
    for setting in "parameter top_k 3", "parameter num_predict 9", "nothink", "format json":
        assert plain(chat.enter("/set " + setting)) == "Set.\n"
    assert "number from 0 to 1" in chat.enter("/set parameter top_p lots")
    assert "no parameter 'warmth'" in chat.enter("/set parameter warmth 1")
    assert "no command /dance" in chat.enter("/dance")
    assert "top_k: 3" in chat.enter("/show")
    chat.enter("Hi")
    wanted = {"top_k": 3, "max_tokens": 9, "think": False}
    assert stand_in.requests[0].items() >= wanted.items()
    assert stand_in.requests[0]["response_format"] == {"type": "json_object"}
    assert "top_p" not in stand_in.requests[0]


def test_thinking_is_dimmed_and_stays_out_of_a_pipe(user, chat, stand_in):
    stand_in.deltas = [{"reasoning_content": "Hmm"}, {"content": "Yes."}]
    shown = chat.enter("Hi")
    assert "\x1b[2mHmm\x1b[0m" in shown
    assert "\x1b[0mYes.\r\n" in shown
    result = user.command("run", "m", "Hi")
    assert (result.stdout, result.stderr) == ("Yes.\n", "")


def test_a_models_text_cannot_drive_the_terminal(user, chat, stand_in):
    text = "a\x1b]0;title\x07\x9b2J\r\x08\x00\tb"
    stand_in.deltas = [{"reasoning_content": text}, {"content": text}]
    stand_in.ending = f"data: {json.dumps({'error': {'message': text}})}\n\n"
    shown = chat.enter("Hi")
    assert shown.count("a␛]0;title␇\ufffd2J␈␀\tb") == 2
    assert "the server gave up: a?]0;title" in shown
    assert not re.search("[\x00-\x08\x0b-\x1f\x7f-\x9f]", plain(shown))
    assert "\x1b" not in user.command("run", "m", "Hi", status=1).stdout


# ---- One prompt ----


def test_a_pipe_and_arguments_make_one_prompt(user, stand_in):
    flags = "--system", "Be brief.", "--temp", 0.5, "--seed", 7
    assert user.command("run", "m", *flags, "Sum", "up", text="A text.\n").stdout == "Yes.\n"
    assert stand_in.turns() == ["Be brief.", "A text.\n\nSum up"]
    assert stand_in.requests[0].items() >= {"temperature": 0.5, "seed": 7}.items()


def test_ollamas_flags_reach_the_request(user, stand_in):
    stand_in.deltas = [{"reasoning_content": "Hmm"}, {"content": "Yes."}]
    flags = "--keepalive", "1h", "--format", '{"type": "integer"}', "--nowordwrap"
    with user.terminal("m", *flags, "--hidethinking", "--think", "Hi") as terminal:
        assert terminal.finish() == (0, "Yes.\r\n")
    [request] = stand_in.requests
    assert (request["think"], request["keep_alive"], stand_in.turns()) == ("true", "1h", ["Hi"])
    assert request["response_format"]["json_schema"]["schema"] == {"type": "integer"}
    assert "must be json" in user.refusal("run", "m", "--format", "yaml", "Hi")


def test_an_answer_that_breaks_off_is_a_failure(user, stand_in):
    stand_in.ending = ""
    assert "broke off" in user.command("run", "m", "Hi", status=1).stderr


def test_a_running_server_answers_with_its_key(user, model):
    with user.serve(model, "--alias", "greeter", "--api-key", "k") as server:
        assert "give it with --api-key" in user.refusal("run", "greeter", "Hi")
        user.variables["http_proxy"] = user.variables["HF_ENDPOINT"]  # which loopback ignores
        result = user.command("run", "GREETER", "--api-key", "k", "--verbose", text="Paris?")
        assert result.stdout == "That is in France.\n"
        assert re.search(r"prompt: \d+ tokens.*\nanswer: 7 tokens", result.stderr)
        server.wait_for_log("POST /v1/chat/completions 200")


# ---- A server of its own ----


def child_of(terminal):
    id = terminal.process.pid
    return int(Path(f"/proc/{id}/task/{id}/children").read_text())


def port_of(process_id):
    files = {os.readlink(path) for path in Path(f"/proc/{process_id}/fd").iterdir()}
    rows = map(str.split, Path("/proc/net/tcp").read_text().splitlines())
    [address] = (row[1] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in files)
    assert address.startswith("0100007F:")  # 127.0.0.1
    return int(address.split(":")[1], 16)


def has_ended(process_id):
    try:
        return ") Z " in Path(f"/proc/{process_id}/stat").read_text()
    except OSError:
        return True


@pytest.mark.parametrize("ending", ["bye", "killed"])
def test_its_own_server_is_private_and_ends_with_it(user, model, ending):
    with user.terminal(model) as terminal:
        terminal.until()
        assert plain(terminal.enter("Hi")) == HELLO + "\n\n"
        child = child_of(terminal)
        stranger = Client()
        stranger.address = "127.0.0.1", port_of(child)
        assert stranger.request("GET", "/v1/models").status == 401
        terminal.process.send_signal(signal.SIGKILL) if ending == "killed" else terminal.type(
            CTRL_D
        )
        wait_until(lambda: has_ended(child))


def test_the_death_of_its_own_server_ends_the_chat(user, model):
    with user.terminal(model) as terminal:
        terminal.until()
        child = child_of(terminal)
        os.kill(child, signal.SIGKILL)
        wait_until(lambda: has_ended(child) and len(os.listdir(f"/proc/{child}/task")) == 1)
        terminal.type("Hi\r")
        status, shown = terminal.finish()
        assert status == 1
        assert "the process that runs the model has died" in shown


def test_old_messages_make_room_but_not_for_one_that_never_fits(user, model):
    with user.terminal(model) as terminal:
        terminal.until()
        assert "France" in terminal.enter("Paris " + "x" * 100)
        assert "error" in terminal.enter("y" * 190 + " " + "y" * 190)
        assert "France" in terminal.enter("Again")
        shown = terminal.enter("z" * 150)
        assert HELLO in shown
        assert "no longer fit the context" in shown


def test_it_works_by_itself_beside_another_program(user, stand_in, model):
    stand_in.status = {"status": "ok"}
    result = user.command("run", model, "Hi")
    assert (result.stdout, stand_in.requests) == (HELLO + "\n", [])
    assert "is not pagoda; running the model here" in result.stderr
    assert "is not pagoda" in user.refusal("ps")


def test_a_flag_for_loading_is_not_lost_on_a_running_server(user, stand_in, model):
    arguments = "run", model.stem, "--models-dir", model.parent, "Hi"
    assert user.command(*arguments).stdout == "Yes.\n"
    assert user.command(*arguments, "-c", 128).stdout == HELLO + "\n"


def test_a_server_with_another_model_is_left_alone(user, model, tiny):
    write_model(user.home / "ollama", "greeter", model)
    with user.serve(tiny) as server:
        for name in model, "greeter":
            assert user.command("run", name, "Hi").stdout == HELLO + "\n"
        assert "/api/pull" not in server.log


def test_a_model_that_does_not_load_is_one_sentence(user, tmp_path):
    (tmp_path / "bad.gguf").write_bytes(b"no model")
    assert "bad.gguf" in user.refusal("run", tmp_path / "bad.gguf", "Hi")
    assert "cannot open ./absent.gguf" in user.refusal("run", "./absent.gguf", "Hi")


def test_it_downloads_what_it_lacks(user, model):
    with MockHub({"greeter-F32.gguf": model.read_bytes()}) as hub:
        user.variables["HF_ENDPOINT"] = hub.url
        result = user.command("run", "owner/greeter", "Hi")
    assert result.stdout == HELLO + "\n"
    assert "downloading greeter-F32.gguf" in result.stderr
    [row] = user.table("list", has_url=False)
    assert user.command("run", row["NAME"], "Hi").stdout == HELLO + "\n"


def test_a_running_server_pulls_what_it_lacks(user, model):
    with MockRegistry() as registry:
        registry.add("greeter", model=model.read_bytes())
        user.variables["PAGODA_OLLAMA_REGISTRY"] = registry.url
        with user.serve() as server:
            result = user.command("run", "greeter", "Hi")
            assert result.stdout == HELLO + "\n"
            assert "downloading" in result.stderr
            assert "running the model here" not in result.stderr
            server.wait_for_log("POST /v1/chat/completions 200")
    user.command("rm", "greeter", has_url=False)
    assert user.table("list", has_url=False) == []


def test_a_running_server_asks_the_hub_first_as_run_itself_does(user, model, tiny):
    with MockRegistry() as registry, MockHub({"greeter-F32.gguf": model.read_bytes()}) as hub:
        registry.add("owner/greeter", model=tiny.read_bytes())
        user.variables |= {"PAGODA_OLLAMA_REGISTRY": registry.url, "HF_ENDPOINT": hub.url}
        with user.serve() as server:
            assert user.command("run", "owner/greeter", "-n", 20, "Hi").stdout == HELLO + "\n"
            server.wait_for_log("POST /api/pull 200")
        assert not registry.paths


# ---- list, ps and stop ----


def test_list_needs_no_server_and_its_names_run(user, model):
    result = user.command("list", has_url=False)
    assert "pagoda pull" in result.stderr
    write_model(user.home / "ollama", "greeter:1b", model, system="Paris")
    [row] = user.table("list", has_url=False)
    assert (row["NAME"], row["WHERE"]) == ("greeter:1b", "Ollama's store")
    assert float(row["SIZE"].removesuffix(" kB")) == pytest.approx(
        model.stat().st_size / 1e3, abs=1
    )
    assert re.fullmatch(r"\d+ \w+ ago", row["MODIFIED"])
    assert user.command("run", "greeter:1b", "Hi").stdout == "That is in France.\n"


def test_ps_shows_what_run_loads_until_stop(user, model):
    write_model(user.home / "ollama", "greeter", model)
    write_model(user.home / "ollama", "other", model, params={"num_ctx": 128})
    with user.serve("--admin-key", "a", "--sleep-idle-seconds", 9000):
        assert {row["NAME"] for row in user.table("list")} == {"greeter:latest", "other:latest"}
        assert user.table("ps") == []
        assert user.command("run", "greeter").stdout == ""
        [row] = user.table("ps")
        wanted = {"NAME": "greeter:latest", "PROCESSOR": "100% CPU", "UNTIL": "in 2 hours"}
        assert row.items() >= (wanted | {"CONTEXT": "256"}).items()
        assert "needs the admin key" in user.refusal("stop", "greeter")
        assert "no model 'nobody'" in user.refusal("stop", "nobody", "--admin-key", "a")
        user.command("stop", "greeter", "--admin-key", "a")
        assert user.table("ps") == []


@pytest.mark.parametrize("variable", ["PAGODA_PORT", "LLAMA_ARG_PORT", "OLLAMA_HOST"])
def test_they_find_the_port_that_serve_takes_from_a_variable(user, stand_in, variable):
    host = "0.0.0.0:" if variable == "OLLAMA_HOST" else ""
    user.variables[variable] = f"{host}{stand_in.server_port}"
    assert user.table("ps", has_url=False) == []
    assert user.command("run", "m", "Hi", has_url=False).stdout == "Yes.\n"
    user.command("stop", "m", has_url=False)


@pytest.mark.parametrize("arguments", [["ps"], ["stop", "m"], ["list"]])
def test_without_a_server_they_say_how_to_start_one(user, arguments):
    sentence = f"no server answers at {user.url}; start one with `pagoda serve`"
    assert sentence in user.refusal(*arguments)
