"""Fetching the parser, from a mock of conda-forge on loopback."""

import functools
import hashlib
import io
import json
import tarfile
import threading
import zipfile
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from smtvqa import InputError
from smtvqa.text import parser
from smtvqa.text.parser import NAME, VERSION, locate_parser

PACKAGE = {"name": f"spacy-model-{NAME}", "version": VERSION, "build": "0", "build_number": 0}
ARCHIVE = f"spacy-model-{NAME}-{VERSION}-0.conda"


def archive_of(config):
    """A zip of tars. Zstandard can hold bytes as they are, so this needs no compressor."""
    entry = tarfile.TarInfo(f"site-packages/{NAME}/{NAME}-{VERSION}/config.cfg")
    entry.size = len(config)
    with tarfile.open(fileobj=(tar := io.BytesIO()), mode="w") as opened:
        opened.addfile(entry, io.BytesIO(config))
    header = b"\x28\xb5\x2f\xfd\x00\x38" + (tar.tell() << 3 | 1).to_bytes(3, "little")
    with zipfile.ZipFile(whole := io.BytesIO(), "w") as opened:
        opened.writestr("pkg-model.tar.zst", header + tar.getvalue())
    return whole.getvalue()


@pytest.fixture
def served(tmp_path, monkeypatch):
    """The file that the channel serves. It lists the checksum that we expect."""
    (folder := tmp_path / "channel" / "noarch").mkdir(parents=True)
    (folder / ARCHIVE).write_bytes(content := archive_of(b"published"))
    checksum = hashlib.sha256(content)
    listed = {ARCHIVE: PACKAGE | {"sha256": checksum.hexdigest(), "subdir": "noarch"}}
    (folder / "repodata.json").write_text(json.dumps({"packages.conda": listed}))
    (model := tmp_path / "model").mkdir()
    (model / "config.cfg").write_bytes(b"published")
    monkeypatch.setattr(parser, "_CONDA_SHA256", checksum.digest())
    monkeypatch.setattr(parser, "_FILES_DIGEST", parser._digest_of(model))
    monkeypatch.setattr(parser, "_chosen_or_installed", lambda: None)
    monkeypatch.setenv("SMTVQA_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = functools.partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        channel = f"http://127.0.0.1:{server.server_port}/channel"
        monkeypatch.setattr(parser, "_CHANNEL", channel)
        yield folder / ARCHIVE
        server.shutdown()


def test_the_published_archive_is_fetched_once(served):
    assert (locate_parser() / "config.cfg").read_text() == "published"
    served.unlink()
    parser._checked.cache_clear()
    assert (locate_parser() / "config.cfg").read_text() == "published"


def test_another_archive_is_refused_and_not_kept(served, tmp_path):
    served.write_bytes(archive_of(b"another"))
    with pytest.raises(InputError, match="does not have the expected checksum"):
        locate_parser()
    assert not [*(tmp_path / "cache" / "parser").iterdir()]


def test_a_wrong_parser_in_the_cache_is_replaced(served):
    (locate_parser() / "config.cfg").write_text("another")
    parser._checked.cache_clear()
    assert (locate_parser() / "config.cfg").read_text() == "published"
