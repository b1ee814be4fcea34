"""Finds spaCy's English model, and fetches it if need be. Nothing here imports spaCy."""

import asyncio
import importlib.util
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from smtvqa.errors import InputError
from smtvqa.files import cache_entry, cache_folder, read_json
from smtvqa.progress import say

NAME, VERSION = "en_core_web_sm", "3.8.0"
_CONDA_SPEC = f"spacy-model-{NAME} =={VERSION}"  # the model is not on PyPI
_CONDA_SHA256 = bytes.fromhex("27649bd0e680285e186c71d8e3e7ac393a6ead2b857b5fb45e391579280e4121")


def parser_identity() -> str:
    """The name and version of the model that would parse here."""
    folder = _chosen_or_installed()
    if folder is None:
        return f"{NAME}-{VERSION}"
    meta = read_json(folder / "meta.json")
    try:
        return f"{meta['lang']}_{meta['name']}-{meta['version']}"
    except (KeyError, TypeError) as error:
        raise InputError(f"{folder / 'meta.json'} lacks a lang, a name or a version") from error


def locate_parser() -> Path:
    if folder := _chosen_or_installed():
        return folder
    package = cache_folder() / "parser" / f"{NAME}-{VERSION}"
    if not package.is_dir():
        say(f"fetching spaCy's {NAME} {VERSION} from conda-forge")
        with cache_entry(package) as scratch:
            try:
                # A thread of its own, because a notebook's thread already runs an event loop.
                with ThreadPoolExecutor(1) as thread:
                    thread.submit(asyncio.run, _download(scratch)).result()
            except Exception as error:  # rattler's errors share no other base
                raise InputError(
                    f"could not fetch the parser model ({error}). Install it with "
                    f"`python -m spacy download {NAME}`, or set SMTVQA_PARSER to its folder."
                ) from error
    return package / "site-packages" / NAME / f"{NAME}-{VERSION}"


def _chosen_or_installed() -> Path | None:
    if chosen := os.environ.get("SMTVQA_PARSER"):
        if not (Path(chosen) / "config.cfg").is_file():
            raise InputError(f"SMTVQA_PARSER={chosen} is no spaCy pipeline: it has no config.cfg")
        return Path(chosen)
    spec = importlib.util.find_spec(NAME)
    if spec is None or spec.origin is None:
        return None
    return next(Path(spec.origin).parent.glob(f"{NAME}-{VERSION}"), None)


async def _download(folder: Path) -> None:
    from rattler import Client, Gateway
    from rattler.package_streaming import download_and_extract

    found = await Gateway().query(["conda-forge"], ["noarch"], [_CONDA_SPEC], recursive=False)
    records = [record for channel in found for record in channel if record.sha256 == _CONDA_SHA256]
    if not records:
        raise LookupError("conda-forge lists no build with the expected checksum")
    await download_and_extract(Client(), records[0].url, folder, _CONDA_SHA256)
