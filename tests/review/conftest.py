from contextlib import contextmanager

import pytest
from fastapi.testclient import TestClient
from support.synthetic_workspace import build_finished_workspace

from groundsight.commands.review import open_review_session
from groundsight.review.app import create_app
from groundsight.review.options import ReviewOptions


@pytest.fixture
def workspace(tmp_path):
    return build_finished_workspace(tmp_path / "street")


class ReviewClient(TestClient):
    def post_as_voter(self, path, voter, expected_status=200, **body):
        response = self.post(f"/api/{path}", json={"voter": voter, **body})
        assert response.status_code == expected_status, response.text
        return response.json()

    def cast_vote(self, voter, object_id, answer, use=None):
        """Vote on an object, and return its item id."""
        item = self.post_as_voter("choose", voter, object_id=object_id)["item"]
        self.post_as_voter("vote", voter, item=item, answer=answer, use=use)
        return item


@pytest.fixture
def open_review_client():
    """Return a context manager that yields an in-process client of a workspace's review app."""

    @contextmanager
    def open_client(workspace, token=None, **options):
        with (
            open_review_session(workspace, ReviewOptions(**options)) as session,
            ReviewClient(create_app(session, token), base_url="http://127.0.0.1:8765") as client,
        ):
            yield client

    return open_client
