import struct
import subprocess
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import ExifTags, Image

from groundsight.errors import PictureError
from groundsight.io.images import decode_upright_image, read_upright_size

# Pillow warns about corrupt EXIF data.
pytestmark = pytest.mark.filterwarnings("ignore::Warning:PIL")

QUADRANTS = np.array([[[250, 0, 0], [0, 250, 0]], [[0, 0, 250], [250, 250, 0]]], dtype=np.uint8)
UPRIGHT = QUADRANTS.repeat(64, axis=0).repeat(128, axis=1)
# How a camera stores the upright scene under each EXIF orientation.
STORED = {
    1: UPRIGHT,
    2: UPRIGHT[:, ::-1],
    3: UPRIGHT[::-1, ::-1],
    4: UPRIGHT[::-1],
    5: UPRIGHT.swapaxes(0, 1),
    6: np.rot90(UPRIGHT),
    7: UPRIGHT[::-1, ::-1].swapaxes(0, 1),
    8: np.rot90(UPRIGHT, -1),
}


def save_picture(path, orientation=1, **options):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(STORED[orientation]).save(path, exif=exif.tobytes(), **options)
    return path


def assert_upright(image):
    assert image.mode == "RGB"
    colours = np.asarray(image.resize((2, 2), Image.Resampling.NEAREST), dtype=int)
    assert np.abs(colours - QUADRANTS).max() < 20


def write_png_header(path, width, height):
    def build_chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = build_chunk(b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0))
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + header + build_chunk(b"eXIf") + build_chunk(b"IDAT"))
    return path


@pytest.mark.parametrize("orientation", STORED)
@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif", "heic"])
def test_decode_applies_orientation_in_every_format(tmp_path, suffix, orientation):
    path = save_picture(tmp_path / f"a.{suffix}", orientation)
    assert read_upright_size(path) == (256, 128)
    for min_width_px, size in ((None, (256, 128)), (60, (64, 32))):
        image = decode_upright_image(path, min_width_px)
        assert image.size == size
        assert_upright(image)


@pytest.mark.parametrize(
    ("min_width_px", "width"), [(16, 16), (64, 64), (65, 128), (129, 256), (999, 256)]
)
def test_decode_reduces_to_min_width(tmp_path, min_width_px, width):
    assert decode_upright_image(save_picture(tmp_path / "a.jpg", 6), min_width_px).width == width


def test_decode_returns_first_mpo_frame(tmp_path):
    second = [Image.new("RGB", (8, 8))]
    assert_upright(
        decode_upright_image(
            save_picture(tmp_path / "a.mpo", 8, save_all=True, append_images=second)
        )
    )


@pytest.mark.parametrize("exif", [b"Exif\0\0junk", b"Exif\0\0II*\0\x08\0\0\0\xff\xff\x12\x01"])
def test_decode_ignores_corrupt_orientation(tmp_path, exif):
    Image.fromarray(UPRIGHT).save(tmp_path / "a.jpg", exif=exif)
    assert_upright(decode_upright_image(tmp_path / "a.jpg"))


@pytest.mark.parametrize(
    ("name", "mode", "colour", "rgb"),
    [
        ("a.jpg", "L", 100, (100, 100, 100)),
        ("a.jpg", "CMYK", (0, 255, 255, 0), (255, 0, 0)),
        ("a.png", "I;16", 100 * 257, (100, 100, 100)),
        ("a.tif", "I;16", 100 * 257, (100, 100, 100)),
        ("a.png", "RGBA", (9, 9, 9, 0), (255, 255, 255)),
        ("a.png", "LA", (100, 255), (100, 100, 100)),
        ("a.png", "P", (10, 20, 30), (10, 20, 30)),
    ],
)
def test_decode_converts_colour_modes(tmp_path, name, mode, colour, rgb):
    Image.new(mode, (32, 32), colour).save(tmp_path / name)
    assert decode_upright_image(tmp_path / name, 8).getpixel((4, 4)) == pytest.approx(rgb, abs=2)


