"""A server with several tiny models, and the questions that tests of its slots ask."""

import json

from support.server import Server, read_response, wait_until
from support.tiny_models import llama_tensors, write_llama

COMPLETIONS = "/v1/completions"
NAMES = "abc"
# Work for many minutes in these models' context: it keeps one busy until its client leaves.
ENDLESS = {"prompt": "Hi", "max_tokens": -1, "ignore_eos": True, "seed": 1}
STORY = {"prompt": "Once upon a time. " * 4, "max_tokens": 12, "ignore_eos": True, "seed": 1}


def write_models(folder):
    """Writes a.gguf, b.gguf and c.gguf, each with weights of its own."""
    for seed, name in enumerate(NAMES):
        write_llama(folder / f"{name}.gguf", llama_tensors(seed), context_size=1 << 18)
    return folder


def text_of(reply):
    return reply["choices"][0]["text"]


def events_of(connection):
    """Reads a stream to its end, closes its socket, and returns the data of each event."""
    with connection, read_response(connection) as response:
        assert response.status == 200, response.read()
        lines = response.read().decode().split("\n")
    data = [line.removeprefix("data: ") for line in lines if line.startswith("data: ")]
    return [item if item == "[DONE]" else json.loads(item) for item in data]


def whole_text(events):
    """The text of a streamed completion, which must have ended well."""
    *chunks, done = events
    assert done == "[DONE]" and chunks[-1]["choices"][0]["finish_reason"] == "length"
    return "".join(map(text_of, chunks))


class Fleet(Server):
    """Unless told otherwise, a model runs one request at a time and its turn has no end, so ENDLESS
    holds others up."""

    def __init__(self, build, *arguments, parallel=1, turn=0, **options):
        flags = "-t", 1, "-np", parallel, "--models-turn", turn
        super().__init__(build, *flags, *arguments, **options)

    def ask(self, model, **fields):
        return text_of(self.json(COMPLETIONS, STORY | {"model": model} | fields))

    def order(self, path, **arguments):
        assert self.json(path, arguments) == {"success": True}

    def statuses(self):
        return {model["id"]: model["status"] for model in self.json("/models")["data"]}

    def awake(self):
        """The names of the models that are awake, joined."""
        return "".join(
            name for name, status in self.statuses().items() if status["value"] == "loaded"
        )

    def wait_until_awake(self, names):
        wait_until(self.awake, names)

    def wake_count(self, model):
        return self.metrics()[f'pagoda_model_wakes_total{{model="{model}"}}']

    def occupy(self, model):
        """Returns the socket of an endless request, once it runs."""
        running = self.metrics()["pagoda_requests_running"]
        connection = self.send(COMPLETIONS, ENDLESS | {"model": model})
        self.wait_for_metrics(requests_running=running + 1)
        return connection

    def enqueue(self, model, **fields):
        """Returns the socket of a request for STORY, once it waits in its model's engine."""
        waiting = self.metrics()["pagoda_requests_waiting"]
        connection = self.send(COMPLETIONS, STORY | {"model": model} | fields)
        self.wait_for_metrics(requests_waiting=waiting + 1)
        return connection

    def begin_order(self, path, **arguments):
        """Returns the socket of an order that has to wait, once the server has it."""
        active = self.metrics()["pagoda_http_requests_active"]
        connection = self.send(path, arguments)
        self.wait_for_metrics(http_requests_active=active + 1)
        return connection
