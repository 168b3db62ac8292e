import shutil

import pandas as pd
from PIL import Image
from playwright.sync_api import expect

import groundsight as gs


def test_report_shows_own_pictures_only_with_side_script(visit, tiny_encoder, tmp_path):
    rows = [(f"photo&lt;{index}.png", ("red", "blue")[index % 2]) for index in range(10)]
    for index, (name, colour) in enumerate(rows):
        Image.new("RGB", (48 + index, 40), colour).save(tmp_path / name)
    pd.DataFrame(rows, columns=["path", "label"]).to_csv(tmp_path / "labels.csv", index=False)
    encoding = gs.EncoderOptions(str(tiny_encoder))
    gs.run_evaluate(tmp_path / "labels.csv", tmp_path / "result", folds=1, encoding=encoding)

    page = visit((tmp_path / "result" / "report.html").as_uri(), ready=False).page
    expect(page.locator("figure img").first).to_have_js_property("naturalWidth", 168)
    expect(page.locator("figcaption").first).to_contain_text("photo&lt;")

    shutil.copy(tmp_path / "result" / "report.html", tmp_path)
    driver = visit((tmp_path / "report.html").as_uri(), ready=False)
    expect(driver.page.locator("figcaption").first).to_contain_text("Private pictures")
    expect(driver.page.locator("figure img")).to_have_count(0)
    assert driver.errors == ["Failed to load resource: net::ERR_FILE_NOT_FOUND"]
    driver.errors.clear()
