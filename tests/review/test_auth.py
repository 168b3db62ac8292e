import pytest
from support.synthetic_workspace import is_crop_of_photo

from groundsight.errors import InputError, WorkspaceError
from groundsight.review.options import ServerOptions
from groundsight.workspace.votes import read_all_items

TOKEN = "a-token-of-enough-length"
GET_PATHS = ["/api/map", "/api/results", "/api/objects/0", "/api/tiles/0/0/0", "/api/search?text=a"]


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://other.example"},
        {"Origin": "http://127.0.0.1:9999"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"Host": "other.example:8765", "Origin": "http://other.example:8765"},
    ],
)
def test_cross_origin_requests_are_rejected(workspace, open_review_client, headers):
    with open_review_client(workspace) as client:
        item = client.post_as_voter("next", "Ada")["questions"][0]["item"]
        body = {"voter": "Ada", "item": item, "answer": "yes"}
        responses = [client.get(path, headers=headers) for path in GET_PATHS]
        responses.append(client.post("/api/vote", json=body, headers=headers))
    assert {response.status_code for response in responses} == {403}
    assert read_all_items(workspace) == []


def test_form_content_type_and_oversized_body_are_rejected(workspace, open_review_client):
    with open_review_client(workspace) as client:
        form_headers = {"Content-Type": "text/plain"}
        assert (
            client.post("/api/next", content='{"voter":"a"}', headers=form_headers).status_code
            == 415
        )
        assert client.post("/api/next", json={"voter": "a" * 5000}).status_code == 413


def test_shared_review_requires_token(workspace, open_review_client):
    with open_review_client(workspace, token=TOKEN) as client:
        client.headers["Host"] = "laptop.example:8765"
        page = client.get("/")
        assert page.status_code == 200
        assert TOKEN not in page.text
        for authorization, status in (("", 401), ("Bearer wrong", 401), (f"Bearer {TOKEN}", 200)):
            client.headers["Authorization"] = authorization
            assert {client.get(path).status_code for path in GET_PATHS} == {status}
            client.post_as_voter("next", "Ada", status)


def test_server_options_require_share_and_strong_token():
    assert ServerOptions().bind_address == "127.0.0.1"
    with pytest.raises(InputError, match="--share"):
        ServerOptions(host="0.0.0.0")
    with pytest.raises(InputError, match="weak"):
        ServerOptions(share=True, token="1234")
    assert TOKEN not in repr(ServerOptions(share=True, token=TOKEN))


def test_only_crops_of_workspace_views_are_served(workspace, open_review_client):
    with open_review_client(workspace) as client:
        card = client.get("/api/objects/1")
        crop_url = f"/api/crops/{card.json()['views'][0]['key']}"
        assert str(workspace) not in card.text
        assert is_crop_of_photo(client.get(crop_url + "?large=true").content, 1)
        invalid_paths = [
            "api/crops/..%2Fworkspace.json",
            "api/crops/p1.png",
            "votes.sqlite",
            "docs",
        ]
        for path in [*invalid_paths, "api/objects/-1", "api/objects/7", "api/tiles/1/2/0"]:
            assert client.get(f"/{path}").status_code == 404
        (workspace / "photos" / "p1.png").write_bytes(
            (workspace / "photos" / "p2.png").read_bytes()
        )
        assert client.get(crop_url).status_code == 404


def test_second_review_of_workspace_is_rejected(workspace, open_review_client):
    with (
        open_review_client(workspace),
        pytest.raises(WorkspaceError, match="is running"),
        open_review_client(workspace),
    ):
        pass
