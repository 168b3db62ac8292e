"""No command replaces a user's file, and no run loses an edit."""

import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager

import pyogrio
import pytest
import shapely

import groundsight as gs
from groundsight.pipeline.stages import render

POSIX_ONLY = pytest.mark.skipif(sys.platform == "win32", reason="renames an open file")
EDITOR_SCRIPT = """
import sqlite3, sys
database = sqlite3.connect(sys.argv[1], autocommit=True)
database.execute("PRAGMA journal_mode=WAL")
for statement in sys.stdin:
    database.execute(statement)
    print(flush=True)
database.close()
"""


@contextmanager
def open_editor(path):
    """Yield a process that has `path` open in WAL mode, and a function that creates a table."""
    command = [sys.executable, "-c", EDITOR_SCRIPT, path]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:

        def create_table(name):
            print(f"CREATE TABLE {name} (x)", file=process.stdin, flush=True)
            assert process.stdout.readline()

        yield process, create_table


def execute_sql(path, statement):
    with closing(sqlite3.connect(path, autocommit=True)) as database:
        return database.execute(statement).fetchall()


def list_user_tables(path):
    assert execute_sql(path, "PRAGMA integrity_check") == [("ok",)]
    rows = execute_sql(path, "SELECT name FROM sqlite_master WHERE name LIKE 'user%'")
    return sorted(name for (name,) in rows)


def edit_map(project, edit):
    path = project.workspace_directory / "map.gpkg"
    uses = pyogrio.read_dataframe(path, layer="uses")
    pyogrio.write_dataframe(edit(uses), path, layer="uses")
    return len(uses)


@pytest.mark.parametrize(
    ("target", "existing"),
    [
        ("a.gpkg", "a.gpkg"),
        ("a.html", "a.html"),
        ("a.SHP", "a.dbf"),
        ("a.shp", "a.QIX"),
        ("a.csv", "a.csv.attribution.txt"),
    ],
)
def test_export_replaces_only_its_own_unchanged_files(project, target, existing):
    target, existing = project.root / target, project.root / existing
    for _ in range(2):  # first a foreign file, then an edited one
        existing.write_text("user data")
        with pytest.raises(gs.InputError, match="add --overwrite"):
            gs.run_export(project.workspace_directory, target)
        assert existing.read_text() == "user data"
        gs.run_export(project.workspace_directory, target, overwrite=True)
        gs.run_export(project.workspace_directory, target)


def test_export_repeats_from_a_new_workspace_in_a_copied_project(project, tmp_path):
    gs.run_export(project.workspace_directory, project.root / "a.gpkg")
    copy = project.copy_to(tmp_path / "copy")
    shutil.rmtree(copy.workspace_directory)
    copy.run_map()
    assert gs.run_export(copy.workspace_directory, copy.root / "a.gpkg")["objects"]


@pytest.mark.parametrize(
    ("name", "run"),
    [
        (
            "a.csv",
            lambda project, **options: gs.export_votes(
                project.workspace_directory, project.root / "a.csv", **options
            ),
        ),
        (
            "a.json",
            lambda project, **options: gs.export_suggestions(
                project.workspace_directory, project.root / "a.json", **options
            ),
        ),
        (
            "map/coverage.png",
            lambda project, **options: gs.run_plan(project.workspace_directory, **options),
        ),
        (
            "model.json",
            lambda project, **options: gs.run_train(
                project.workspace_directory,
                project.root,
                encoding=project.encoder_options,
                **options,
            ),
        ),
        (
            "metrics.json",
            lambda project, **options: gs.run_evaluate(
                project.workspace_directory,
                project.root,
                "zero-shot",
                folds=1,
                encoding=project.encoder_options,
                **options,
            ),
        ),
    ],
)
def test_other_commands_need_overwrite(project, name, run):
    notes = project.root / "checkpoints" / "notes.txt"
    notes.parent.mkdir()
    for path in (notes, project.root / name):
        path.write_text("user data")
    with pytest.raises(gs.InputError, match="add --overwrite"):
        run(project)
    run(project, overwrite=True)
    run(project)
    assert notes.read_text() == "user data"


def test_inputs_are_refused_with_overwrite(project):
    area = project.root / "area.geojson"
    bounds = pyogrio.read_info(project.workspace_directory / "map.gpkg", layer="uses")[
        "total_bounds"
    ]
    area.write_text(shapely.to_geojson(shapely.box(*bounds)))
    project.run_map(area=str(area))
    project.run_classify("function3")
    inputs = [
        area,
        project.osm_path,
        project.photo_directory / "street-01.jpg",
        project.workspace_directory / "votes.sqlite",
    ]
    for index, source in enumerate([*inputs, project.root / "encoder" / "config.json"]):
        link = project.root / f"link-{index}.csv"
        link.hardlink_to(source)
        with pytest.raises(gs.InputError, match="even --overwrite"):
            gs.run_export(project.workspace_directory, link, overwrite=True)
    with pytest.raises(gs.InputError, match="even --overwrite"):
        gs.run_train(project.workspace_directory, project.root / "encoder", overwrite=True)
    with pytest.raises(gs.InputError, match="name that the workspace writes"):
        gs.run_objects(project.workspace_directory, project.workspace_directory / "map.gpkg")


