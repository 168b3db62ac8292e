"""Reading JPEGs with real camera metadata, compared with one batched exiftool call.

python -m benchmarks.pictures [FILE_COUNT...]
"""

import shutil
import subprocess
import sys
import tempfile
from itertools import cycle
from pathlib import Path

from benchmarks.common import DATA_DIRECTORY, run_command, run_python, time_call
from groundsight.pictures.exif import EXIF_TAGS

XMP_TAGS = """GPano:all exif:GPS* exif:DateTimeOriginal DateCreated CreateDate GimbalYawDegree
    Creator License UsageTerms Rights"""
EXIFTOOL_TAG_NAMES = {
    "BodySerialNumber": "SerialNumber",
    "FocalLengthIn35mmFilm": "FocalLengthIn35mmFormat",
}
# Reads the same tags as groundsight. For speed, it skips maker notes, trailers and derived tags.
EXIFTOOL_COMMAND = [
    *("exiftool", "-q", "-q", "-json", "-n", "-fast2", "-e", "-api", "IgnoreTags=all"),
    *("-File:ImageWidth", "-File:ImageHeight", "-Orientation"),
    *(f"-EXIF:{EXIFTOOL_TAG_NAMES.get(name, name)}" for name in EXIF_TAGS),
    *(f"-XMP{'-' if ':' in name else ':'}{name}" for name in XMP_TAGS.split()),
]
API_SCRIPT = "import sys, groundsight as gs; print(len(gs.read_pictures(sys.argv[1])))"


def create_photo_directory(directory: Path, file_count: int) -> Path:
    """Return a new subdirectory with `file_count` hard links to copies of real cameras' files."""
    (photos := directory / "photos").mkdir()
    source_paths = [
        *DATA_DIRECTORY.glob("exif/street/*.jpg"),
        *DATA_DIRECTORY.glob("exif/mobile/*.jpg"),
    ]
    copies = [shutil.copyfile(file, directory / file.name) for file in sorted(source_paths)]
    for index, copy in zip(range(file_count), cycle(copies)):
        (photos / f"{index}.jpg").hardlink_to(copy)
    return photos


def main() -> None:
    """Print the time and memory for each file count."""
    if not shutil.which("exiftool"):
        sys.exit("This benchmark needs exiftool.")
    for file_count in map(int, sys.argv[1:] or (200, 20_000)):
        with tempfile.TemporaryDirectory() as temporary_directory:
            photos = create_photo_directory(Path(temporary_directory), file_count)
            exiftool_output, exiftool_s = time_call(
                subprocess.check_output, [*EXIFTOOL_COMMAND, photos]
            )
            api_output, *api_usage = run_python("-c", API_SCRIPT, photos)
            summary, *command_usage = run_command(
                "pictures", photos, "-o", Path(temporary_directory, "workspace")
            )
        assert (
            exiftool_output.count(b'"SourceFile"')
            == int(api_output)
            == summary["pictures"]
            == file_count
        )
        print(f"{file_count:,} JPEGs: exiftool {exiftool_s:.1f} s")
        for name, (seconds, peak_gb) in {
            "gs.read_pictures": api_usage,
            "pictures": command_usage,
        }.items():
            print(f"  {name}: {seconds:.1f} s, {exiftool_s / seconds:.1f}x, {peak_gb:.2f} GB")


if __name__ == "__main__":
    main()
