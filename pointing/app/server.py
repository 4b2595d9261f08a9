"""The page's files and its API, on the loopback interface. Photos are known only by their names in the listing."""

import io
import math
import re
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse, PlainTextResponse
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel

from pointing.app.counts import PhotoCounts, View, count_photo, counts_table, points_table
from pointing.app.labels import Box, Mark
from pointing.app.project import Project
from pointing.errors import UserError
from pointing.images.files import MAX_IMAGE_BYTES, ImageFile
from pointing.text_files import file_name_as_text

_FIRST_PORT = 7860
_MAX_SHOWN_PIXELS = 64_000_000
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' blob: data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


class Action(BaseModel):
    """One step on one photo. Tabs send steps and not whole photos, so they cannot overwrite each other's points."""

    kind: Literal["show", "count", "add", "remove", "done", "reopen", "undo"]
    name: str
    view: View = View()
    points: list[Mark] = []
    """What to add or remove or, for `done`, the model's points that are on the screen."""
    region: Box | None = None


def build_app(project: Project) -> FastAPI:
    app = FastAPI(openapi_url=None)

    @app.middleware("http")
    async def guard(request: Request, handle: Callable[[Request], Awaitable[Response]]) -> Response:
        # Another site's page can reach this port directly, or through a name of its own that resolves to it.
        host = request.headers.get("host", "")
        is_local = re.fullmatch(r"(127\.0\.0\.1|localhost)(:\d+)?", host)
        if not is_local or request.headers.get("origin") not in (None, f"http://{host}"):
            return PlainTextResponse("only the app's own page may ask", 403)
        try:
            response = await handle(request)
        except (UserError, OSError) as error:
            response = PlainTextResponse(file_name_as_text(str(error)), 400)
        response.headers.update(_HEADERS)
        return response

    @app.get("/api/status")
    def status() -> dict[str, Any]:
        model = project.model
        return {
            "busy": project.is_busy,
            **project.progress,
            "revision": project.revision,
            "folder": file_name_as_text(str(project.folder)) if project.load else None,
            "can_resume": project.can_resume,
            "labels": list(dict.fromkeys(label for it in project.labels.photos.values() for label in it.counts)),
            "model": model
            and {
                "name": file_name_as_text(str(model.pointer.model)),
                "labels": list(filter(None, model.pointer.labels))[:10],
                "thresholds": model.thresholds,
                "lowest": model.lowest,
                "takes_questions": not (model.pointer.tiling and model.pointer.tiling.resolution),
            },
        }

    @app.post("/api/photos")
    def photos(view: View) -> Response:
        counts = project.counts(view)
        if project.model:
            counts.sort(key=lambda it: (it.source == "corrected", it.status == "ok", not it.review, -it.uncertainty))
        return JSONResponse(list(map(_summary, counts)))

    @app.post("/api/photo")
    def photo(action: Action) -> Response:
        name, view = action.name, action.view
        if action.kind == "count":
            project.predict(name, view)
        elif action.kind != "show":
            _edit(project, action)
        model, labels = project.model, project.labels_of(name)
        counts = count_photo(name, labels, model, view)
        replies = {it: model.predictions.get((name, it, bool(view.question))) for it in view.asked} if model else {}
        found = {text: reply for text, reply in replies.items() if reply}
        suggested = [(x, y, text) for text, points in counts.suggested.items() for x, y, _ in points.tolist()]
        details = {
            "size": (labels.width, labels.height),
            "complete": [] if view.question else labels.complete,
            "points": [] if view.question else [(it.x, it.y, it.label) for it in labels.points],
            "suggested": suggested,
            "adjustable": [
                text
                for text, it in found.items()
                if type(it.answer) is int and not view.question and any(map(math.isfinite, it.points[:, 2]))
            ],
            "uncounted": counts.source != "corrected" and (len(found) < len(replies) or counts.status == "failed"),
            "notes": list(dict.fromkeys(note for reply in found.values() for note in reply.notes)),
            "replies": [f"{text}: {reply.text}".encode(errors="replace").decode() for text, reply in found.items()],
        }
        return JSONResponse(_summary(counts) | details)

    @app.get("/api/image")
    def image(name: str) -> Response:
        path = project.path(name)
        if (pixels := math.prod(ImageFile(path, name).header().size)) <= _MAX_SHOWN_PIXELS:
            content, _ = project.reader.portable(path)
        else:
            smaller = project.reader.read(path).reduce(math.ceil(math.sqrt(pixels / _MAX_SHOWN_PIXELS)))
            smaller.save(file := io.BytesIO(), "JPEG", quality=90)
            content = file.getvalue()
        return Response(content, media_type="image/png" if content.startswith(b"\x89PNG") else "image/jpeg")

    @app.post("/api/upload")
    async def upload(name: str, request: Request) -> str:
        if int(request.headers.get("content-length", MAX_IMAGE_BYTES + 1)) > MAX_IMAGE_BYTES:
            raise UserError(f"{name} is over the limit of {MAX_IMAGE_BYTES:,} bytes for an image")
        return await run_in_threadpool(project.add_photo, name, await request.body())

    @app.post("/api/job/{kind}")
    def job(kind: Literal["train", "resume", "count", "stop"], view: View) -> None:
        if kind == "stop":
            project.stop()
        else:
            project.start(lambda: project.count_all(view) if kind == "count" else project.train(kind == "resume"))

    @app.post("/api/{table}.csv")
    def download(table: Literal["counts", "points"], view: View) -> Response:
        counts = project.counts(view)
        text = counts_table(counts, view, project.model) if table == "counts" else points_table(counts, view)
        return Response(text, media_type="text/csv")

    app.mount("/", StaticFiles(directory=Path(__file__).with_name("page"), html=True))
    return app


def _summary(photo: PhotoCounts) -> dict[str, Any]:
    is_started = bool(photo.labels and (photo.labels.points or photo.labels.complete))
    state = "done" if photo.source == "corrected" else "started" if is_started else ""
    status = "review" if photo.review and photo.status == "ok" else photo.status
    return {"name": photo.name, "state": state, "status": status, "counts": list(photo.counts.values())}


def _edit(project: Project, action: Action) -> None:
    with project.lock:
        project.labels.refresh()
        before = after = project.labels_of(action.name)
        if action.kind == "undo":
            project.labels.undo(action.name)
        elif action.kind == "done":
            after = before.marked_done(action.region, action.points)
        elif action.kind == "reopen":
            after = replace(before, complete=())
        else:
            for point in action.points:
                after = after.with_point(point) if action.kind == "add" else after.without_point(point)
        project.labels.change(before, after)
        project.revision += 1


def listen(port: int | None) -> socket.socket:
    """A socket on the loopback interface, at `port` or else at the first free one."""
    for candidate in [port] if port is not None else range(_FIRST_PORT, _FIRST_PORT + 100):
        with suppress(OSError):
            return socket.create_server(("127.0.0.1", candidate))
    raise UserError(f"port {port or _FIRST_PORT} is in use; choose another --port")


def build_server(project: Project) -> uvicorn.Server:
    return uvicorn.Server(uvicorn.Config(build_app(project), log_level="warning", timeout_graceful_shutdown=2))
