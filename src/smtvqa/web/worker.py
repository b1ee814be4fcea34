"""The one thread on which pictures are decoded and models run."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from fastapi import Request
from starlette.requests import ClientDisconnect

T = TypeVar("T")


class Worker:
    """Predictors are not made for threads. And one decoded picture at a time keeps memory level."""

    def __init__(self) -> None:
        self._thread, self._turn = ThreadPoolExecutor(1, "smtvqa"), asyncio.Lock()

    async def run(self, request: Request, work: Callable[[], T]) -> T:
        """In the order of arrival, and not for a client that has stopped waiting."""
        async with self._turn:
            if await request.is_disconnected():
                raise ClientDisconnect
            return await asyncio.wrap_future(self._thread.submit(work))

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)
