"""Finds spaCy's English model, and fetches it if need be. Nothing here imports spaCy."""

import asyncio
import errno
import importlib.util
import os
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

from smtvqa.errors import InputError
from smtvqa.files import cache_entry, cache_folder, file_digest, file_digests, read_json, short_hash
from smtvqa.progress import say

NAME, VERSION = "en_core_web_sm", "3.8.0"
_CHANNEL = "conda-forge"
_CONDA_SPEC = f"spacy-model-{NAME} =={VERSION}"  # the model is not on PyPI
_CONDA_SHA256 = bytes.fromhex("27649bd0e680285e186c71d8e3e7ac393a6ead2b857b5fb45e391579280e4121")
_FILES_DIGEST = "4f4616d60deb0aab1e30f9ca"  # of the model in that archive, by `_digest_of`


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
    return _chosen_or_installed() or _checked(cache_folder() / "parser" / f"{NAME}-{VERSION}")


@cache  # once a process, for it takes half as long as an answer
def _checked(package: Path) -> Path:
    model = package / "site-packages" / NAME / f"{NAME}-{VERSION}"
    if os.path.lexists(package) and _digest_of(model) != _FILES_DIGEST:
        say(f"the parser in {package} is not the published one")
        shutil.rmtree(package, ignore_errors=True)
        if os.path.lexists(package):
            raise PermissionError(errno.EACCES, "its parser cannot be removed", package)
    if not os.path.lexists(package):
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
    return model


def _chosen_or_installed() -> Path | None:
    if chosen := os.environ.get("SMTVQA_PARSER"):
        if not (Path(chosen) / "config.cfg").is_file():
            raise InputError(f"SMTVQA_PARSER={chosen} is no spaCy pipeline: it has no config.cfg")
        return Path(chosen)
    spec = importlib.util.find_spec(NAME)
    if spec is None or spec.origin is None:
        return None
    return next(Path(spec.origin).parent.glob(f"{NAME}-{VERSION}"), None)


def _digest_of(model: Path) -> str:
    names = sorted(it.relative_to(model).as_posix() for it in model.rglob("*") if it.is_file())
    return short_hash(names, file_digests(model / name for name in names))


async def _download(folder: Path) -> None:
    from rattler import Client, Gateway
    from rattler.package_streaming import download_to_path, extract

    with tempfile.TemporaryDirectory(dir=folder) as work:
        gateway = Gateway(cache_dir=Path(work))
        found = await gateway.query([_CHANNEL], ["noarch"], [_CONDA_SPEC], recursive=False)
        listed = [it for channel in found for it in channel if it.sha256 == _CONDA_SHA256]
        if not listed:
            raise LookupError("conda-forge lists no build with the expected checksum")
        # rattler takes a checksum, but does not enforce it.
        await download_to_path(Client(), listed[0].url, archive := Path(work, "model.conda"))
        if file_digest(archive) != _CONDA_SHA256.hex():
            raise ValueError(f"{listed[0].url} does not have the expected checksum")
        extract(archive, folder)
