"""Serves the page on loopback, from a folder of its own that goes when it stops."""

import os
import signal
import socket
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import fastapi
import gradio as gr
import uvicorn

from smtvqa.errors import InputError
from smtvqa.predictor import Predictor
from smtvqa.web.guard import LOOPBACK, guard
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
