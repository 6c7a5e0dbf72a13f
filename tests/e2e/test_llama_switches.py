"""llama-server's switches that must not be passed over."""

import pytest
from support.server import Server, code_of, failure_of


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


@pytest.mark.parametrize(
    "setting",
    [
        "--no-prefill-assistant",
        "prefill-assistant = false",
        "cache-prompt = false",
        "jinja = 0",
        "models-autoload = off",
    ],
)
def test_switch_that_cannot_be_followed_is_refused_by_name(build, tiny, flags_for, setting):
    status = 2 if setting.startswith("-") else 1
    line = failure_of(build, "-m", tiny, *flags_for(setting), status=status)
    assert setting.split()[0] in line and "is not supported" in line
