"""Picture files as people have them: formats, colours, turns, damage and limits."""

import base64
import io
import random
import shutil
import struct
import subprocess
import textwrap
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps
from support.pictures import (
    CHAT,
    asking,
    drawn_word,
    fingerprint,
    linked,
    noise,
    saved,
    showing,
    work_of,
)
from support.server import Server, code_of, reply_of

REFUSED = 3
KINDS = ["JPEG", "PNG", "WEBP", "GIF", "BMP"]


@pytest.fixture
def look(build, tmp_path):
    """What a tower would see of a file, or the refusal."""

    def run(file, *resizing):
        (tmp_path / "picture").write_bytes(file)
        command = [build / "tests/tools/picture", tmp_path / "picture", *map(str, resizing)]
        result = subprocess.run(command, capture_output=True, timeout=60)
        assert result.returncode in (0, REFUSED), result.stderr
        return (
            result.stderr.decode() if result.returncode else Image.open(io.BytesIO(result.stdout))
        )

    return run


@pytest.fixture(scope="module")
def server(build, seeing):
    with Server(build, "-m", seeing(), "-t", 1) as server:
        yield server


def distance(left, right):
    assert left.size == right.size
    return np.abs(np.asarray(left, int) - np.asarray(right.convert("RGB"), int))


def turned(picture, orientation, kind="JPEG"):
    """A file whose EXIF tag says how to turn it to get `picture`."""
    exif = Image.Exif()
    exif[0x112] = {6: 8, 8: 6}.get(orientation, orientation)  # the others undo themselves
    stored = ImageOps.exif_transpose(Image.open(io.BytesIO(saved(picture, exif=exif))))
    exif[0x112] = orientation
    return saved(stored, kind, exif=exif, quality=95, subsampling=0, lossless=True)


def deep_png(picture):
    """With 16 bits for each colour, which Pillow does not write."""
    rows = (np.asarray(picture, ">u2") * 257).astype(">u2")
    data = zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows))
    return png_of(picture.size, 16, 2, data)


def png_of(size, bits, colour_type, data):
    chunks = b"IHDR" + struct.pack(">IIBBxxx", *size, bits, colour_type), b"IDAT" + data, b"IEND"
    framed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def as_ink(picture):
    """Black, with the picture's darkness as its opacity."""
    ink = Image.new("RGBA", picture.size)
    ink.putalpha(ImageOps.invert(picture.convert("L")))
    return ink


def with_clear_background(picture, kind):
    """A palette whose transparent colour is black, as is the other."""
    indexes = Image.fromarray((np.asarray(picture.convert("L")) < 128).astype(np.uint8), "P")
    indexes.putpalette([0, 0, 0, 1, 1, 1])
    return saved(indexes, kind, transparency=0)


def animated(picture, kind):
    return saved(
        picture, kind, save_all=True, append_images=[noise(0, picture.size)], lossless=True
    )


WORD = drawn_word("PAGODA")
# All of these show that word in black on white.
ODD_FILES = {
    "phone": turned(WORD, 6),
    "progressive": saved(WORD, "JPEG", progressive=True, quality=95),
    "two-pictures": saved(WORD, "MPO", save_all=True, append_images=[noise(0)], quality=95),
    "cmyk": saved(WORD.convert("CMYK"), "JPEG", quality=95),
    "grey-jpeg": saved(WORD.convert("L"), "JPEG", quality=95),
    "grey": saved(WORD.convert("L")),
    "one-bit": saved(WORD.convert("1", dither=Image.Dither.NONE)),
    "16-bit": deep_png(WORD),
    "16-bit-grey": saved(Image.fromarray(np.asarray(WORD.convert("L"), np.uint16) * 257)),
    "palette": saved(WORD.quantize(16)),
    "palette-bmp": saved(WORD.quantize(16), "BMP"),
    "grey-bmp": saved(WORD.convert("L"), "BMP"),
    "transparent": saved(as_ink(WORD)),
    "transparent-grey": saved(as_ink(WORD).convert("LA")),
    "transparent-webp": saved(as_ink(WORD), "WEBP"),
    "transparent-palette": with_clear_background(WORD, "PNG"),
    "transparent-gif": with_clear_background(WORD, "GIF"),
    "animated-gif": animated(WORD, "GIF"),
    "animated-webp": animated(WORD, "WEBP"),
    "animated-png": animated(WORD, "PNG"),
    "bytes-after-the-end": saved(WORD, "JPEG", quality=95) + b"a phone's video",
}


