"""HTTP routes of the review app.

The voting routes are coroutines, so they run one at a time on the event loop and need no lock. The
map routes are synchronous functions, which FastAPI runs in a thread pool.
"""

import unicodedata
from pathlib import Path
from typing import Annotated

from fastapi import FastAPI, HTTPException, Query, Request, Response
from fastapi import Path as PathParameter
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse
from pydantic import AfterValidator, BaseModel, Field

from groundsight.errors import GroundsightError, WorkspaceError
from groundsight.outputs.web.html_bundle import render_html_bundle
from groundsight.outputs.web.payload import JsonObject
from groundsight.review.auth import AccessControlMiddleware
from groundsight.review.session import ReviewSession
from groundsight.review.vector_tiles import MAX_ZOOM
from groundsight.workspace.votes import Answer

_ASSET_DIRECTORY = Path(__file__).parent / "assets"
# With any constraint, pydantic also rejects invalid Unicode such as lone surrogates.
_NonEmptyText = Annotated[str, Field(min_length=1)]


def _normalize_voter_name(name: str) -> str:
    """Normalize case and whitespace, so that variants of a name identify the same voter."""
    normalized = " ".join(unicodedata.normalize("NFKC", name).casefold().split())
    if not normalized or not normalized.isprintable():
        raise ValueError("expected a name of printable characters")
    return normalized


class VoterRequest(BaseModel):
    """A request body that identifies the voter."""

    voter: Annotated[str, Field(max_length=60), AfterValidator(_normalize_voter_name)]


class ObjectRequest(VoterRequest):
    """A request body that selects a map object."""

    object_id: _NonEmptyText


class ItemRequest(VoterRequest):
    """A request body that selects a review item by its id."""

    item: _NonEmptyText


class VoteRequest(ItemRequest):
    """A vote. `use` is the corrected class, and is required if `answer` is "no"."""

    answer: Answer
    use: _NonEmptyText | None = None


def create_app(session: ReviewSession, token: str | None) -> FastAPI:
    """Create the ASGI app for `session`. If `token` is set, every API request must carry it."""
    app = FastAPI(openapi_url=None)
    app.add_middleware(AccessControlMiddleware, token=token)
    scripts = [
        _ASSET_DIRECTORY / name for name in ("api.js", "voting.js", "results.js", "review.js")
    ]
    page = render_html_bundle(
        _ASSET_DIRECTORY / "review.html", scripts, [_ASSET_DIRECTORY / "review.css"], title="Review"
    )

    @app.exception_handler(GroundsightError)
    async def handle_groundsight_error(_: Request, error: GroundsightError) -> Response:
        # The page discards a rejected vote (409), and repeats the question after a 507.
        status = 507 if isinstance(error, WorkspaceError) else 409
        return JSONResponse({"detail": str(error)}, status)

    @app.exception_handler(RequestValidationError)
    async def handle_validation_error(_: Request, error: RequestValidationError) -> Response:
        # FastAPI's default response echoes the input, and fails if that is not valid JSON.
        first_error = error.errors()[0]
        return JSONResponse({"detail": f"{first_error['loc'][-1]}: {first_error['msg']}."}, 422)

    @app.get("/")
    async def get_page() -> Response:
        return HTMLResponse(page)

    _add_voting_routes(app, session)
    _add_map_routes(app, session)
    return app


def _add_voting_routes(app: FastAPI, session: ReviewSession) -> None:
    @app.post("/api/next")
    async def reserve_next_questions(body: VoterRequest) -> JsonObject:
        return session.queue.reserve_next_questions(body.voter)

    @app.post("/api/choose")
    async def reserve_object_question(body: ObjectRequest) -> JsonObject:
        return session.queue.reserve_object_question(body.voter, body.object_id)

    @app.post("/api/vote")
    async def record_vote(body: VoteRequest) -> JsonObject:
        session.update_confirmed_use(
            session.queue.record_vote(body.voter, body.item, body.answer, body.use)
        )
        return session.queue.reserve_next_questions(body.voter)

    @app.post("/api/undo")
    async def undo_vote(body: ItemRequest) -> JsonObject:
        item, question = session.queue.undo_vote(body.voter, body.item)
        session.update_confirmed_use(item)
        return question

    @app.get("/api/results")
    async def get_results() -> JsonObject:
        return dict(session.summarize_results())

    @app.get("/api/version")
    async def get_version() -> JsonObject:
        return {"instanceId": session.map_state.instance_id, "version": session.map_state.version}


def _add_map_routes(app: FastAPI, session: ReviewSession) -> None:
    @app.get("/api/map")
    def get_map_metadata() -> JsonObject:
        return session.map_state.get_metadata()

    @app.get("/api/objects/{row}")
    def get_object_card(row: int) -> JsonObject:
        if not 0 <= row < len(session.map_state.map_data.uses):
            raise HTTPException(404, f"The map has no object at row {row}.")
        return session.map_state.build_object_card(row)

    @app.get("/api/search")
    def search_objects(text: Annotated[str, Query(max_length=200)]) -> list[JsonObject]:
        return session.map_state.search_objects(text)

    @app.get("/api/crops/{key}")
    def get_crop(key: str, large: bool = False) -> Response:
        if (webp := session.map_state.load_crop(key, large=large)) is None:
            raise HTTPException(404, "The picture cannot be read.")
        return Response(webp, media_type="image/webp")

    @app.get("/api/tiles/{zoom}/{x}/{y}")
    def get_tile(
        zoom: Annotated[int, PathParameter(ge=0, le=MAX_ZOOM)], x: int, y: int
    ) -> Response:
        if not (0 <= x < 2**zoom and 0 <= y < 2**zoom):
            raise HTTPException(404, f"Tile x={x}, y={y} is out of range at zoom {zoom}.")
        media_type = "application/vnd.mapbox-vector-tile"
        return Response(session.map_state.render_tile(zoom, x, y), media_type=media_type)
