"""Large valid files load, and oversized files are rejected, within memory and CPU limits."""

import bz2
import gzip
import io
import json
import struct
import subprocess
import sys
import zipfile
import zlib
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
from PIL import Image
from support.fake_http_server import FakeResponse, respond_in_sequence, run_server

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux resource limits")

SCRIPT = """
import json, resource, sys
import groundsight as gs
from groundsight.taxonomy import load_classes
from groundsight.errors import GroundsightError
from groundsight.io.http import HttpClient, Response, ServiceConfig
from groundsight.io.images import decode_upright_image

gs.read_pictures
used_bytes = int(open("/proc/self/statm").read().split()[5]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_DATA, (used_bytes + int(sys.argv[1]),) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (int(sys.argv[2]),) * 2)
for call in sys.argv[3:]:
    try:
        print(json.dumps(eval(call), default=str))
    except GroundsightError as error:
        print(json.dumps(str(error)))
"""


def run_with_limits(calls, gigabytes, cpu_s):
    """Evaluate `calls` in one resource-limited process; return each result or error message."""
    command = [sys.executable, "-c", SCRIPT, str(int(gigabytes * 1e9)), str(cpu_s), *calls]
    run = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert (run.returncode, run.stderr) == (0, "")
    return list(map(json.loads, run.stdout.splitlines()))


def deflate_repeated(block, repeat_count):
    """Return a raw deflate stream of `block` repeated `repeat_count` times, compressing it once."""
    compressor = zlib.compressobj(wbits=-15)
    return (
        compressor.compress(block) + compressor.flush(zlib.Z_FULL_FLUSH)
    ) * repeat_count + compressor.flush()


def build_red_png(width, height, rows=None):
    def build_chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    row, rows, checksum = b"\0" + bytes([200, 40, 40]) * width, rows or height, 1
    for _ in range(rows):
        checksum = zlib.adler32(row, checksum)
    pixels = b"x\x9c" + deflate_repeated(row, rows) + struct.pack(">I", checksum)
    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    return (
        b"\x89PNG\r\n\x1a\n"
        + build_chunk(header)
        + build_chunk(b"IDAT" + pixels)
        + build_chunk(b"IEND")
    )


def build_red_jpeg(width, height):
    """Build a red JPEG by repeating one row of blocks between restart markers."""
    strip = Image.new("RGB", (width, 32), (200, 40, 40))
    strip.save(file := io.BytesIO(), "JPEG", restart_marker_rows=1)
    head, row = file.getvalue().removesuffix(b"\xff\xd9").split(b"\xff\xd0")
    head = head.replace(struct.pack(">HH", 32, width), struct.pack(">HH", height, width), 1)
    rows = (bytes([0xFF, 0xD0 + index % 8]) + row for index in range(height // 16 - 1))
    return head + b"".join(rows) + b"\xff\xd9"


def load_red_heic(width, height):
    """Load a HEIC tiled like a phone's (pillow-heif, `tile_size=512`); encoding is too slow."""
    return gzip.decompress((Path(__file__).parent / f"red-{width}x{height}.heic.gz").read_bytes())


def test_decode_reads_200_megapixels_and_16k_panoramas(tmp_path):
    sizes, calls = [(16320, 12240), (16384, 8192)] * 3, []
    for size, build in zip(
        sizes, [build_red_jpeg] * 2 + [build_red_png] * 2 + [load_red_heic] * 2, strict=True
    ):
        path = tmp_path / f"{size[0]}.{build.__name__.rpartition('_')[2]}"
        path.write_bytes(build(*size))
        calls.append(
            f"(lambda p: (p.width, p.getpixel((999, 499))))(decode_upright_image(r'{path}', 1020))"
        )
    calls.append(f"gs.read_pictures(r'{tmp_path}').height_px.tolist()")
    *decoded, heights = run_with_limits(calls, gigabytes=2.5, cpu_s=90)
    for (width, colour), size in zip(decoded, sizes, strict=True):
        assert (width, colour) == (size[0] // 16, pytest.approx([200, 40, 40], abs=8))
    assert heights == [12240] * 3 + [8192] * 3


def build_workbook(rows):
    """Build an .xlsx file whose sheet has the XML `rows` appended."""
    book, compressed = openpyxl.Workbook(), io.BytesIO()
    book.active.append(["path"])
    book.save(plain := io.BytesIO())
    with (
        zipfile.ZipFile(plain) as old,
        zipfile.ZipFile(compressed, "w", zipfile.ZIP_DEFLATED) as new,
    ):
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b"</sheetData>", rows + b"</sheetData>"))
    return compressed.getvalue()


def test_readers_reject_oversized_input(tmp_path):
    table, classes = "gs.read_pictures(r'{}')", "load_classes(r'{}')"
    picture, dump = (
        "decode_upright_image(r'{}')",
        "gs.run_pictures(r'{0}-out', r'{0}', '2,48,2.1,48.1')",
    )
    wide = b"path" + b"," * 4000 + b"\n"
    cases = {
        "a.png": (build_red_png(20_000, 20_000, rows=1), picture, "too_many_pixels"),
        "a.jpg": (build_red_jpeg(20_000, 20_000), picture, "too_many_pixels"),
        "bytes.csv": (b"path\n", table, "over 2,000,000,000 bytes"),
        "rows.csv": (b"path\n" + b"a\n" * 10_000_001, table, "over 10,000,000 rows"),
        "rows.parquet": (
            pd.DataFrame({"path": pd.Series(True, range(10_000_001))}).to_parquet(),
            *(table, "over 10,000,000 rows"),
        ),
        "cells.csv": (wide + b"a\n" * 100_000, table, "over 300,000,000 cells"),
        "columns.csv": (b"path" + b"," * 6000, table, "over 5,000 columns"),
        "line.csv": (b"path\n" + b"," * 2_000_000, table, "line of over 1,000,000"),
        "packed.xlsx": (build_workbook(b"<row/>" * 3_000_000), table, "over 200 times its size"),
        "far.xlsx": (build_workbook(b'<row r="2000000000"/>'), table, "more rows than a workbook"),
        "large.toml": (b"#" * 1_000_001, classes, "over 1 MB"),
        "nested.toml": (b"a = " + b"[" * 900_000, classes, "nested too deeply"),
        "dotted.toml": (b"a." * 400_000 + b"a = 1", classes, "over 100 dots"),
        "many.toml": (f"classes = {list(map(str, range(90_000)))}".encode(), classes, "over 240"),
        "yfcc100m.bz2": (bz2.compress(b"\n" * 1_000_000) * 100_000, dump, "over 100 times"),
        "yfcc100m.gz": (gzip.compress(b"a" * 1_000_000) * 9000, dump, "line over 1 MB"),
    }
    calls = []
    for name, (content, call, _) in cases.items():
        (tmp_path / name).write_bytes(content)
        calls.append(call.format(tmp_path / name))
    with (tmp_path / "bytes.csv").open("r+b") as file:
        file.truncate(2_000_000_001)
    ten_gigabytes = deflate_repeated(bytes(1_000_000), 10_000)
    with run_server(
        respond_in_sequence(FakeResponse(ten_gigabytes, headers={"Content-Encoding": "deflate"}))
    ) as server:
        calls.append(f"HttpClient(ServiceConfig('It')).request('{server.url}', Response.json)")
        *messages, http_message = run_with_limits(calls, gigabytes=1.5, cpu_s=30)
    assert "more than 64 MB" in http_message
    for message, (_, _, cause) in zip(messages, cases.values(), strict=True):
        assert cause in message
