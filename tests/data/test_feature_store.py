import hashlib
import json
import multiprocessing
import pickle
import re
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import smtvqa
from smtvqa.core.schema import Regions
from smtvqa.data.dataset import EncodedSplit, Sampler, batches
from smtvqa.data.source import Source
from smtvqa.data.spec import InputSpec
from smtvqa.data.store import RegionLog
from smtvqa.data.vocabulary import Vocabulary
from tests.support.feature_files import filled, tsv

N = 25
BYTES_A_PICTURE = 36 * 2048 * 2


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    """For N and 10N pictures of real size: the data, and the most memory that making it took."""
    made = {}
    for size in (2, N, 10 * N):  # the first loads the parser
        folder = tmp_path_factory.mktemp("store")
        path = tsv(folder, {n: filled(n, 36, 2048) for n in range(size)})
        asked = [
            {"question": "Any cubes?", "answer": "no", "image_filename": f"{n}.jpg"}
            for n in range(size)
        ]
        (folder / "q.json").write_text(json.dumps({"questions": asked}))
        if size > 2:
            tracemalloc.start()
        smtvqa.prepare(folder / "q.json", features=path, out=folder / "prepared")
        split = Source(folder / "q.json", InputSpec.of(path)).split("all")
        data = EncodedSplit(split, Vocabulary.learn(split, 300), "heads")
        made[size] = data, tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    return made


def epoch(data, workers, start_method=None):
    steps = len(data) // 5
    sampler = Sampler(data, steps=steps, batch_size=5, seed=0)
    return batches(data, sampler, range(steps), workers, start_method)


def private_bytes():
    """Of this process and its workers. Pages that map a file are not private."""
    pids = ["self", *(child.pid for child in multiprocessing.active_children())]
    statuses = [Path(f"/proc/{pid}/status").read_text() for pid in pids]
    return sum(1024 * int(re.search(r"RssAnon:\s+(\d+)", it)[1]) for it in statuses)


def test_importing_ten_times_as_much_takes_no_more_memory(stores):
    assert stores[10 * N][1] - stores[N][1] < 0.2 * 9 * N * BYTES_A_PICTURE


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("workers", [0, 2])
def test_iterating_ten_times_as_much_takes_no_more_memory(stores, workers):
    def peak(size):
        return max(
            private_bytes() for _ in epoch(stores[size][0], workers, "fork" if workers else None)
        )

    peak(N)  # the allocator grows once
    small = peak(N)
    assert peak(10 * N) - small < 0.6 * 9 * N * BYTES_A_PICTURE


def test_a_worker_is_sent_the_stores_place_and_not_its_content(stores):
    assert len(pickle.dumps(stores[10 * N][0])) < BYTES_A_PICTURE


@pytest.mark.parametrize(
    "start_method", sorted({"fork", "spawn"} & {*multiprocessing.get_all_start_methods()})
)
def test_workers_give_the_same_batches(stores, start_method):
    def checksums(*how):
        return [
            hashlib.sha256(
                b"".join(it.numpy().tobytes() for it in vars(part.batch).values() if it is not None)
            ).digest()
            for (part,) in epoch(stores[N][0], *how)
        ]

    alone = checksums(0)
    assert len(set(alone)) == 5
    assert checksums(2, start_method) == alone


def test_workers_give_the_same_weights(quick_train, tmp_path):
    runs = [quick_train(tmp_path / str(n), settings={"workers": n, "dropout": 0.1}) for n in (0, 2)]
    assert len({(run.folder / "model.safetensors").read_bytes() for run in runs}) == 1


@given(st.lists(st.integers(0, 4), min_size=1, max_size=6), st.integers(0, 3), st.floats(0, 1))
def test_a_log_cut_anywhere_keeps_a_true_start_and_can_be_finished(
    tmp_path_factory, counts, which, share
):
    def fill(log):
        with log.writing():
            for number, count in enumerate(counts):
                if str(number) not in log.rows:
                    log.add(str(number), Regions(*(np.full((count, w), number) for w in (5, 4, 2))))

    def content(log):
        store = log.store()
        own = {name: store.places(np.array([row])) for name, row in log.rows.items()}
        return {
            name: [*store.features[it].ravel(), *store.positions[it].ravel()]
            for name, it in own.items()
        }

    folder = tmp_path_factory.mktemp("log")
    fill(RegionLog(folder))
    path = sorted(folder.glob("[!.]*"))[which]
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    whole = {str(number): [number] * 7 * count for number, count in enumerate(counts)}
    assert all(whole[name] == values for name, values in content(RegionLog(folder)).items())
    fill(RegionLog(folder))
    assert content(RegionLog(folder)) == whole


def test_a_workers_error_leaves_no_worker_behind(stores, monkeypatch):
    others = set(multiprocessing.active_children())
    monkeypatch.setattr(Sampler, "rows", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError) as held:
        next(epoch(stores[N][0], 1, "fork"))
    assert held.tb and set(multiprocessing.active_children()) <= others