@pytest.mark.memory
@pytest.mark.parametrize("kind", KINDS)
def test_format_gives_pillows_pixels(look, kind):
    file = saved(noise(0), kind)
    # Decoders of JPEG may round in their own ways.
    assert distance(look(file), Image.open(io.BytesIO(file))).max() <= (kind == "JPEG")


@pytest.mark.parametrize("name", ODD_FILES)
def test_odd_file_shows_black_on_white(look, name):
    seen, shades = np.asarray(look(ODD_FILES[name]).convert("L")), np.asarray(WORD.convert("L"))
    assert seen[shades == 0].max() < 80 and seen[shades == 255].min() > 215
    assert np.median(seen[shades == 255]) >= 254


def test_real_model_reads_every_odd_file(build, smolvlm):
    with Server(build, "-m", smolvlm) as server:
        for name, file in ODD_FILES.items():
            body = asking(showing(file, "What word is this?", detail="low"), max_tokens=8)
            assert (
                "PAGODA" in server.json(CHAT, body)["choices"][0]["message"]["content"].upper()
            ), name


@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_turns_it_upright(look, orientation):
    picture = noise(1)
    assert distance(look(turned(picture, orientation)), picture).mean() < 8
    for kind in "PNG", "WEBP":
        assert not distance(look(turned(picture, orientation, kind)), picture).any()


def test_colours_survive_16_bits_and_cmyk(look):
    picture = noise(2)
    assert not distance(look(deep_png(picture)), picture).any()
    for strongest, colour in enumerate(["red", "lime", "blue"]):
        file = saved(Image.new("RGB", (8, 8), colour).convert("CMYK"), "JPEG")
        assert np.argmax(look(file).getpixel((4, 4))) == strongest


@pytest.mark.memory
def test_resizing_gives_pillows_bytes(look):
    draw = random.Random(0)
    for index in range(24):
        picture = noise(index, (draw.choice([1, 16, 17, 301]), draw.randint(1, 99)))
        size, way = (draw.randint(1, 200), draw.choice([1, 33, 200])), 1 + index % 3
        assert not distance(look(saved(picture), *size, way), picture.resize(size, way)).any()


@pytest.mark.parametrize("kind", KINDS)
def test_file_cut_short_is_refused(look, kind):
    file = saved(noise(3, (300, 200)), kind)
    for size in 14, 30, len(file) // 2, len(file) * 9 // 10:
        assert "damaged or cut short" in look(file[:size]), size


def test_scans_of_a_jpeg_are_counted_up_to_its_end(look):
    file = saved(noise(0), "JPEG", progressive=True, comment=b"\xff\xda" * 200)
    last_scan = file[file.rindex(b"\xff\xda") : -2]
    assert look(file + last_scan * 200).size == noise(0).size
    assert "more than 100 scans" in look(file[:-2] + last_scan * 100 + file[-2:])


def test_large_pictures_are_decoded_one_at_a_time(build, seeing, sanitized):
    files = [
        saved(Image.new("RGB", (5000, 4000), (n, 0, 0)), "JPEG", progressive=True)
        for n in range(0, 250, 50)
    ]
    with Server(build, "-m", seeing()) as server:
        before = server.mebibytes("VmHWM")
        fingerprint(server, showing(files.pop()))
        one = server.mebibytes("VmHWM") - before
        assert all(map(reply_of, [server.send(CHAT, asking(showing(file))) for file in files]))
        assert sanitized or server.mebibytes("VmHWM") - before < 1.5 * one


def test_without_the_module_a_model_reads_only_text(build, seeing, tmp_path):
    shutil.copy(build / "pagoda", tmp_path)
    with Server(tmp_path, "-m", seeing()) as server:
        assert "reads only text: pictures need the media module" in server.log
        assert not server.json("/props")["modalities"]["vision"]


