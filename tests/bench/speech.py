"""Measure speech to text, beside faster-whisper and whisper.cpp.

    compare   each row transcribes the recording
    callers   each row transcribes the tests' short clips, for several callers at once
    scale     pagoda's time and peak memory, for the recording and for ten of it in one file
    gaps      the gaps in a chat model's stream while pagoda transcribes the recording

Each row has a process of its own on this one's cores, with its model loaded and warmed up, and is
told that the speech is English. The rows take turns, as in compare.py. Each round adds new noise
to the lowest bit of the sound, so that no cache can know it. Flags that are not listed here go to
`pagoda serve`.

A recording is a 16-bit mono .wav, with its words in a .txt beside it; by default it is joined from
the tests' clips. Where windows happen to be cut moves the error rate by half a point or more, so
`compare` takes several, one for each round: the same passages in other orders.
"""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise
from pathlib import Path
from statistics import median, quantiles

import numpy as np
import openai
from gaps import QUIET_SECONDS, listen
from support.server import Server
from support.services import Service, free_port
from support.speech import Recording, audiobook, clips, joined, read_wav, to_pcm, word_error_rate
from transformers.models.whisper.english_normalizer import EnglishTextNormalizer

ROOT = Path(__file__).resolve().parents[2]
THREADS = len(os.sched_getaffinity(0))
EIGHT_BITS = "--quantize", "q8_0"
# Its server is greedy by default. --no-timestamps is faster still, but can lose half the words.
WHISPER_CPP_FLAGS = "--flash-attn", "--best-of", 1, "--max-context", 0


def salted(recording, seed):
    noise = np.random.default_rng(seed).integers(-1, 2, len(recording.pcm), np.int8)
    return Recording(to_pcm(recording.samples + noise / np.float32(32768)), recording.text)


def timed(transcribe, file):
    start = time.perf_counter()
    text = transcribe(file)
    return time.perf_counter() - start, text


def post_sound(client, file, response_format="json"):
    return client.audio.transcriptions.create(
        model="whisper",
        file=("speech.wav", file),
        language="en",
        response_format=response_format,
        timeout=None,
    ).text


def serve(options, *flags):
    model = "-m", options.model, "--alias", "whisper"
    return Server(options.build, *model, "-t", THREADS, *flags, *options.flags)


# Each of these three gives a function from a file's bytes to its text.


@contextlib.contextmanager
def pagoda(options, flags=EIGHT_BITS, response_format="json"):
    with serve(options, *flags) as server:
        yield partial(post_sound, server.client, response_format=response_format)


@contextlib.contextmanager
def whisper_cpp(options, flags=()):
    if not options.whisper_server or not options.ggml:
        sys.exit("whisper.cpp's rows need --whisper-server and --ggml")
    port = free_port()
    command = [options.whisper_server[0 if flags else -1], "-m", options.ggml, "-t", THREADS]
    command += ["--host", "127.0.0.1", "--port", port, "--inference-path", "/audio/transcriptions"]
    service = Service()
    service.start([*command, *flags], port, stderr=subprocess.DEVNULL)
    url = f"http://127.0.0.1:{port}"
    with service, openai.OpenAI(base_url=url, api_key="none", max_retries=0) as client:
        yield partial(post_sound, client)


@contextlib.contextmanager
def faster_whisper(options, is_tuned):
    if not options.faster_whisper:
        sys.exit("faster-whisper's rows need --faster-whisper")
    python, folder = options.faster_whisper
    settings = {"beam_size": 1, "batch_size": options.faster_whisper_batch} if is_tuned else {}
    program = Path(__file__).with_name("faster_whisper_worker.py")
    command = [python, program, folder, str(THREADS), json.dumps(settings)]
    variables = os.environ | {"HF_HUB_OFFLINE": "1", "ORT_DISABLE_TELEMETRY": "1"}
    pipes, lock = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}, threading.Lock()

    def transcribe(file):
        with lock:
            worker.stdin.write(b"%d\n%b" % (len(file), file))
            worker.stdin.flush()
            return json.loads(worker.stdout.readline())

    with subprocess.Popen(command, env=variables, **pipes) as worker:
        yield transcribe


ROWS = {
    "pagoda": pagoda,
    "pagoda-segments": partial(pagoda, response_format="verbose_json"),
    "pagoda-defaults": partial(pagoda, flags=()),
    "faster-whisper": partial(faster_whisper, is_tuned=True),
    "faster-whisper-defaults": partial(faster_whisper, is_tuned=False),
    "whisper.cpp": partial(whisper_cpp, flags=WHISPER_CPP_FLAGS),
    "whisper.cpp-split": partial(whisper_cpp, flags=(*WHISPER_CPP_FLAGS, "-t", 1, "-p", THREADS)),
    "whisper.cpp-defaults": whisper_cpp,
}


