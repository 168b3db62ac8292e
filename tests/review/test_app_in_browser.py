import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import httpx2
from playwright.sync_api import expect
from support.page_driver import PHONE_SCREEN
from support.review_server import start_review_server
from support.synthetic_workspace import MARKUP, STREET_OBJECTS

from groundsight.taxonomy import load_classes
from groundsight.workspace.votes import read_all_items, read_confirmed_uses

COLOUR_BY_CLASS = {use.name: use.colour for use in load_classes("urban").classes}


def sign_in(page, name):
    page.get_by_label("Your name").fill(name)
    page.keyboard.press("Enter")


def wait_for_question(page, previous_item=""):
    """Wait until the picture of a new question is displayed, and return its item id."""
    panel = page.locator(
        f'#question-panel[data-item]:not([data-item=""], [data-item="{previous_item}"])'
    )
    expect(panel.locator("img")).to_have_js_property("naturalWidth", 720)
    return panel.get_attribute("data-item")


def test_votes_update_the_map_of_another_client(visit, workspace):
    with start_review_server(workspace) as (_, url):
        observer, tab = visit(url), visit(url)
        expect(observer.page.get_by_label("Your name")).to_be_visible()
        assert not observer.sample_colours("way/2")[0] & set(COLOUR_BY_CLASS.values())
        observer.page.get_by_role("button", name="Map", exact=True).click()
        assert observer.sample_colours("way/2") == [{COLOUR_BY_CLASS["residential"]}]
        page = tab.page
        for index, name in enumerate(["Ada", "Bo", MARKUP]):
            page.get_by_role("button", name="Map", exact=True).click()
            page.locator("#search").fill("<img")
            page.keyboard.press("Enter")
            expect(page.locator("#card-title")).to_have_text(MARKUP)
            assert read_confirmed_uses(workspace) == {}
            page.get_by_role("button", name="Vote on this one").click()
            sign_in(page, name)
            wait_for_question(page)
            expect(page.locator("#question")).to_contain_text("Residential")
            page.keyboard.press("n")
            page.keyboard.press("o")
            expect(page.locator("#vote-count")).to_contain_text("Your votes: 1")
            expect(page.locator("#rename")).to_have_text(name)
            if index < 2:
                page.locator("#rename").click()

        expect(observer.page.locator("#statuses")).to_contain_text("Confirmed by votes")
        assert observer.sample_colours("way/2") == [{COLOUR_BY_CLASS["office"]}]
        assert read_confirmed_uses(workspace) == {"way/2": "office"}
        page.get_by_role("button", name="Results").click()
        expect(page.locator("#results")).to_contain_text("Full agreement100% · 1 of 1")
        expect(page.locator("#results")).to_contain_text("Residential0% · 0 of 1")
        for client in (observer, tab):
            client.page.close()


def test_keyboard_voting_supports_undo_and_prefetches_crops(visit, workspace):
    with start_review_server(workspace, "--votes", 1) as (_, url):
        tab = visit(url)
        page, crop_urls = tab.page, []
        page.on("request", lambda request: "crops" in request.url and crop_urls.append(request.url))
        sign_in(page, "Ada")
        first_item = wait_for_question(page)
        assert len(crop_urls) == 3
        tab.wait_until_idle()
        features_js = "groundsight.view.map.queryRenderedFeatures({layers: ['buildings']})"
        assert (
            page.evaluate(
                f"new Set({features_js}.map(f => `${{f.layer.paint['fill-color']}}`)).size"
            )
            == 1
        )

        page.keyboard.press("y")
        wait_for_question(page, previous_item=first_item)
        page.keyboard.press("z")
        expect(page.locator("#question-panel")).to_have_attribute("data-item", first_item)
        item = ""
        for keys in ("u", "w", "x", "nzy", "no", "y"):
            item = wait_for_question(page, previous_item=item)
            page.keyboard.type(keys)
        expect(page.locator("#finished")).to_contain_text("Every item is closed")
        page.close()
    answers = [vote.answer for item in read_all_items(workspace) for vote in item.votes]
    assert answers == ["unsure", "wrong_building", "no_building", "yes", "no", "yes"]
    assert len(set(crop_urls)) == len(crop_urls) == STREET_OBJECTS["use"].count()


def test_shared_review_works_on_a_phone_and_repeats_an_unsent_vote(visit, workspace):
    with start_review_server(workspace, "--share", "--host", "127.0.0.1") as (process, url):
        unauthorized_tab = visit(url.split("#")[0], ready=False)
        expect(unauthorized_tab.page.locator("#toast")).to_contain_text("token")
        unauthorized_tab.errors.clear()

        tab = visit(url, screen=PHONE_SCREEN)
        page = tab.page
        assert "token" not in page.url
        sign_in(page, "Ada")
        first_item = wait_for_question(page)
        assert tab.is_within_viewport("#answers button, #picture, #undo")
        page.get_by_role("button", name="No", exact=True).tap()
        assert tab.is_within_viewport("#answers button, #picture, #undo")
        tab.wait_until_idle()
        assert tab.errors == []

        process.kill()
        process.wait()
        with page.expect_event("requestfailed", lambda request: request.url.endswith("/vote")):
            page.get_by_role("button", name="Office", exact=True).tap()
        expect(page.locator("#toast")).to_be_visible()
        expect(page.locator("#question-panel")).to_have_attribute("data-item", first_item)
        page.close()
        tab.errors.clear()


def test_cross_origin_page_cannot_read_or_vote(visit, workspace, tmp_path):
    other_server = HTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)
    )
    threading.Thread(target=other_server.serve_forever, daemon=True).start()
    with other_server, start_review_server(workspace, "--votes", 1) as (_, url):
        question = httpx2.post(url + "api/next", json={"voter": "a"}).json()["questions"][0]
        tab = visit(f"http://127.0.0.1:{other_server.server_port}/", ready=False)
        outcomes = tab.page.evaluate(
            """async ([url, {item, view}]) => {
                const body = JSON.stringify({voter: "a", item, answer: "yes"});
                const json = {"Content-Type": "application/json"};
                const results = await Promise.allSettled([
                    fetch(url + "api/map"),
                    fetch(url + "api/vote", {method: "POST", body, headers: json}),
                    fetch(url + "api/vote", {method: "POST", body, mode: "no-cors"}),
                    Object.assign(new Image(), {src: url + "api/crops/" + view.key}).decode(),
                ]);
                return results.map(result => result.status);
            }""",
            [url, question],
        )
        tab.page.close()
        tab.errors.clear()
        other_server.shutdown()
    assert outcomes == ["rejected"] * 4
    assert read_all_items(workspace) == []
