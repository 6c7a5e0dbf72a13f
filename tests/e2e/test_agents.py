"""OpenAI's Agents SDK, given nothing but a base URL."""

import asyncio

import agents
import openai
import pytest
from support.agent_model import FORECAST, start_agent_server

agents.set_tracing_disabled(True)  # or it would report each run to OpenAI


@pytest.fixture(scope="module")
def server(build, tmp_path_factory):
    with start_agent_server(build, tmp_path_factory.mktemp("agents")) as server:
        yield server


@pytest.mark.parametrize("streamed", [False, True], ids=["plain", "streamed"])
@pytest.mark.parametrize(
    "dialect", [agents.OpenAIResponsesModel, agents.OpenAIChatCompletionsModel]
)
def test_agent_runs_its_tools_and_answers(server, dialect, streamed):
    asked = []

    @agents.function_tool
    def weather(city: str) -> str:
        """Tells the weather of a city."""
        asked.append(city)
        return "21 C"

    async def run():
        async with openai.AsyncOpenAI(base_url=server.url + "/v1", api_key="none") as client:
            agent = agents.Agent(
                name="Forecaster",
                instructions="Be brief.",
                tools=[weather],
                model=dialect("m", client),
            )
            if not streamed:
                return await agents.Runner.run(agent, "Both?")
            result = agents.Runner.run_streamed(agent, "Both?")
            async for _ in result.stream_events():
                pass
            return result

    assert asyncio.run(run()).final_output == FORECAST
    assert sorted(asked) == ["Lima", "Oslo"]
