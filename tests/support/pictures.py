"""Pictures for tests, and the messages that carry them."""

import base64
import io
import random

from PIL import Image, ImageDraw, ImageFont

CHAT = "/v1/chat/completions"


def drawn_word(word, size=(320, 160)):
    picture = Image.new("RGB", size, "white")
    font = ImageFont.load_default(size[1] * 2 // 5)
    ImageDraw.Draw(picture).text((size[0] / 2, size[1] / 2), word, "black", font, anchor="mm")
    return picture


def drawn_chart():
    picture = Image.new("RGB", (360, 240), "white")
    draw, font = ImageDraw.Draw(picture), ImageFont.load_default(22)
    for index, (name, height) in enumerate({"Apples": 70, "Pears": 180, "Plums": 110}.items()):
        left = 40 + 105 * index
        draw.rectangle((left, 205 - height, left + 70, 205), "steelblue")
        draw.text((left + 35, 222), name, "black", font, anchor="mm")
    draw.line((20, 10, 20, 205, 350, 205), "black", 2)
    return picture


def noise(seed, size=(90, 70)):
    """Patches of colour with grain, so that neither shrinking nor growing evens it out."""
    draw = random.Random(seed).randbytes
    patches = Image.frombytes("RGB", (7, 5), draw(105)).resize(size, Image.Resampling.NEAREST)
    return Image.blend(patches, Image.frombytes("RGB", size, draw(3 * size[0] * size[1])), 0.3)


def saved(picture, kind="PNG", **options):
    file = io.BytesIO()
    picture.save(file, kind, **options)
    return file.getvalue()


def data_url(picture):
    """Of a picture, or of a file's bytes."""
    file = picture if isinstance(picture, bytes) else saved(picture)
    return "data:image/png;base64," + base64.b64encode(file).decode()


def part(item, **more):
    """Chat's part for a text, a picture or a file's bytes."""
    if isinstance(item, str):
        return {"type": "text", "text": item}
    return item if isinstance(item, dict) else linked(data_url(item), **more)


def linked(url, **more):
    return {"type": "image_url", "image_url": {"url": url} | more}


def showing(*items, **more):
    return {"role": "user", "content": [part(item, **more) for item in items]}


def asking(*messages, **fields):
    usual = {"temperature": 0, "max_tokens": 4, "logprobs": True, "top_logprobs": 5}
    return {"messages": list(messages)} | usual | fields


def fingerprint(server, *messages, **fields):
    """An answer's tokens and log probabilities, which two requests share only if they are exact."""
    return server.json(CHAT, asking(*messages, **fields))["choices"][0]["logprobs"]["content"]


def work_of(server):
    """How often it has decoded a file, and how many views it has encoded."""
    metrics = server.metrics()
    return metrics["pagoda_picture_decodes_total"], metrics["pagoda_picture_views_total"]
