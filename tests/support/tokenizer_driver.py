"""Runs pagoda's tokenizer, and makes texts and vocabulary files to run it on."""

import json
import random
import subprocess

import gguf

REFUSED = 3

WORDS = (
    "the The THE quick brown fox jumps over lazy dogs it's IT'S we'll They'RE don't I'd camelCase "
    "HTTPServer snake_case naïve café Straße İstanbul ǅungla привет Мир γειά ΣΟΦΟΣ שלום مرحبا "
    "नमस्ते हिन्दी สวัสดี ខ្មែរ 你好 世界 こんにちは カタカナ ﾊﾝｶｸ 안녕하세요 Việt 🦙 👩‍👩‍👧 🇫🇷 ❤️ "
    "0 7 42 123 2024 1234567 3.14 ١٢٣ ² ½ Ⅷ ﬁ ＡＢＣ ﷺ e\u0301 a\u0323\u0307 a\u0307\u0323 "
    "\u1100\u1161\u11a8 \u212b . , ! ?! ... -- () {} [] <s </ $ + = ` ' \" \\ // # @ — … 。 「」 "
    "▁ Ġ <0x0A> \0 \x04 \x1f \x7f \xad \u180e \u200b \ufeff \ufffd \U0010ffff"
)
GAPS = [""] * 6 + [" "] * 12 + ["  ", "    ", "\n", "\n\n", "\r\n", " \n ", "\t", "\x0b", "\x85"]
GAPS += ["\xa0", "\u2028", "\u3000"]


def varied_texts(seed, count, extra_words=()):
    """Short texts in many scripts, with every kind of gap between their words."""
    generator = random.Random(seed)
    words = WORDS.split(" ") + list(extra_words) * 4
    texts = ["", " ", "\n"]
    for _ in range(count):
        parts = [generator.choice(GAPS)]
        for _ in range(generator.randrange(1, 20)):
            parts += [generator.choice(words), generator.choice(GAPS)]
        texts.append("".join(parts))
    return texts


def public_vectors(testdata, name):
    """A vocabulary's file, some texts, and their ids."""
    model = testdata / "tokenizers" / f"ggml-vocab-{name}.gguf"
    texts = model.with_suffix(".gguf.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")
    lines = model.with_suffix(".gguf.out").read_text().splitlines()
    return model, texts[:-1], [[int(token) for token in line.split()] for line in lines]


class TokenizerDriver:
    """Calls tests/tools/tokenize.c, and keeps its files in `folder`."""

    def __init__(self, build, folder):
        self.tool = build / "tests" / "tools" / "tokenize"
        self.folder = folder

    def _run(self, model, requests, status):
        command = [self.tool, model]
        if requests is not None:
            command.append(self.folder / "requests.json")
            command[-1].write_text(json.dumps(requests))
        result = subprocess.run(command, capture_output=True, text=True, timeout=120)
        assert result.returncode == status, result.stderr
        return result

    def encode(self, model, texts, parse_control=True, add_special=False):
        """Each text is a string, or a list of parts of which every second is a user's."""
        options = {"parse_control": parse_control, "add_special": add_special}
        requests = [{"parts": [t] if isinstance(t, str) else t, **options} for t in texts]
        return [json.loads(line) for line in self._run(model, requests, 0).stdout.splitlines()]

    def describe(self, model):
        description = json.loads(self._run(model, None, 0).stdout)
        description["pieces"] = [bytes.fromhex(piece) for piece in description["pieces"]]
        return description

    def refusal(self, model, text=""):
        return self._run(model, [{"parts": [text]}], REFUSED).stderr

    def write_folder(self, tokenizer, **side_files):
        """`tokenizer` is the content of tokenizer.json; `config={}` writes config.json."""
        for name, content in {"tokenizer": tokenizer, "config": {}, **side_files}.items():
            (self.folder / f"{name}.json").write_text(json.dumps(content))
        (self.folder / "model.safetensors").write_bytes((2).to_bytes(8, "little") + b"{}")
        return self.folder

    def write_gguf(self, architecture="llama", **keys):
        """The keys are those under tokenizer.ggml. One that is None is left out."""
        path = self.folder / "vocabulary.gguf"
        writer = gguf.GGUFWriter(path, architecture)
        for key, value in keys.items():
            if value is not None:
                kind = gguf.GGUFValueType.get_type(value)
                writer.add_key_value(f"tokenizer.ggml.{key}", value, kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.close()
        return path