def test_rerun_keeps_each_edited_map(project):
    for number in (1, 2):
        execute_sql(project.workspace_directory / "map.gpkg", f"CREATE TABLE user{number} (x)")
        kept_files = project.run_classify(min_confidence=number / 10)["kept_files"]
        assert kept_files == [str(project.workspace_directory / f"map.edited-{number}.gpkg")]
    assert list_user_tables(project.workspace_directory / "map.edited-1.gpkg") == ["user1"]
    # Opening the map, as QGIS does, is not an edit.
    execute_sql(project.workspace_directory / "map.gpkg", "PRAGMA journal_mode=WAL")
    assert project.run_classify()["kept_files"] == []


def test_rerun_keeps_a_map_without_checksum(released_project):
    content = (released_project.workspace_directory / "map.gpkg").read_bytes()
    kept_path = released_project.workspace_directory / "map.edited-1.gpkg"
    assert released_project.run_classify()["kept_files"] == [str(kept_path)]
    assert kept_path.read_bytes() == content


@POSIX_ONLY
def test_open_map_keeps_saving_to_the_renamed_file(project, monkeypatch):
    def raise_interrupt(*args, **kwargs):
        raise KeyboardInterrupt

    with open_editor(project.workspace_directory / "map.gpkg") as (_, create_table):
        create_table("user1")
        with monkeypatch.context() as patch:
            patch.setattr(render, "draw_overview", raise_interrupt)
            with pytest.raises(KeyboardInterrupt):
                project.run_classify(min_confidence=0.1)
        assert not list(project.workspace_directory.glob("*edited*"))
        assert list_user_tables(project.workspace_directory / "map.gpkg") == ["user1"]
        project.run_classify(min_confidence=0.1)
        create_table("user2")
    assert list_user_tables(project.workspace_directory / "map.gpkg") == []
    assert list_user_tables(project.workspace_directory / "map.edited-1.gpkg") == ["user1", "user2"]


def test_crash_journal_is_applied_to_the_renamed_map(project):
    with open_editor(project.workspace_directory / "map.gpkg") as (process, create_table):
        create_table("user1")
        process.kill()
    project.run_classify(min_confidence=0.1)
    assert list_user_tables(project.workspace_directory / "map.gpkg") == []
    assert list_user_tables(project.workspace_directory / "map.edited-1.gpkg") == ["user1"]


def test_export_checks_the_journal_of_its_target(project):
    target = project.root / "a.gpkg"
    gs.run_export(project.workspace_directory, target)
    with open_editor(target) as (process, create_table):
        create_table("user1")
        with pytest.raises(gs.InputError, match="open in another program"):
            gs.run_export(project.workspace_directory, target, overwrite=True)
        process.kill()
    with pytest.raises(gs.InputError, match="has changed"):
        gs.run_export(project.workspace_directory, target)
    gs.run_export(project.workspace_directory, target, overwrite=True)
    assert list_user_tables(target) == []


@pytest.mark.parametrize("name", ["a.gpkg", "a.html", "a.csv"])
def test_export_reads_an_edited_map(project, name):
    row_count = edit_map(
        project, lambda uses: uses.iloc[3:].assign(added_note="x", use="user class")
    )
    assert (
        gs.run_export(project.workspace_directory, project.root / name)["objects"] == row_count - 3
    )
    assert (b"added_note" in (project.root / name).read_bytes()) == (name != "a.html")


@pytest.mark.parametrize("name", ["a.gpkg", "a.html"])
def test_export_of_a_map_without_rows_is_refused(project, name):
    edit_map(project, lambda uses: uses.iloc[:0])
    with pytest.raises(gs.InputError, match="has no rows"):
        gs.run_export(project.workspace_directory, project.root / name)


@pytest.mark.parametrize(
    "edit",
    [
        lambda uses: uses.drop(columns="use"),
        lambda uses: uses.to_crs(3857),
        lambda uses: uses.assign(object_id="a"),
    ],
)
def test_export_names_an_edit_that_it_cannot_read(project, edit):
    edit_map(project, edit)
    with pytest.raises(gs.InputError, match="undo that edit"):
        gs.run_export(project.workspace_directory, project.root / "a.gpkg")
