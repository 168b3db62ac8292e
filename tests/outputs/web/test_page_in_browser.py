import io
import shutil

import pytest
from PIL import Image
from playwright.sync_api import expect
from support.page_driver import PHONE_SCREEN
from support.synthetic_workspace import (
    FORMULA,
    MARKUP,
    STREET_OBJECTS,
    build_finished_workspace,
    write_workspace_page,
)

from groundsight.commands.export import run_export
from groundsight.outputs.symbology import UNSEEN_FILL, compute_tint
from groundsight.outputs.web import page as page_module
from groundsight.outputs.web.html_bundle import BASEMAP_ORIGIN
from groundsight.taxonomy import load_classes

CLASS_COLOURS = {use_class.name: use_class.colour for use_class in load_classes("urban").classes}
BACKGROUND_COLOUR = "#fbfaf7"


def export_page_url(directory, **options):
    workspace = build_finished_workspace(directory / "street", views_each=2, **options)
    run_export(workspace, directory / "a map.html", include_own_pictures=True)
    return (directory / "a map.html").as_uri()


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    return export_page_url(tmp_path_factory.mktemp("page"))


def expect_crops(page, count):
    expect(page.locator("#card img")).to_have_count(count)
    for crop in page.locator("#card img").all():
        expect(crop).to_have_js_property("naturalWidth", 224)


def test_click_opens_card_with_evidence(visit, url):
    driver = visit(url)
    page, card = driver.page, driver.page.locator("#card")
    driver.click_object("way/1")
    expect_crops(page, 2)
    for text in ("Hôtel du Parc", "score 0.90", "17 May 2024", "CC-BY-SA-4.0", "agrees"):
        expect(card).to_contain_text(text)
    assert card.locator("a").evaluate_all("links => links.map(link => link.href)") == [
        "https://pictures.example/p0",
        "https://pictures.example/p1",
        "https://www.openstreetmap.org/way/1",
    ]
    expect(page.locator("#map .camera")).to_have_text(["1", "2"])
    driver.wait_until_idle()
    assert page.evaluate("groundsight.view.map.queryRenderedFeatures({layers: ['rays']}).length")

    page.keyboard.press("Escape")
    driver.click_object("way/5")
    expect(card).to_contain_text("its licence is not open")
    expect(card.get_by_role("link", name="Open the picture")).to_have_count(2)
    expect_crops(page, 0)


def test_workspace_page_shows_own_pictures_only_with_side_directory(visit, tmp_path):
    path = write_workspace_page(build_finished_workspace(tmp_path / "street", views_each=2))
    driver = visit(path.as_uri())
    driver.click_object("way/3")
    expect_crops(driver.page, 2)
    for text in ("p4.png", "17 May 2024"):
        expect(driver.page.locator("#card")).to_contain_text(text)
    expect(driver.page.locator("#map .camera")).to_have_text(["1", "2"])

    shutil.copy(path, tmp_path / "copy.html")
    driver = visit((tmp_path / "copy.html").as_uri())
    for object_id in ("way/3", "way/2"):
        driver.click_object(object_id)
        expect(driver.page.locator("#card")).to_contain_text(object_id)
        expect(driver.page.locator("#card")).to_contain_text("Private picture")
        expect(driver.page.locator("#card img, #map .camera")).to_have_count(0)
        driver.page.keyboard.press("Escape")
    assert driver.errors == ["Failed to load resource: net::ERR_FILE_NOT_FOUND"]
    driver.errors.clear()


def test_legend_counts_and_filters_objects(visit, url):
    driver = visit(url)
    page, counts = driver.page, driver.page.locator("#uses .count")
    expect(counts).to_have_text(["3", "3", "1"])
    expect(page.locator("#statuses .count")).to_have_text(["4", "2", "1"])
    hotel, uncertain, labelled = driver.sample_colours("way/1", "way/4", "way/7")
    assert (hotel, labelled) == ({CLASS_COLOURS["hotel"]}, {CLASS_COLOURS["shop"]})
    assert {CLASS_COLOURS["residential"], "#ffffff"} <= uncertain
    disputed_rows = page.evaluate(
        "groundsight.view.map.queryRenderedFeatures({layers: ['disputes']}).map(({id}) => id)"
    )
    assert len(set(disputed_rows)) == 2

    label_colour = {CLASS_COLOURS["residential"]}  # of way/2, whose pictures show a shop
    page.get_by_role("checkbox", name="Hotel").uncheck()
    assert driver.sample_colours("way/1", "way/2") == [{BACKGROUND_COLOUR}, label_colour]
    page.get_by_role("button", name="Show all").click()
    page.locator("#least").fill("85")
    expect(counts).to_have_text(["0", "2", "1"])
    assert driver.sample_colours("way/1", "way/2") == [
        {CLASS_COLOURS["hotel"]},
        {BACKGROUND_COLOUR},
    ]

    page.locator("#least").fill("0")
    page.get_by_role("switch", name="differs from OSM").check()
    expect(page.locator("#checks .count")).to_have_text(["2", "2"])
    page.get_by_role("checkbox", name="No label").uncheck()
    assert driver.sample_colours("way/1", "way/2", "way/3") == [
        {BACKGROUND_COLOUR},
        label_colour,
        {BACKGROUND_COLOUR},
    ]


