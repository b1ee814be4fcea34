"""Lets through only the requests that the page itself makes.

Gradio has many more routes, some of which redirect to, or download from, an address in a request.
"""

import json
import re
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from fastapi import Request, Response
from fastapi.responses import PlainTextResponse

LOOPBACK = "127.0.0.1"
_MOST_EVENT_BYTES = 1 << 20
_ROUTES = re.compile(
    r"/(|config|theme\.css|favicon\.ico|(assets|static)/.+"
    r"|gradio_api/(app_id|upload|upload_progress|queue/(join|data)|heartbeat/\w+))"
)
_POLICY = (
    "default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:; "
    "frame-ancestors 'none'; form-action 'none'"
)
Handler = Callable[[Request], Awaitable[Response]]


def guard(uploads: Path) -> Callable[[Request, Handler], Awaitable[Response]]:
    async def guarded(request: Request, handle: Handler) -> Response:
        if refusal := await _refusal(request, uploads):
            return PlainTextResponse(refusal, 403)
        response = await handle(request)
        response.headers["Content-Security-Policy"] = _POLICY
        return response

    return guarded


async def _refusal(request: Request, uploads: Path) -> str | None:
    # Another site can give its own name to this address, or make a browser post to it.
    host, path = request.headers.get("host", ""), request.scope["path"]
    if host.partition(":")[0] not in (LOOPBACK, "localhost"):
        return f"Open this page as {LOOPBACK} or localhost."
    if request.headers.get("origin", f"http://{host}") != f"http://{host}":
        return "This page takes no requests from other sites."
    if not _ROUTES.fullmatch(path):
        return "This page has no such part."
    if path == "/gradio_api/queue/join":
        if int(request.headers.get("content-length", _MOST_EVENT_BYTES)) >= _MOST_EVENT_BYTES:
            return "The request is too long."
        if not _names_only_uploads(await request.body(), uploads):
            return "Only uploaded files can be named."
    return None


def _names_only_uploads(body: bytes, uploads: Path) -> bool:
    objects: list[dict[str, Any]] = []
    try:
        json.loads(body, object_hook=objects.append)
        return all(
            Path(it["path"]).is_absolute() and Path(it["path"]).resolve().is_relative_to(uploads)
            for it in objects
            if "path" in it
        )
    except (RecursionError, TypeError, ValueError):
        return False
