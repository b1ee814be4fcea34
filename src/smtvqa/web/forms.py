"""A request's multipart form, read strictly: to pass over a field could change an answer."""

from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from dataclasses import dataclass

from fastapi import HTTPException, Request
from PIL import Image
from starlette.datastructures import FormData, UploadFile

from smtvqa.core.errors import InputError, unknown_name
from smtvqa.vision.images import load_image
from smtvqa.web.guard import MOST_UPLOAD_BYTES, TOO_LARGE


@dataclass(frozen=True)
class Form:
    _parts: FormData

    def texts(self, name: str) -> list[str]:
        parts = self._parts.getlist(name)
        if any(isinstance(it, UploadFile) for it in parts):
            raise InputError(f"{name!r} must be text, not a file")
        return list(map(str, parts))

    def text(self, name: str) -> str | None:
        if len(texts := self.texts(name)) > 1:
            raise InputError(f"{name!r} is given {len(texts)} times. Give it once.")
        return texts[0] if texts else None

    def picture(self) -> Image.Image:
        """Decoding is slow, so this is for the worker."""
        match self._parts.getlist("image"):
            case []:
                raise InputError("'image' is missing. Send a picture's file in that field.")
            case [UploadFile() as upload]:
                if (upload.size or 0) > MOST_UPLOAD_BYTES:
                    raise HTTPException(413, TOO_LARGE)
                try:
                    return load_image(upload.file)
                except InputError as error:
                    cause = str(error).partition(": ")[2]
                    raise InputError(f"{upload.filename or 'image'}: {cause}") from error
            case [_]:
                raise InputError(
                    "'image' must be a file's content, not a path or other text. "
                    "With curl, write -F image=@picture.png"
                )
        raise InputError("'image' is given more than once. Send a request for each picture.")


@asynccontextmanager
async def form_of(request: Request, fields: Collection[str]) -> AsyncIterator[Form]:
    """A large upload waits in a temporary file without a name, which goes with the request."""
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        raise HTTPException(415, "Send multipart/form-data, with the picture as a file in 'image'.")
    try:
        parts = await request.form()
    except ValueError as error:
        raise InputError(f"the body is not valid multipart/form-data ({error})") from error
    try:
        if unknown := [it for it in parts if it not in fields]:
            raise InputError(unknown_name("field", unknown[0], fields))
        yield Form(parts)
    finally:
        await parts.close()