def test_estimate_is_pale_and_explained_on_its_card(visit, tmp_path):
    plan = STREET_OBJECTS.copy()
    plan.loc[5, ["use", "label"]] = None
    estimate = {
        "label": None,
        "estimate": "office",
        "confidence": 0.6,
        "estimate_basis": MARKUP,
        "ground_floor_use": "shop",
        "levels": 3.0,
        "levels_source": "estimate",
        "floor_area_m2": 1200.0,
        "unseen_reason": "too_small",
    }
    for column, value in estimate.items():
        plan.loc[6, column] = value
    driver = visit(export_page_url(tmp_path, attributes=plan))
    page, card = driver.page, driver.page.locator("#card")
    tint = compute_tint(CLASS_COLOURS["office"])
    assert driver.sample_colours("way/6", "way/7") == [{UNSEEN_FILL}, {tint}]
    driver.click_object("way/7")
    for text in (
        *("Estimated from context, score 0.60", "too small", MARKUP, "Groupcommercial"),
        *("Ground floorShop", "Levels3 (estimated)", "1,200 m² (estimated)"),
    ):
        expect(card).to_contain_text(text)
    page.keyboard.press("Escape")
    page.get_by_role("checkbox", name="Estimated from context").uncheck()
    assert driver.sample_colours("way/7") == [{BACKGROUND_COLOUR}]


def test_keyboard_navigation_works_and_names_are_escaped(visit, tmp_path):
    page = visit(export_page_url(tmp_path, from_osm=False)).page
    page.keyboard.press("Tab")
    for query, name in (("<img", MARKUP), ("=1", FORMULA), ("HOTEL DU", "Hôtel du Parc")):
        page.keyboard.press("ControlOrMeta+a")
        page.keyboard.type(query)
        expect(page.locator("#found")).to_contain_text(name)
        page.keyboard.press("Enter")
        expect(page.locator("#card-title")).to_have_text(name)
        expect(page.locator("#card")).to_be_focused()
        expect(page.locator("img[src=x]")).to_have_count(0)
        page.keyboard.press("Escape")
        expect(page.locator("#search")).to_be_focused()
    expect(page.locator(".maplibregl-ctrl-attrib")).to_contain_text(MARKUP)
    page.locator("#map canvas").focus()
    page.keyboard.press("Enter")
    expect(page.locator("#card")).to_be_visible()


def test_phone_layout_loads_crops_from_side_directory(visit, tmp_path, monkeypatch):
    monkeypatch.setattr(page_module, "MAX_EMBEDDED_BYTES", 0)
    driver = visit(export_page_url(tmp_path), screen=PHONE_SCREEN)
    driver.page.touchscreen.tap(*driver.get_screen_position("way/2"))
    expect_crops(driver.page, 2)
    assert driver.is_within_viewport("#card, #search, #legend")
    assert CLASS_COLOURS["residential"] in driver.sample_colours("way/2")[0]
    assert driver.get_screen_position("way/2")[1] < driver.page.locator("#card").bounding_box()["y"]
    driver.page.locator("#legend summary").tap()
    expect(driver.page.locator("#card")).to_be_hidden()
    expect(driver.page.locator("#least")).to_be_in_viewport()


def test_basemap_reports_failure_and_renders_below_uses(visit, url):
    driver = visit(url)
    page, switch = driver.page, driver.page.get_by_role("switch", name="Online basemap")
    switch.click()
    expect(page.locator("#toast")).to_contain_text("needs the internet")
    expect(switch).not_to_be_checked()
    assert driver.errors[0].startswith(BASEMAP_ORIGIN)
    driver.errors.clear()

    tile = io.BytesIO()
    Image.new("RGB", (256, 256), "#123456").save(tile, "PNG")
    source = {"type": "raster", "tiles": [BASEMAP_ORIGIN + "/{z}/{x}/{y}.png"]}
    style = {"sources": {"a": source}, "layers": [{"id": "a", "type": "raster", "source": "a"}]}
    page.route("**/*.png", lambda route: route.fulfill(body=tile.getvalue()))
    page.route("**/styles/*", lambda route: route.fulfill(json=style))
    page.get_by_role("checkbox", name="Hotel").uncheck()
    with page.expect_response("**/*.png"):
        switch.check()
    assert driver.sample_colours("way/1", "way/5") == [{"#123456"}, {CLASS_COLOURS["shop"]}]
    switch.uncheck()
    assert driver.sample_colours("way/1") == [{BACKGROUND_COLOUR}]
