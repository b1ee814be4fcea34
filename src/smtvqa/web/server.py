"""Serves the page and the endpoint on loopback."""

import os
import signal
import socket
from collections.abc import Mapping
from contextlib import closing, suppress

import python_multipart  # noqa: F401  # or its absence would show only at the first question
import uvicorn
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse
from starlette.requests import ClientDisconnect

from smtvqa.core.errors import InputError
from smtvqa.inference.predictor import Predictor
from smtvqa.web.api import api_routes
from smtvqa.web.guard import LOOPBACK, Guard
from smtvqa.web.page import page_routes
from smtvqa.web.worker import Worker


def run_server(predictors: Mapping[str, Predictor], port: int) -> None:
    try:
        listener = socket.create_server((LOOPBACK, port))
    except OSError as error:
        raise InputError(
            f"cannot use port {port}: {os.strerror(error.errno or 0)}. Choose another with --port."
        ) from error
    with listener, closing(Worker()) as worker, suppress(KeyboardInterrupt):
        # A browser holds its connections open, so shutting down does not wait for them.
        config = uvicorn.Config(
            _app(predictors, worker), log_level="error", ws="none", timeout_graceful_shutdown=1
        )
        address = f"http://{LOOPBACK}:{listener.getsockname()[1]}"
        before = signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            print(f"Open {address} in a browser, or post to its /api/ask.", end=" ")
            print("Ctrl-C stops it.", flush=True)
            uvicorn.Server(config).run([listener])
        finally:
            signal.signal(signal.SIGTERM, before)


def _app(predictors: Mapping[str, Predictor], worker: Worker) -> FastAPI:
    # FastAPI's pages for the description load their scripts from another host.
    app = FastAPI(title="smtvqa", version="1", docs_url=None, redoc_url=None)
    app.add_middleware(Guard)
    app.add_exception_handler(InputError, _bad_input)
    app.add_exception_handler(ClientDisconnect, _bad_input)  # no fault of ours, so no traceback
    app.include_router(api_routes(predictors, worker))
    app.include_router(page_routes(predictors, worker), include_in_schema=False)
    return app


async def _bad_input(_: Request, error: Exception) -> JSONResponse:
    return JSONResponse({"detail": str(error)}, 400)