def test_decode_reports_skip_reason(tmp_path):
    (tmp_path / "empty.jpg").touch()
    (tmp_path / "text.jpg").write_text("not found")
    (tmp_path / "truncated.jpg").write_bytes(save_picture(tmp_path / "a.jpg").read_bytes()[:-300])
    (tmp_path / "directory.jpg").mkdir()
    write_png_header(tmp_path / "large.png", 20_000, 20_000)
    write_png_header(tmp_path / "huge.png", 90_000, 90_000)
    for name, reason in {
        "missing.jpg": "file_missing",
        "empty.jpg": "empty_file",
        "text.jpg": "not_a_picture",
        "truncated.jpg": "truncated_or_damaged",
        "directory.jpg": "file_unreadable",
        "large.png": "too_many_pixels",
        "huge.png": "too_many_pixels",
    }.items():
        with pytest.raises(PictureError) as caught:
            decode_upright_image(tmp_path / name, 32)
        assert caught.value.reason == reason


def test_read_pictures_accepts_200_megapixels_without_warnings(tmp_path):
    paths = [write_png_header(tmp_path / f"{w}.png", w, 12_240) for w in (16_320, 30_000)]
    script = (
        "import sys, groundsight.pictures as p;print(*p.read_pictures(sys.argv[1:]).skip_reason)"
    )
    run = subprocess.run([sys.executable, "-c", script, *paths], capture_output=True, text=True)
    assert (run.stdout.split(), run.stderr) == (["no_position", "too_many_pixels"], "")


def test_decode_reads_48_megapixel_avif(tmp_path):
    Image.new("L", (8000, 6000)).save(tmp_path / "a.avif", speed=10)
    assert decode_upright_image(tmp_path / "a.avif", 500).size == (500, 375)


SETTINGS_SCRIPT = """
import sys, warnings
import numpy, pillow_heif
from PIL import Image, ImageFile

def get_settings():
    options = {name: repr(value) for name, value in vars(pillow_heif.options).items()}
    filters = [entry for entry in warnings.filters if "PIL" in repr(entry)]
    limits = Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES
    return limits, options, filters, dict(Image.OPEN), dict(Image.EXTENSION)

Image.init()
expected = get_settings()
import groundsight
from groundsight.io.images import decode_upright_image

assert groundsight.read_pictures(sys.argv[1:]).width_px.notna().sum() == 4
for path in sys.argv[1:4]:
    assert decode_upright_image(path).size == (256, 128)
assert get_settings() == expected
"""


def test_reading_pictures_preserves_pillow_settings(tmp_path):
    paths = [save_picture(tmp_path / f"a.{suffix}", 6) for suffix in ("jpg", "png", "heic")]
    paths += [
        write_png_header(tmp_path / f"{width}.png", width, 12_240) for width in (16_320, 900_000)
    ]
    subprocess.run([sys.executable, "-c", SETTINGS_SCRIPT, *paths], check=True)


def test_decode_is_thread_safe(tmp_path):
    paths = [save_picture(tmp_path / f"{orientation}.jpg", orientation) for orientation in STORED]
    with ThreadPoolExecutor(8) as pool:
        for image in pool.map(decode_upright_image, paths * 8):
            assert_upright(image)


def test_decode_orients_real_pictures(shared_data):
    for shape in ("landscape", "portrait"):
        paths = sorted((shared_data / "exif/orientation").glob(f"{shape}_*.jpg"))
        first, *others = (
            np.asarray(decode_upright_image(p, 50).convert("L")).ravel() for p in paths
        )
        assert min(np.corrcoef(first, other)[0, 1] for other in others) > 0.9
    phone = decode_upright_image(shared_data / "exif/mobile/iphone_13_pro_max.HEIC", 200)
    assert phone.height / phone.width == pytest.approx(4 / 3, abs=0.02)
