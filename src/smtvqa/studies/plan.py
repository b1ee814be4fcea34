"""What all runs in a study's folder have in common, and where their files go."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from smtvqa.data.sight import Sight
from smtvqa.errors import InputError
from smtvqa.files import read_json, require_unused, write_json
from smtvqa.studies.rows import Row

_CONDITIONS = "study.json"


@dataclass(frozen=True)
class Test:
    path: str
    fingerprint: str  # by which its scores are stored
    options: Mapping[str, str]  # --features, --scenes or --images

    @property
    def sight(self) -> Sight:
        given = self.options.get
        return Sight.of(given("features"), given("scenes"), given("images"))


@dataclass(frozen=True)
class Plan:
    out: Path
    data: str
    features: str | None
    tests: Mapping[str, Test]
    minutes: float | None
    steps: int | None

    def run_folder(self, row: Row, seed: int) -> Path:
        return self.out / "runs" / row.folder_name / f"seed-{seed}"

    def results_folder(self, row: Row) -> Path:
        """Its few small files are all that the tables need."""
        return self.out / "results" / row.folder_name

    def result_file(self, row: Row, seed: int) -> Path:
        return self.results_folder(row) / f"seed-{seed}.json"

    def results(self, row: Row) -> list[dict[str, Any]]:
        """Of every seed that has finished, whether or not this command asked for it."""
        found = [read_json(path) for path in self.results_folder(row).glob("seed-*.json")]
        return sorted(found, key=lambda result: result["seed"])

    def is_finished(self, row: Row, seed: int) -> bool:
        path, wanted = self.result_file(row, seed), {it.fingerprint for it in self.tests.values()}
        return path.exists() and wanted <= read_json(path)["tests"].keys()

    def claim_folder(self, conditions: Mapping[str, Any]) -> None:
        """Runs of other data or another budget must never meet in one table."""
        now = {**conditions, "minutes": self.minutes, "steps": self.steps}
        if not (self.out / _CONDITIONS).exists():
            require_unused(self.out)
            self.out.mkdir(parents=True, exist_ok=True)
            write_json(self.out / _CONDITIONS, now)
        before = read_json(self.out / _CONDITIONS)
        if changes := [
            f"{key} was {before.get(key)} and is now {it}"
            for key, it in now.items()
            if before.get(key) != it
        ]:
            raise InputError(
                f"{self.out} holds a study under other conditions: {'; '.join(changes)}. "
                "Choose another folder."
            )
