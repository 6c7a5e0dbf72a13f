"""Servers and checks that the end-to-end tests share."""

import json
import shutil
from pathlib import Path

import jsonschema
import pytest
from support.fleet import NAMES, Fleet, write_models
from support.mock_hub import MockHub
from support.mock_registry import MockRegistry
from support.pulling import MODEL, Client, contents
from support.server import Server
from support.tiny_models import write_llama


@pytest.fixture(scope="session")
def chat_server(build, smollm):
    """A real chat model, in a server that tests share and must not stop."""
    with Server(build, "-m", smollm, "--quantize", "q8_0", "-c", 512, "-a", "smol") as server:
        yield server


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """A GGUF file of random weights, with a token for each byte and a chat template."""
    return write_llama(tmp_path_factory.mktemp("tiny") / "tiny.gguf", context_size=4096)


@pytest.fixture(scope="session")
def tiny_server(build, tiny):
    with Server(build, "-m", tiny, "-t", 1) as server:
        yield server


@pytest.fixture(scope="session")
def models_dir(tmp_path_factory):
    return write_models(tmp_path_factory.mktemp("models"))


@pytest.fixture(scope="session")
def stories(build, models_dir):
    """What each model in `models_dir` answers to STORY in a server of its own."""
    answers = {}
    for name in NAMES:
        with Fleet(build, "-m", models_dir / f"{name}.gguf") as server:
            answers[name] = server.ask(name)
    assert len(set(answers.values())) == len(NAMES)
    return answers


@pytest.fixture(scope="session")
def lavapipe(build, tmp_path_factory):
    """The variables for the system's lavapipe."""
    drivers = sorted(Path("/usr/share/vulkan/icd.d").glob("lvp_icd*.json"))
    if not drivers or not (build / "pagoda-vulkan.so").exists():
        pytest.skip("this needs the Vulkan module and Mesa's lavapipe")
    return {
        "VK_ICD_FILENAMES": ":".join(map(str, drivers)),
        "VK_INSTANCE_LAYERS": "VK_LAYER_KHRONOS_validation",
        "VK_LAYER_ENABLES": "VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT",
        "XDG_CACHE_HOME": str(tmp_path_factory.mktemp("caches")),
        "LP_NATIVE_VECTOR_WIDTH": "256",
        # It compiles shaders slowly, so the newer one has the self-check and the other formats.
        "PAGODA_GPU_WITHOUT": "self-check",
        "PAGODA_TEST_FEW_FORMATS": "1",
        "ASAN_OPTIONS": "detect_leaks=0",  # drivers that are unloaded leave their memory behind
    }


@pytest.fixture
def cards(request, tmp_path):
    """The variables for a host with so many cards of a kind."""

    def variables(kind, count):
        if kind == "cuda":
            own = {"EMULATOR_CARDS": str(count), "EMULATOR_FOLDER": str(tmp_path)}
            return request.getfixturevalue("emulator") | own
        if kind == "cpu":
            return {}
        lavapipe = request.getfixturevalue("lavapipe")
        drivers = [str(tmp_path / f"driver{i}.json") for i in range(count)]
        for driver in drivers:
            shutil.copy(lavapipe["VK_ICD_FILENAMES"].split(":")[0], driver)
        return lavapipe | {"VK_ICD_FILENAMES": ":".join(drivers)}

    return variables


@pytest.fixture
def hub():
    with MockHub(contents(MODEL)) as hub:
        yield hub


@pytest.fixture
def client(build, hub, tmp_path):
    """Runs pagoda against the mock hub, with a cache of its own."""
    return Client(build, hub, tmp_path)


@pytest.fixture
def registry(client):
    """A mock of Ollama's registry, which the client is pointed at."""
    with MockRegistry() as registry:
        client.environment["PAGODA_OLLAMA_REGISTRY"] = registry.url
        yield registry


def with_nulls(schema):
    """Turns OpenAPI 3.0's `nullable`, which OpenAI's description still uses, into JSON Schema."""
    if isinstance(schema, list):
        return [with_nulls(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    plain = {key: with_nulls(value) for key, value in schema.items()}
    return {"anyOf": [plain, {"type": "null"}]} if schema.get("nullable") is True else plain


@pytest.fixture(scope="session")
def validate(testdata):
    """Checks a reply against the named schema of OpenAI's description."""
    description = json.loads((testdata / "openai" / "openapi.json").read_text())
    components = {"schemas": with_nulls(description["components"]["schemas"])}

    def check(reply, name):
        schema = {"$ref": f"#/components/schemas/{name}", "components": components}
        jsonschema.Draft202012Validator(schema).validate(reply)

    return check
