"""llama-server's switches that must not be passed over."""

import pytest
from support.server import Server, code_of
from support.turns import message, user

pytestmark = pytest.mark.tier("check")


@pytest.fixture
def flags_for(tmp_path):
    """A flag stays one, and anything else becomes a line of a preset."""

    def flags(setting):
        (tmp_path / "preset.ini").write_text(setting)
        return [setting] if setting.startswith("-") else ["--config", tmp_path / "preset.ini"]

    return flags


@pytest.mark.parametrize("setting", ["--no-ui", "--no-webui", "--ui=off", "webui = false"])
def test_web_ui_can_be_switched_off(build, tiny, flags_for, setting):
    with Server(build, "-m", tiny, "-t", 1, *flags_for(setting)) as server:
        for path in ("/", "/ui/index.html", "/ui/main.js"):
            assert code_of(server.request("GET", path)) == (404, "unknown_url")
        assert server.json("/v1/models")["data"]


@pytest.mark.parametrize("setting", ["--ui", "webui = true", "cache-prompt = on"])
def test_switch_that_is_on_anyway_changes_nothing(build, tiny, flags_for, setting):
    with Server(build, "-m", tiny, "-t", 1, *flags_for(setting)) as server:
        assert server.request("GET", "/").status == 200


@pytest.mark.parametrize("setting", ["--no-prefill-assistant", "prefill-assistant = false"])
def test_prefill_can_be_switched_off(build, tiny, flags_for, setting):
    body = {"messages": [user("2+2?"), message("assistant", "4")]}
    with Server(build, "-m", tiny, "-t", 1, *flags_for(setting)) as server:
        assert server.json("/apply-template", body)["prompt"].endswith("assistant\n")
        body["continue_final_message"] = True
        assert server.json("/apply-template", body)["prompt"].endswith("assistant\n4")


def test_section_of_a_preset_switches_off_only_its_own_cache(build, tiny, flags_for):
    lines = "cache-prompt = false\njinja = 0\nlog-file = a.log\nno-webui = true"
    lines += "\nslot-save-path = slots"
    preset = f"[a]\nmodel = {tiny}\n{lines}\n[b]\nmodel = {tiny}\n"
    with Server(build, "-t", 1, *flags_for(preset)) as server:
        for name, count in ("a", 0), ("b", 16):
            body = {"model": name, "prompt": [1] * 20, "max_tokens": 1}
            usages = [server.json("/v1/completions", body)["usage"] for _ in range(2)]
            assert usages[1]["prompt_tokens_details"]["cached_tokens"] == count
