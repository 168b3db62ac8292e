"""The train and evaluate commands on labelled tables, and the model files that they write."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file, save_file

import groundsight as gs
from groundsight.baselines import cnn
from groundsight.models.encoder import open_encoder
from groundsight.training.serialization import (
    check_model_compatibility,
    read_model_arrays,
    read_model_card,
)
from groundsight.training.table_dataset import read_labelled_table

SMALL_CNN_OPTIONS = gs.TrainOptions(("test_resnet",), epochs=1, input_px=32, pretrained=False)


def test_evaluate_writes_metrics_and_self_contained_report(
    cli, write_table, colour_rows, encoding, tmp_path
):
    rows = colour_rows.replace({"red": "<b>$x^$", "o00": "<script>"})
    methods = "--method", "head", "--method", "zero-shot"
    result = cli(
        "evaluate",
        write_table(rows),
        *methods,
        "--encoder",
        encoding.encoder,
        "-o",
        tmp_path / "r",
        "--json",
    )
    metrics = json.loads((tmp_path / "r" / "metrics.json").read_text())
    assert list(metrics) == ["head", "zero-shot"]
    assert metrics["head"]["overall_accuracy"] == metrics["head"]["macro_f1"] == 1
    assert metrics["zero-shot"]["average_accuracy"] == pytest.approx(1 / 3)  # all prompts tie
    assert (metrics["head"]["count"], metrics["head"]["per_picture"]["count"]) == (30, 40)
    assert json.loads(result.stdout)["split"] == "spatial"
    html = (tmp_path / "r" / "report.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;$x^$" in html
    assert html.count("<script") == 1
    links = re.findall(r'(?:src|href)="(?!data:image|#)([^"]+)', html)
    assert links == ["report-own-pictures.js"]


def test_report_keeps_private_pictures_in_separate_script(
    write_table, colour_rows, encoding, tmp_path
):
    rows, output = colour_rows.drop(columns="object_id"), tmp_path / "r"  # ids default to paths
    gs.run_evaluate(write_table(rows), output, encoding=encoding)
    pattern = re.compile(r"image/jpeg|\d-\d\.png")
    files = filter(Path.is_file, output.iterdir())
    files_with_pictures = [path.name for path in files if pattern.search(path.read_text("utf-8"))]
    assert files_with_pictures == ["report-own-pictures.js"]

    gs.run_evaluate(write_table(rows.assign(licence="CC0-1.0")), output, encoding=encoding)
    assert "image/jpeg" in (output / "report.html").read_text("utf-8")
    assert not pattern.search((output / "report-own-pictures.js").read_text("utf-8"))


def test_report_omits_non_redistributable_pictures(write_table, colour_rows, encoding, tmp_path):
    gs.run_evaluate(
        write_table(colour_rows.assign(licence="All rights reserved")), tmp_path, encoding=encoding
    )
    for name in ("report.html", "report-own-pictures.js"):
        assert "image/jpeg" not in (tmp_path / name).read_text(encoding="utf-8")


def test_evaluate_reuses_finished_split(write_table, encoding, tmp_path, monkeypatch):
    arguments = write_table(), tmp_path / "report", "vis-cnn-avg"
    first = gs.run_evaluate(*arguments, folds=1, options=SMALL_CNN_OPTIONS, encoding=encoding)
    assert first["methods"]["vis-cnn-avg"]["count"] == 6
    monkeypatch.delattr(cnn, "_fit_ensemble_member")
    assert (
        gs.run_evaluate(*arguments, folds=1, options=SMALL_CNN_OPTIONS, encoding=encoding) == first
    )


def test_evaluate_scores_entire_test_set(write_table, colour_rows, encoding, tmp_path):
    is_test = colour_rows["object_id"].str.endswith(("1", "2"))
    data, test = write_table(colour_rows[~is_test]), write_table(colour_rows[is_test], "test.csv")
    metrics = gs.run_evaluate(data, tmp_path / "r", test=test, encoding=encoding)["methods"]["head"]
    assert (metrics["count"], metrics["overall_accuracy"], metrics["spread"]) == (6, 1, None)


def test_evaluate_distinguishes_tables_with_same_file_names(colour_rows, encoding, tmp_path):
    tables = [tmp_path / name / "table.csv" for name in ("one", "other")]
    for offset, path in enumerate(tables):
        path.parent.mkdir()
        rows = colour_rows[offset::2]
        names = [f"{index}{Path(file).suffix}" for index, file in enumerate(rows["path"])]
        for file, name in zip(rows["path"], names, strict=True):
            shutil.copy(file, path.parent / name)
        rows[["label"]].assign(path=names).to_csv(path, index=False)
    summary = gs.run_evaluate(tables[0], tmp_path / "r", test=tables[1], encoding=encoding)
    assert summary["methods"]["head"]["count"] == len(colour_rows[1::2])


def test_evaluate_uses_random_split_without_positions(
    write_table, colour_rows, encoding, tmp_path, caplog
):
    path = write_table(colour_rows[["path", "label"]])
    assert gs.run_evaluate(path, tmp_path / "r", encoding=encoding)["split"] == "random"
    assert "no lon and lat" in caplog.text
    with pytest.raises(gs.InputError, match="use --split random"):
        gs.run_evaluate(path, tmp_path / "r", split="spatial", encoding=encoding)


def test_inferred_classes_use_built_in_prompts(write_table, colour_rows):
    rows = colour_rows.replace({"red": "Post Office", "green": "commercial", "blue": "wind_mill"})
    rows.loc[[0, 1], "label"] = "post-office", "\uff30ost\x1boffice"
    classes = read_labelled_table(write_table(rows), None, None).classes
    assert {use.name: use.prompts for use in classes.classes} == {
        "commercial": gs.load_classes("function3").find("commercial").prompts,
        "post_office": gs.load_classes("urban").find("post_office").prompts,
        "wind_mill": ("Wind mill",),
    }


def test_object_label_is_most_frequent_then_first(write_table, colour_rows, caplog):
    rows = colour_rows[:5].assign(object_id=list("aaabb"), label=list("xyyzx"))
    assert read_labelled_table(write_table(rows), None, None).objects["label"].tolist() == [
        "y",
        "z",
    ]
    assert "2 objects have views with different labels" in caplog.text


def test_train_skips_and_reports_invalid_rows(write_table, colour_rows, encoding, tmp_path, caplog):
    (tmp_path / "empty.jpg").touch()
    rows = colour_rows.drop_duplicates("object_id", ignore_index=True)
    rows.loc[[1, 2], "path"] = "missing.jpg", "empty.jpg"
    rows.loc[[3, 4], "label"] = None, "rare"
    assert gs.run_train(write_table(rows), tmp_path / "m", encoding=encoding)["objects"] == 26
    assert "2 of 29 pictures are missing or cannot be read, the first at row 3" in caplog.text
    assert "lack a path or a label and are skipped, the first at row 5" in caplog.text
    assert "only one example are excluded (rare)" in caplog.text


@pytest.mark.parametrize(
    ("column_overrides", "arguments", "message"),
    [
        ({"label": "red"}, {}, "only one class, red,"),
        ({"label": None}, {}, "no row with both"),
        ({"path": "missing.jpg"}, {}, "40 of 40 pictures are missing"),
        ({}, {"classes": "urban"}, "row 2: 'red' is not one of the classes"),
        ({}, {"method": "zero-shot"}, "nothing to train"),
        ({}, {"method": "svm"}, "must be one of .*, got 'svm'"),
        ({}, {"options": SMALL_CNN_OPTIONS}, "settings of the papers' networks"),
    ],
)
def test_train_rejects_invalid_input_before_creating_directory(
    column_overrides, arguments, message, write_table, colour_rows, encoding, tmp_path
):
    with pytest.raises(gs.InputError, match=message):
        gs.run_train(
            write_table(colour_rows.assign(**column_overrides)),
            tmp_path / "m",
            encoding=encoding,
            **arguments,
        )
    assert not (tmp_path / "m").exists()


def test_train_does_not_overwrite_foreign_files(write_table, encoding, tmp_path):
    (tmp_path / "model.safetensors").write_text("unrelated")
    with pytest.raises(gs.InputError, match="no record of writing it"):
        gs.run_train(write_table(), tmp_path, encoding=encoding)
    for _ in range(2):
        gs.run_train(write_table(), tmp_path / "own", encoding=encoding)
    assert (tmp_path / "model.safetensors").read_text() == "unrelated"


def test_incompatible_or_corrupt_model_is_rejected(write_table, encoding, tmp_path):
    model_directory, encoder = tmp_path / "m", open_encoder(encoding)
    gs.run_train(write_table(), model_directory, encoding=encoding)
    card = read_model_card(model_directory)
    copy = shutil.copytree(encoding.encoder, tmp_path / "copy")
    check_model_compatibility(
        model_directory, card, card.classes, open_encoder(gs.EncoderOptions(str(copy)))
    )
    with pytest.raises(gs.ModelError, match="differ from `classes`"):
        check_model_compatibility(model_directory, card, gs.load_classes("urban"), encoder)
    other = shutil.copytree(copy, tmp_path / "other") / "model.safetensors"
    save_file({k: np.add(v, v) for k, v in load_file(copy / other.name).items()}, other)
    with pytest.raises(gs.ModelError, match="another encoder"):
        check_model_compatibility(
            model_directory, card, card.classes, open_encoder(gs.EncoderOptions(str(other.parent)))
        )

    shutil.copy(other, model_directory)
    with pytest.raises(gs.ModelError, match="does not match the checksum"):
        read_model_arrays(model_directory, card)
    document = json.loads((model_directory / "model.json").read_text())
    for content, message in [({**document, "version": 99}, "newer"), ([], "holds no model")]:
        (model_directory / "model.json").write_text(json.dumps(content))
        with pytest.raises(gs.ModelError, match=message):
            read_model_card(model_directory)


def test_labelled_table_accepts_other_csv_dialect_and_headers(write_table, colour_rows, tmp_path):
    rows = colour_rows.rename(columns={"path": "File", "label": "Class", "lon": "Longitude"})
    rows.assign(Class=rows["Class"].str.upper()).to_csv(
        tmp_path / "de.csv", sep=";", decimal=",", index=False
    )
    expected, actual = (
        read_labelled_table(path, None, None) for path in (write_table(), tmp_path / "de.csv")
    )
    pd.testing.assert_frame_equal(expected.objects, actual.objects)
