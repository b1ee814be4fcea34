"""`POST /api/ask` under 16 clients at once: whether each gets its own answer, and the memory.

python benchmarks/endpoint.py [REQUESTS]

Each reply must equal, in every field, what the Python API gives for that picture and question.
It reads the server's memory from /proc, so it needs Linux.
"""

import json
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path
from random import Random

import httpx

import smtvqa
from smtvqa.cli.tables import print_table
from smtvqa.datasets.layouts import read_questions

CLIENTS, SCENES, ROUNDS = 16, 32, 4


def cases(folder: Path) -> list[tuple[bytes, str, dict]]:
    """Pictures and questions, with the replies that they should get."""
    smtvqa.generate(folder, scenes=SCENES, hops=1, images=True, seed=11)
    model, found = smtvqa.load(), []
    for it in read_questions(folder / "questions" / "CLEVR_train_questions.json"):
        picture = (folder / "images" / "train" / it.image).read_bytes()
        expected = json.loads(json.dumps(asdict(model.ask(picture, it.question))))
        del expected["steps"]
        found.append((picture, it.question, expected))
    return found


def resident_megabytes(pid: int) -> float:
    return int(re.findall(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1024


def measure(address: str, pid: int, asked: list[tuple[bytes, str, dict]], requests: int) -> None:
    rng, rows, size = Random(0), [], max(1, requests // ROUNDS)
    with (
        httpx.Client(base_url=address, timeout=120, trust_env=False) as client,
        ThreadPoolExecutor(CLIENTS) as clients,
    ):

        def is_wrong(case: tuple[bytes, str, dict]) -> bool:
            picture, question, expected = case
            reply = client.post("/api/ask", files={"image": picture}, data={"question": question})
            return reply.json() != [expected]

        for done in range(size, size * ROUNDS + 1, size):
            started = time.perf_counter()
            wrong = sum(clients.map(is_wrong, rng.choices(asked, k=size)))
            rate = size / (time.perf_counter() - started)
            rows.append([f"{done:,}", str(wrong), f"{resident_megabytes(pid):.1f}", f"{rate:.0f}"])
    print_table(["after requests", "wrong or crossed", "resident MB", "requests a second"], rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asked = cases(Path(folder, "world"))
    command = [sys.executable, "-m", "smtvqa", "serve", "--port=0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = re.findall(r"http://\S+", server.stdout.readline())[0]
            measure(address, server.pid, asked, int(sys.argv[1]) if sys.argv[1:] else 2000)
        finally:
            server.terminate()
