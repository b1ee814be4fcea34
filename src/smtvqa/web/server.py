"""Serves the page on loopback, from a folder of its own that goes when it stops."""

import json
import os
import re
import signal
import socket
import tempfile
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import fastapi
import gradio as gr
import uvicorn
from fastapi import Request, Response
from fastapi.responses import PlainTextResponse

from smtvqa.core.errors import InputError
from smtvqa.inference.predictor import Predictor
from smtvqa.web.page import MOST_UPLOAD_MEGABYTES, Page

_CSS = """
#suggestions .wrap { flex-direction: column }
#notice p { background: #fff4d6; color: #1c2330; border-radius: 6px; padding: .5rem .75rem }
#upload .wrap { min-height: 0; flex-direction: row; gap: .5rem; padding: 2rem .5rem .75rem }
#upload .icon-wrap { display: none }
#picture img { width: 100%; max-height: 20rem; object-fit: contain; margin: 0 }
.result .smtvqa { border: 1px solid #d5dae3 }
"""


def run_server(predictors: Mapping[str, Predictor], port: int) -> None:
    try:
        listener = socket.create_server((LOOPBACK, port))
    except OSError as error:
        raise InputError(
            f"cannot use port {port}: {os.strerror(error.errno or 0)}. Choose another with --port."
        ) from error
    with (
        listener,
        tempfile.TemporaryDirectory(prefix="smtvqa-") as uploads,
        suppress(KeyboardInterrupt),
    ):
        app = _app(predictors, Path(uploads).resolve())
        print(
            f"Open http://{LOOPBACK}:{listener.getsockname()[1]} in a browser. Ctrl-C stops it.",
            flush=True,
        )
        # An open page holds a connection for good, so shutting down does not wait for it.
        config = uvicorn.Config(app, log_level="critical", timeout_graceful_shutdown=1)
        before = signal.signal(signal.SIGTERM, signal.default_int_handler)  # so the uploads go
        try:
            uvicorn.Server(config).run([listener])
        finally:
            signal.signal(signal.SIGTERM, before)


def _app(predictors: Mapping[str, Predictor], uploads: Path) -> fastapi.FastAPI:
    # Settings meant for the user's other Gradio apps must not open this one up.
    for name in [it for it in os.environ if it.startswith("GRADIO_")]:
        del os.environ[name]
    os.environ.update(GRADIO_TEMP_DIR=str(uploads), GRADIO_ANALYTICS_ENABLED="False")
    app = fastapi.FastAPI(openapi_url=None)
    app.middleware("http")(guard(uploads))
    return gr.mount_gradio_app(
        app,
        Page(predictors).blocks,
        path="",
        server_name=LOOPBACK,
        max_file_size=f"{MOST_UPLOAD_MEGABYTES}mb",
        theme=gr.themes.Base(font=["system-ui", "sans-serif"], font_mono=["monospace"]),
        css=_CSS,
        footer_links=[],
        run_history=False,
        ssr_mode=False,
        show_error=False,
    )


# Lets through only the requests that the page itself makes.
# Gradio has many more routes, some of which redirect to, or download from, an address in a request.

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
