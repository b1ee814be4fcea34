"""Lets through only requests from this computer's own programs and pages, and only small ones."""

from dataclasses import dataclass

from fastapi import HTTPException
from fastapi.responses import JSONResponse
from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

LOOPBACK = "127.0.0.1"
MOST_UPLOAD_MEGABYTES = 32
MOST_UPLOAD_BYTES = MOST_UPLOAD_MEGABYTES << 20
TOO_LARGE = f"The upload is over the limit of {MOST_UPLOAD_MEGABYTES} MB."
_MOST_BODY_BYTES = MOST_UPLOAD_BYTES + (1 << 20)  # with room for the questions
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; connect-src 'self'; "
    "style-src 'unsafe-inline'; img-src data:; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


@dataclass(frozen=True)
class Guard:
    app: ASGIApp

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        received = 0

        async def counted() -> Message:
            """A chunked body does not state its length."""
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > _MOST_BODY_BYTES:
                raise HTTPException(413, TOO_LARGE)
            return message

        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        refusal = _refusal(Headers(scope=scope)) if scope["type"] == "http" else None
        await (refusal or self.app)(scope, counted, with_headers)


def _refusal(headers: Headers) -> JSONResponse | None:
    # Another site can give its own name to this address, or make a browser post to it.
    host = headers.get("host", "")
    if host.partition(":")[0] not in (LOOPBACK, "localhost"):
        return JSONResponse({"detail": f"Call this server {LOOPBACK} or localhost."}, 403)
    if headers.get("origin", f"http://{host}") != f"http://{host}":
        return JSONResponse({"detail": "This server takes no requests from other sites."}, 403)
    if int(headers.get("content-length", 0)) > _MOST_BODY_BYTES:
        return JSONResponse({"detail": TOO_LARGE}, 413)
    return None
