import math

import pytest

from groundsight.pictures import read_pictures

NAN = math.nan
EAST = [(8 * step, 0) for step in range(5)]
EAST_THEN_NORTH = EAST + [(32, 8 * step) for step in range(1, 5)]
DEGREES_PER_M = 1 / 111_000


@pytest.fixture
def read_track(write_photo, tmp_path):
    """Return a function that writes and reads a track. File names sort in reverse time order."""

    def write_and_read(offsets_m, headings=None, step_s=2, models=None):
        for step, (east_m, north_m) in enumerate(offsets_m):
            minutes, seconds = divmod(step * step_s, 60)
            heading = headings[step] if headings else None
            write_photo(
                f"{999 - step}.jpg",
                position=(30 + east_m * DEGREES_PER_M, 1 + north_m * DEGREES_PER_M),
                DateTimeOriginal=f"2024:05:01 10:{minutes:02}:{seconds:02}",
                Model=models[step] if models else "one",
                **({} if heading is None else {"GPSImgDirection": heading}),
            )
        return read_pictures(tmp_path).iloc[::-1]

    return write_and_read


def approx_headings(headings):
    return pytest.approx(headings, abs=0.5, nan_ok=True)


def test_missing_headings_follow_the_course(read_track):
    pictures = read_track(EAST)
    assert list(pictures.heading) == approx_headings([90] * 5)
    assert set(pictures.heading_source) == {"track"}


def test_missing_heading_uses_mount_offset_of_neighbours(read_track):
    pictures = read_track(EAST, [180, 178, None, 182, 181])
    assert list(pictures.heading) == approx_headings([180, 178, 180, 182, 181])
    assert pictures.heading_source.iloc[2] == "neighbours"


def test_heading_stays_missing_if_neighbours_disagree(read_track):
    assert math.isnan(read_track(EAST, [10, 20, None, 170, 175]).heading.iloc[2])


@pytest.mark.parametrize(
    "track",
    [
        {"offsets_m": EAST, "step_s": 45},
        {"offsets_m": EAST, "step_s": 0},
        {"offsets_m": EAST, "models": "abcde"},
        {"offsets_m": EAST[:2]},
        {"offsets_m": [(200 * step, 0) for step in range(5)]},
        {"offsets_m": [(0, 0), (1, 1), (0, 1), (1, 0), (0, 0), (1, 1)]},
    ],
    ids=["slow", "no order", "other cameras", "two pictures", "far apart", "stationary"],
)
def test_heading_is_not_inferred_without_valid_track(read_track, track):
    assert read_track(**track).heading.isna().all()


def test_stuck_heading_is_replaced_by_the_course(read_track):
    pictures = read_track(EAST_THEN_NORTH, [123] * 9)
    assert list(pictures.heading) == approx_headings([90] * 4 + [NAN] + [0] * 4)
    assert list(pictures.heading_source) == ["track"] * 4 + ["stuck"] + ["track"] * 4
    assert set(pictures.recorded_heading) == {123}


def test_constant_heading_on_straight_road_is_kept(read_track):
    offsets_m = [(4 * step, (step * 7) % 3 - 1) for step in range(30)]
    assert set(read_track(offsets_m, [180] * 30).heading) == {180}


def test_sequence_without_timestamps_uses_table_order(write_photo, tmp_path):
    rows = [f"{write_photo(f'{n}.jpg', position=(30, 1 - n / 10_000)).name},s" for n in range(4)]
    (tmp_path / "t.csv").write_text("\n".join(["path,sequence_id", *rows]))
    assert list(read_pictures(tmp_path / "t.csv").heading) == approx_headings([180] * 4)