def test_bmp_leads_to_no_other_decoder(look):
    bmp = saved(noise(0, (2, 2)), "BMP")
    assert "damaged" in look(bmp[:30] + struct.pack("<I", 5) + bmp[34:54] + saved(noise(0, (2, 2))))
    assert "damaged" in look(bmp[:4] + b"ftyp" + bmp[8:])


@pytest.mark.memory
def test_changed_bytes_give_a_picture_or_a_refusal(look, tier):
    draw = random.Random(0)
    for index in range(1000 if tier == "full" else 30):
        file = bytearray(saved(noise(index, (20, 12)), KINDS[index % len(KINDS)]))
        for _ in range(3):
            file[draw.randrange(4, draw.choice([60, len(file)]))] = draw.randrange(256)
        assert look(file, 8, 8, 2)


def test_media_type_and_spelling_of_base64_do_not_matter(server):
    file = saved(noise(4), "JPEG")
    text, right = base64.b64encode(file).decode(), fingerprint(server, showing(file))
    for url in (
        "data:image/gif;base64," + text,
        "data:application/octet-stream;name=a.txt;base64," + text.rstrip("="),
        " DATA:;base64," + "\r\n".join(textwrap.wrap(text, 76)) + "\n",
        "data:image/jpeg;base64," + base64.urlsafe_b64encode(file).decode(),
        text,
    ):
        assert fingerprint(server, showing(linked(url))) == right


@pytest.mark.memory
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    "item, cause",
    [
        (saved(noise(5), "JPEG")[:-2000], "is a JPEG file that is damaged"),
        (saved(noise(5))[:-2000], "is a PNG file that is damaged"),
        (b"", "is empty"),
        (saved(noise(5), "TIFF"), "is not a JPEG, PNG, WebP, GIF or BMP file"),
        (b'<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9"/>', "is not a JPEG"),
        (linked("data:image/png;base64,%%%"), "is a data URL whose bytes are not base64"),
        (linked("~/cat.png"), "is neither base64 nor"),
    ],
    ids=["jpeg", "png", "empty", "tiff", "svg", "base64", "path"],
)
def test_refusal_says_which_picture(server, item, cause, stream):
    body = asking(showing(noise(0)), showing("Hi", noise(0), item), stream=stream)
    error = server.json(CHAT, body, 400)["error"]
    assert f"the picture at 'messages[1].content[2]' {cause}" in error["message"]
    assert error["param"] == "messages[1].content[2]"
    server.wait_until_idle()


def test_limits_hold_before_any_decoding(server):
    def refusal(*items):
        return server.json(CHAT, asking(showing(*items)), 400)["error"]["message"]

    work = work_of(server)
    bmp = saved(noise(0), "BMP")
    assert "has 12000 by 12000 pixels" in refusal(png_of((12000, 12000), 8, 2, zlib.compress(b"")))
    assert "65535 each way" in refusal(png_of((70000, 1), 8, 2, zlib.compress(b"")))
    assert "has 40000 by 40000" in refusal(bmp[:18] + struct.pack("<ii", 40000, -40000) + bmp[26:])
    assert "16000 each way" in refusal(bmp[:18] + struct.pack("<ii", 17000, 1) + bmp[26:])
    assert "the limit is 41943040" in refusal(saved(noise(0)) + bytes(40 << 20))
    assert "than the limit of 256" in refusal(*[saved(noise(0, (2, 2)))] * 257)
    too_much_text = asking(showing(noise(0), "x" * (17 << 20)))
    assert code_of(server.request("POST", CHAT, too_much_text)) == (413, "request_too_large")
    too_many_tokens = asking(showing(*[saved(noise(0, (160, 144)))] * 30))
    assert code_of(server.request("POST", CHAT, too_many_tokens)) == (
        400,
        "context_length_exceeded",
    )
    assert work_of(server) == work


def test_photo_of_50_megapixels_is_taken(server):
    grain, photo = noise(6, (1020, 768)), Image.new("RGB", (8160, 6144))
    for index in range(64):
        photo.paste(grain, (index % 8 * 1020, index // 8 * 768))
    exif = Image.Exif()
    exif[0x112] = 6
    file = saved(photo, "JPEG", exif=exif, quality=90)
    assert len(file) > 16 << 20
    assert fingerprint(server, showing(file))
