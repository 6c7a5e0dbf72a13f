"""Runs faster-whisper's batched pipeline for speech.py, with the Python that has it installed.

Each line of input is the size of the file that follows it. Each line of output is a JSON string.
"""

import io
import json
import sys

import onnxruntime
from faster_whisper import BatchedInferencePipeline, WhisperModel


def main():
    folder, threads, options = sys.argv[1:]
    onnxruntime.disable_telemetry_events()
    model = WhisperModel(folder, "cpu", compute_type="int8", cpu_threads=int(threads))
    pipeline = BatchedInferencePipeline(model)
    while size := sys.stdin.buffer.readline():
        file = io.BytesIO(sys.stdin.buffer.read(int(size)))
        segments, _ = pipeline.transcribe(file, language="en", **json.loads(options))
        print(json.dumps(" ".join(segment.text for segment in segments)), flush=True)


if __name__ == "__main__":
    main()
