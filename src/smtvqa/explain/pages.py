"""HTML from templates, which escape all text. A saved page runs no script and fetches nothing."""

from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from markupsafe import Markup

from smtvqa.core.errors import InputError
from smtvqa.core.files import first_bytes, write_file
from smtvqa.explain import drawing, wording

if TYPE_CHECKING:
    import jinja2

_MARK = b'<meta name="generator" content="smtvqa">'


@cache
def _templates() -> "jinja2.Environment":
    import jinja2  # slow to import, and most answers are never drawn

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("smtvqa", "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals |= {"drawing": drawing, "wording": wording}
    templates.filters |= {"percent": "{:.0%}".format, "grouped": "{:,}".format}
    return templates


def render(template: str, **values: Any) -> Markup:
    return Markup(_templates().get_template(f"{template}.html").render(values))


def styled(body: Markup) -> str:
    return str(render("styled", body=body))


def require_replaceable(path: Path) -> None:
    if path.exists() and (not path.is_file() or _MARK not in first_bytes(path, 200)):
        raise InputError(f"{path} exists, and is no page that smtvqa wrote. Choose another name.")


def save(path: Path, title: str, body: Markup) -> None:
    require_replaceable(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    # A file's name may be in another encoding.
    write_file(path, render("page", title=title, body=body).encode(errors="replace"))
