"""The `review` command. It does not hold the workspace's lock, so stages can run beside it."""

import secrets
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial

from groundsight._typing import AnyPath
from groundsight.io.atomic_write import acquire_file_lock
from groundsight.io.integrity import translate_corruption_errors
from groundsight.outputs.geopackage import read_geopackage
from groundsight.pipeline.finished_map import read_finished_map_data, require_finished_map
from groundsight.review.options import ReviewOptions, ServerOptions
from groundsight.review.results import summarize_votes
from groundsight.review.session import ReviewSession
from groundsight.summaries import ReviewSummary
from groundsight.workspace import recover_workspace
from groundsight.workspace.directory import MAP_STAGE
from groundsight.workspace.votes import VoteStore, read_current_items

_LOCK_FILE = ".review.lock"


def run_review(
    workspace: AnyPath,
    options: ReviewOptions | None = None,
    serving: ServerOptions | None = None,
    on_ready: Callable[[str], object] | None = None,
) -> ReviewSummary:
    """Serve the review app until the process is interrupted.

    Args:
        workspace: A workspace with a finished map.
        options: The sample, and the number of votes that close an item.
        serving: The port, and whether other machines may connect.
        on_ready: Called with the app's URL once it accepts connections.

    Returns:
        The results of all votes so far.

    Raises:
        InputError: The port is in use, or the map is out of date.
        WorkspaceError: `workspace` has no map, or is already being reviewed.
    """
    from groundsight.review.server import build_review_url, open_listening_socket, serve_review_app

    serving = serving or ServerOptions()
    token = (serving.token or secrets.token_urlsafe(24)) if serving.share else None
    with (
        open_listening_socket(serving) as listener,
        open_review_session(workspace, options) as session,
    ):
        if on_ready:
            on_ready(build_review_url(listener, token))
        serve_review_app(session, listener, token)
        return session.summarize_results()


@contextmanager
def open_review_session(
    workspace: AnyPath, options: ReviewOptions | None = None
) -> Iterator[ReviewSession]:
    """Open the votes and the map of `workspace` for one review at a time, without a server."""
    opened = recover_workspace(workspace)
    opened.require_stage(MAP_STAGE, "classify")
    root = opened.root
    message = f"A review of {root} is running: use it, or stop it first."
    with acquire_file_lock(root / _LOCK_FILE, message), closing(VoteStore(root)) as store:
        load_map = partial(read_finished_map_data, root)
        yield ReviewSession(root, load_map, store, options or ReviewOptions())


def review_results(workspace: AnyPath) -> ReviewSummary:
    """Summarize the votes so far.

    Args:
        workspace: A workspace with a finished map. A review may be running on it.

    Returns:
        The counts of votes and items, and the agreement of the model and of OSM with the votes.

    Raises:
        InputError: The map is out of date.
        WorkspaceError: `workspace` has no map.
    """
    opened = recover_workspace(workspace)
    with translate_corruption_errors(opened.root):
        uses = read_geopackage(require_finished_map(opened))
        return summarize_votes(read_current_items(opened.root), uses)
