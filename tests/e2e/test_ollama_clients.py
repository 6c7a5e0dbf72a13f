"""LangChain's and LlamaIndex's classes for Ollama, and its own client, with real models."""

import json
import math

import pydantic
import pytest
from support.ollama_client import client_of
from support.pictures import drawn_word, saved
from support.server import Server

CAPITAL = "What is the capital of France? Answer in one word."
HOME = "I live in Paris. Name my city."
RAIN = "What is the weather in Lima right now?"
TEXTS = ["A cat sleeps.", "The kitten is asleep.", "Interest rates rose."]


class City(pydantic.BaseModel):
    name: str = pydantic.Field(max_length=20)


def get_weather(city: str) -> str:
    """Gets the current weather in a city."""
    return "21 degrees and sunny"


@pytest.fixture(scope="module", autouse=True)
def without_tracing():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LANGSMITH_TRACING", "false")
        patch.setenv("LANGCHAIN_TRACING_V2", "false")
        yield


@pytest.fixture(scope="module")
def server(build, tool_model, minilm):
    models = "-m", tool_model, "-a", "chat", "-m", minilm, "-a", "embedder"
    with Server(build, *models, "-c", 1024, "--spec-type", "none") as server:
        yield server


def check_vectors(cat, kitten, rates):
    assert len(cat) == 384 and math.hypot(*cat) == pytest.approx(1, abs=1e-5)
    near, far = (sum(a * b for a, b in zip(cat, other, strict=True)) for other in (kitten, rates))
    assert near > 0.5 > far


def test_langchain_chats_streams_calls_and_embeds(server):
    from langchain_core.messages import HumanMessage, ToolMessage
    from langchain_ollama import ChatOllama, OllamaEmbeddings, OllamaLLM

    options = {"model": "chat", "base_url": server.url, "temperature": 0, "num_predict": 60}
    chat = ChatOllama(**options, validate_model_on_init=True)
    answer = chat.invoke(CAPITAL)
    assert "Paris" in answer.content
    assert answer.usage_metadata["output_tokens"] > 0
    assert "".join(chunk.content for chunk in chat.stream(CAPITAL)) == answer.content
    assert OllamaLLM(**options).invoke(CAPITAL) == answer.content
    assert chat.with_structured_output(City).invoke(HOME) == City(name="Paris")

    agent, messages = chat.bind_tools([get_weather]), [HumanMessage(RAIN)]
    messages.append(agent.invoke(messages))
    [call] = messages[-1].tool_calls
    assert (call["name"], call["args"]) == ("get_weather", {"city": "Lima"})
    messages.append(ToolMessage(get_weather("Lima"), tool_call_id=call["id"]))
    assert "21" in agent.invoke(messages).content

    check_vectors(*OllamaEmbeddings(model="embedder", base_url=server.url).embed_documents(TEXTS))


def test_llama_index_chats_streams_calls_and_embeds(server):
    from llama_index.core.llms import ChatMessage
    from llama_index.core.tools import FunctionTool
    from llama_index.embeddings.ollama import OllamaEmbedding
    from llama_index.llms.ollama import Ollama

    llm = Ollama("chat", server.url, temperature=0, additional_kwargs={"num_predict": 60})
    assert llm.metadata.context_window == 1024
    answer = llm.complete(CAPITAL).text
    assert "Paris" in answer
    messages = [ChatMessage(role="user", content=CAPITAL)]
    assert "".join(part.delta for part in llm.stream_chat(messages)) == answer
    assert json.loads(llm.as_structured_llm(City).complete(HOME).text) == {"name": "Paris"}

    reply = llm.chat_with_tools([FunctionTool.from_defaults(get_weather)], user_msg=RAIN)
    [call] = llm.get_tool_calls_from_response(reply)
    assert (call.tool_name, call.tool_kwargs) == ("get_weather", {"city": "Lima"})

    check_vectors(*OllamaEmbedding("embedder", server.url).get_text_embedding_batch(TEXTS))


def test_pictures_are_read_on_both_routes(build, smolvlm):
    picture, question = saved(drawn_word("STOP")), "What word is this?"
    options = {"temperature": 0, "num_predict": 12}
    with (
        Server(build, "-m", smolvlm, "-a", "eyes", "--image-max-tokens", 64) as server,
        client_of(server) as client,
    ):
        assert "vision" in client.show("eyes").capabilities
        seen = client.generate("eyes", question, images=[picture], options=options).response
        message = {"role": "user", "content": question, "images": [picture]}
        assert client.chat("eyes", [message], options=options).message.content == seen
    assert "stop" in seen.lower()
