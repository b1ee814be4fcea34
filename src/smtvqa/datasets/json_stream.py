"""Walks the outer levels of a JSON file, so that only one record is in memory at a time.

Records are decoded by the standard library. ijson names no line, and deep nesting exhausts it.
"""

import itertools
import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from smtvqa.core.errors import InputError
from smtvqa.core.files import open_text

LONGEST_RECORD = 64 << 20  # characters
_CHUNK = 1 << 20
_OPEN_TEXT = re.compile(r'"(?:[^"\\]++|\\.)*+\\?\Z', re.DOTALL)
_MEMBERS_IN_HEAD = 20
_SPACE = re.compile(r"[ \t\r\n]*")


class JsonStream:
    def __init__(self, file: TextIO, path: Path, decoder: json.JSONDecoder) -> None:
        self._file, self.path, self._decode = file, path, decoder.raw_decode
        self._text, self._at, self._is_all_read = "", 0, False
        self._line, self._line_start, self._counted = 1, 0, 0  # as of `_counted` in `_text`

    def peek(self) -> str:
        """The next character that is not white space. Empty at the end."""
        while True:
            self._at = _SPACE.match(self._text, self._at).end()  # type: ignore[union-attr]
            # With this much ahead, no number is cut in two.
            if self._is_all_read or len(self._text) - self._at > _CHUNK // 16:
                return self._text[self._at : self._at + 1]
            self._read(_CHUNK)

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                value, self._at = self._decode(self._text, self._at)
                return value
            except json.JSONDecodeError as error:
                # For a text without an end, the error's place is that of its opening quote.
                is_cut = error.pos > len(self._text) - 16 or _OPEN_TEXT.match(self._text, error.pos)
                if self._is_all_read or not is_cut:
                    self._at = error.pos
                    raise self._error(f"not valid JSON ({error.msg})") from error
                if len(self._text) - self._at > LONGEST_RECORD:
                    raise self._error(f"a record is over {LONGEST_RECORD >> 20} MB") from error
                self._read(len(self._text))
            except (RecursionError, ValueError) as error:
                raise self._error("nested too deeply, or has too long a number") from error

    def items(self) -> Iterator[Any]:
        """The values of the list that comes next."""
        return (self.value() for _ in self._entries("[", "]"))

    def names(self) -> Iterator[str]:
        """The names in the object that comes next. After each, the caller reads its value."""
        for _ in self._entries("{", "}"):
            if self.peek() != '"':
                raise self._error("not valid JSON (Expecting a name in double quotes)")
            key = self.value()
            self._take(":")
            yield key

    def require_end(self) -> None:
        if self.peek():
            raise self._error("not valid JSON (Extra data)")

    @property
    def line(self) -> int:
        if breaks := self._text.count("\n", self._counted, self._at):
            self._line += breaks
            self._line_start = self._text.rindex("\n", self._counted, self._at) + 1
        self._counted = self._at
        return self._line

    def _entries(self, opening: str, closing: str) -> Iterator[None]:
        self._take(opening)
        if self.peek() == closing:
            self._take(closing)
            return
        yield
        while self._take("," + closing) == ",":
            yield

    def _take(self, allowed: str) -> str:
        if not (found := self.peek()) or found not in allowed:
            raise self._error(f"not valid JSON (Expecting {' or '.join(map(repr, allowed))})")
        self._at += 1
        return found

    def _read(self, size: int) -> None:
        _ = self.line
        more = self._file.read(size)
        self._text, self._is_all_read = self._text[self._at :] + more, not more
        self._line_start -= self._at
        self._at = self._counted = 0

    def _error(self, cause: str) -> InputError:
        place = f"line {self.line}, column {self._at - self._line_start + 1}"
        return InputError(f"{self.path}, {place}: {cause}")


@contextmanager
def json_stream(
    path: Path, object_hook: Callable[[dict[str, Any]], Any] | None = None
) -> Iterator[JsonStream]:
    with open_text(path) as file:
        yield JsonStream(file, path, json.JSONDecoder(object_hook=object_hook))


def listed_records(
    path: Path,
    key: str,
    header: dict[str, Any],
    object_hook: Callable[[dict[str, Any]], Any] | None = None,
) -> Iterator[Any]:
    """The list under `key`. By its end, `header` has the file's other members."""
    count = None
    with json_stream(path, object_hook) as stream:
        if stream.peek() == "{":
            for name in stream.names():
                if name == key and stream.peek() == "[":
                    count = 0
                    for record in stream.items():
                        count += 1
                        yield record
                else:
                    header[name] = stream.value()
            stream.require_end()
    if count is None:
        raise InputError(f"{path}: expected a JSON object with a {key!r} list")
    if not count:
        raise InputError(f"{path}: the {key!r} list is empty")


def keyed_records(path: Path) -> Iterator[tuple[str, Any]]:
    """The members of a file that is one object."""
    with json_stream(path) as stream:
        for key in stream.names():
            yield key, stream.value()
        stream.require_end()


def head_of(path: Path) -> dict[str, Any]:
    """The first members of a file's first object, by which the file is recognised.

    A list of records may be most of the file, so it is cut to its first, and ends the head.
    """
    head: dict[str, Any] = {}
    with json_stream(path) as stream:
        names = stream.names() if stream.peek() == "{" else iter(())
        for name in itertools.islice(names, _MEMBERS_IN_HEAD):
            if stream.peek() != "[":
                head[name] = stream.value()
                continue
            head[name] = []
            for item in stream.items():
                head[name] = head[name] or [item]
                if isinstance(item, dict):
                    return head
    return head
