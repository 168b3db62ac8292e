"""Every request gets a result or a one-line client error."""

import json
from urllib.parse import quote

from hypothesis import example, given, settings
from hypothesis import strategies as st

from groundsight.workspace.votes import Answer, read_all_items

JSON_HEADERS = {"Content-Type": "application/json"}
texts = st.text(st.characters(exclude_categories=()), max_size=70)  # with lone surrogates
json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=4,
)


def assert_no_server_error(response):
    assert response.status_code < 500
    if response.status_code != 200:
        assert len(response.json()["detail"].splitlines()) == 1


def test_post_routes_handle_any_body_and_store_only_valid_votes(workspace, open_review_client):
    with open_review_client(workspace) as client:
        valid_fields = {
            "voter": st.sampled_from(["Ada", "Bo"]),
            "item": st.just(client.post_as_voter("next", "Ada")["questions"][0]["item"]),
            "object_id": st.just("way/1"),
            "answer": st.sampled_from(Answer),
            "use": st.just("office"),
        }
        vote_bodies = st.builds(
            lambda body, changes: body | changes,
            st.fixed_dictionaries(valid_fields),
            st.dictionaries(st.sampled_from(list(valid_fields)), json_values, max_size=2),
        )

        @given(st.binary(max_size=50) | (vote_bodies | json_values).map(json.dumps))
        @example("[" * 4000)
        @example('{"voter": NaN}')
        @example(r'{"voter": "\ud800", "item": "\ud800", "object_id": "\ud800"}')
        @example(r'{"voter": "a", "item": "\ud800", "object_id": "\ud800", "answer": "yes"}')
        def post_body(body):
            for path in ("next", "choose", "undo", "vote"):
                assert_no_server_error(
                    client.post(f"/api/{path}", content=body, headers=JSON_HEADERS)
                )

        post_body()
    votes = [vote for item in read_all_items(workspace) for vote in item.votes]
    assert votes
    assert all(vote.voter.isprintable() and vote.answer in list(Answer) for vote in votes)


def test_get_routes_handle_any_parameter(workspace, open_review_client):
    with open_review_client(workspace) as client:

        @settings(max_examples=20)
        @given(st.text(max_size=210) | st.integers().map(str))
        @example("9" * 5000)
        def get_with_parameter(text):
            for path in ("search?text=", "crops/x", "objects/0", "tiles/3/1/0"):
                assert_no_server_error(client.get(f"/api/{path}{quote(text, safe='')}"))

        get_with_parameter()
