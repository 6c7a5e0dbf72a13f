"""Public agent frameworks, given nothing but a base URL, drive a real model through a task in which
each call needs the result of the one before."""

import asyncio

import agents
import openai
import pydantic_ai
import pytest
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from support.server import Server

agents.set_tracing_disabled(True)  # or it would report each run to OpenAI

TASK = (
    "Find the customer of order 1042, then the city of that customer, "
    "and then tell me the temperature in that city."
)


@pytest.fixture(scope="module")
def server(build, granite):
    with Server(build, "-m", granite, "--quantize", "q8_0", "-c", 1024, "--temp", 0) as server:
        yield server


def make_tools(customer, city, degrees, calls):
    def get_customer(order_id: int) -> dict:
        """Gives the name of the customer who placed an order."""
        calls.append(("get_customer", order_id))
        return {"customer_name": customer}

    def get_city(customer_name: str) -> dict:
        """Gives the city in which a customer lives."""
        calls.append(("get_city", customer_name))
        return {"city": city}

    def get_temperature(city: str) -> dict:
        """Gives the temperature in a city."""
        calls.append(("get_temperature", city))
        return {"celsius": degrees}

    return [get_customer, get_city, get_temperature]


async def run_openai_agents(client, tools):
    """Through the Responses API, streamed."""
    model = agents.OpenAIResponsesModel("m", client)
    agent = agents.Agent(name="Clerk", tools=list(map(agents.function_tool, tools)), model=model)
    result = agents.Runner.run_streamed(agent, TASK)
    async for _ in result.stream_events():
        pass
    return result.final_output


async def run_pydantic_ai(client, tools):
    """Through chat completions."""
    model = OpenAIChatModel("m", provider=OpenAIProvider(openai_client=client))
    return (await pydantic_ai.Agent(model, tools=tools).run(TASK)).output


@pytest.mark.parametrize(
    ("framework", "customer", "city", "degrees"),
    [(run_openai_agents, "Maria Lopez", "Cusco", 17), (run_pydantic_ai, "Ivo Berg", "Bergen", 23)],
    ids=["openai-agents", "pydantic-ai"],
)
def test_a_framework_finishes_a_chain_of_calls(server, framework, customer, city, degrees):
    calls = []

    async def run():
        async with openai.AsyncOpenAI(base_url=server.url + "/v1", api_key="none") as client:
            return await framework(client, make_tools(customer, city, degrees, calls))

    answer = asyncio.run(run())
    assert calls == [("get_customer", 1042), ("get_city", customer), ("get_temperature", city)]
    assert str(degrees) in answer