def spread(values, form):
    return f"{median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def take_turns(options, batches, caller_count):
    """Each round takes the next of `batches`, which are lists of recordings."""
    normalize = EnglishTextNormalizer(json.loads((options.model / "normalizer.json").read_text()))
    rounds = {name: [] for name in options.rows}
    with contextlib.ExitStack() as stack:
        rows = {name: stack.enter_context(ROWS[name](options)) for name in rounds}
        callers = stack.enter_context(ThreadPoolExecutor(caller_count))
        for transcribe in rows.values():
            transcribe(audiobook()[0].wav)
        for index in range(options.rounds):
            recordings = batches[index % len(batches)]
            files = [salted(each, index).wav for each in recordings]
            reference = " ".join(each.text for each in recordings)
            for name in list(rows)[:: -1 if index % 2 else 1]:
                start = time.perf_counter()
                waits, texts = zip(*callers.map(partial(timed, rows[name]), files), strict=True)
                seconds = time.perf_counter() - start
                errors = word_error_rate(reference, " ".join(texts), normalize)
                rounds[name].append((seconds, median(waits), errors))
                print(f"round {index + 1}, {name}: {seconds:.2f} s, {errors:.2%}", file=sys.stderr)
    duration = sum(each.seconds for each in recordings)
    print(f"{duration:.0f} s of speech, on {THREADS} cores")
    first = [seconds for seconds, *_ in rounds[options.rows[0]]]
    for name, own in rounds.items():
        seconds, waits, errors = zip(*own, strict=True)
        wait = f", a caller waits {median(waits):.2f} s" if len(recordings) > 1 else ""
        print(
            f"{name}: {median(seconds):.2f} s, {duration / median(seconds):.1f} times real time"
            f"{wait}; {spread(np.divide(seconds, first), '.2f')} times the first row's time;"
            f" word error rate {spread(errors, '.2%')}"
        )


def compare(options, *recordings):
    take_turns(options, [[each] for each in recordings], 1)


def callers(options, *_):
    take_turns(options, [clips()[: options.clips]], options.callers)


def scale(options, recording, *_):
    """Each length has a new server, whose peak is counted from after its warm-up."""
    for count in 1, 10:
        file = joined([salted(recording, seed) for seed in range(count)]).wav
        with serve(options, *EIGHT_BITS) as server:
            post_sound(server.client, audiobook()[0].wav)
            Path(f"/proc/{server.process.pid}/clear_refs").write_text("5")
            before = server.mebibytes()
            seconds, text = timed(partial(post_sound, server.client), file)
            print(
                f"{count * recording.seconds:.0f} s of speech in {len(file) / 2**20:.0f} MiB:"
                f" {seconds:.2f} s, {len(text.split())} words; memory goes from {before:.0f}"
                f" to at most {server.mebibytes('VmHWM'):.0f} MiB"
            )


def stream_beside(server, work):
    """Returns when the stream's tokens came, and when `work` began and ended."""
    arrivals, stop = [], threading.Event()

    def keep_listening():
        while not stop.is_set():
            listen(server.url, 500, arrivals, stop, model="chat")

    with ThreadPoolExecutor() as pool:
        listener = pool.submit(keep_listening)
        try:
            time.sleep(QUIET_SECONDS)
            start = time.perf_counter()
            work()
            end = time.perf_counter()
        finally:
            stop.set()
        listener.result()
    return arrivals, start, end


def gaps(options, recording, *_):
    if not options.chat_model:
        sys.exit("gaps needs --chat-model")
    chat = "-m", options.chat_model, "--alias", "chat", "--spec-type", "none"
    with serve(options, *chat, *EIGHT_BITS) as server:
        transcribe = partial(post_sound, server.client)
        transcribe(audiobook()[0].wav)
        for index in range(options.rounds):
            first, second = (salted(recording, (index, turn)).wav for turn in range(2))
            alone_seconds, _ = timed(transcribe, first)
            arrivals, start, end = stream_beside(server, partial(transcribe, second))
            usual = median(b - a for a, b in pairwise(arrivals) if b < start)
            # The end counts as a token, so that a stream that stalls until then has a gap.
            times = [each for each in arrivals if each < end] + [end]
            beside = [1000 * (b - a) for a, b in pairwise(times) if b > start]
            print(
                f"usual gap {1000 * usual:.1f} ms; beside the transcription {median(beside):.1f},"
                f" {quantiles(beside, n=100, method='inclusive')[-1]:.1f} at the 99th percentile"
                f" of {len(beside)}, and at most {max(beside):.1f}; the transcription takes"
                f" {end - start:.2f} s, and {alone_seconds:.2f} s alone"
            )


MODES = {mode.__name__: mode for mode in (compare, callers, scale, gaps)}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter, allow_abbrev=False
    )
    add = parser.add_argument
    add("mode", choices=MODES)
    add("model", type=Path, help="a Whisper folder")
    add("--recording", type=Path, nargs="+", default=[], metavar="WAV")
    add("--build", type=Path, default=ROOT / "build")
    add("--rounds", type=int, default=3)
    add("--rows", nargs="+", choices=ROWS, default=["pagoda", "faster-whisper", "whisper.cpp"])
    add("--faster-whisper", nargs=2, metavar=("PYTHON", "FOLDER"), help="and its converted model")
    add("--faster-whisper-batch", type=int, default=32, metavar="WINDOWS")
    add("--whisper-server", nargs="+", metavar="PROGRAM", help="a second is for the defaults' row")
    add("--ggml", metavar="FILE", help="whisper.cpp's model")
    add("--callers", type=int, default=8)
    add("--clips", type=int, default=16)
    add("--chat-model", type=Path)
    options, flags = parser.parse_known_args()
    options.flags = flags
    recordings = [
        Recording(read_wav(path), path.with_suffix(".txt").read_text())
        for path in options.recording
    ]
    if len({round(each.seconds) for each in recordings}) > 1:
        parser.error("the recordings must be equally long")
    MODES[options.mode](options, *recordings or [joined(clips())])


if __name__ == "__main__":
    main()
