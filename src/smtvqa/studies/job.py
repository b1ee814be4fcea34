"""One run of a study, in a process of its own: train or resume it, and record its scores.

python -m smtvqa.studies.job JSON
"""

import dataclasses
import json
import sys
from pathlib import Path

import filelock
import torch

from smtvqa.data.seen import Seen
from smtvqa.data.sight import Sight
from smtvqa.data.source import Source
from smtvqa.data.training_splits import training_splits
from smtvqa.engine.evaluation import evaluate
from smtvqa.engine.needs import supervision
from smtvqa.engine.run import ABOUT, Run
from smtvqa.engine.split_choice import HELD_BACK
from smtvqa.engine.training import train
from smtvqa.errors import InputError
from smtvqa.files import read_json, write_json
from smtvqa.hardware import best_device
from smtvqa.progress import say
from smtvqa.studies.budget import counts_core_time, steps_in
from smtvqa.studies.measuring import Tests
from smtvqa.studies.plan import Plan, Test
from smtvqa.studies.rows import Row


def described(plan: Plan, row: Row, seed: int) -> str:
    return json.dumps(
        [dataclasses.asdict(plan) | {"out": str(plan.out)}, dataclasses.asdict(row), seed]
    )


def carry_out(plan: Plan, row: Row, seed: int) -> None:
    folder, tests = plan.run_folder(row, seed), Tests(plan.tests)
    done = train(
        plan.data,
        folder,
        preset=row.preset,
        features=plan.features,
        seed=seed,
        steps=_steps(plan, row),
        settings=row.settings,
        resume=(folder / ABOUT).exists(),
        watch=tests.sampled_accuracies,
    )
    run, path = Run.open(folder), plan.result_file(row, seed)
    val_split = Source(plan.data).split_to_validate() or HELD_BACK
    val, model = (
        evaluate(folder, plan.data, features=plan.features, split=val_split),
        run.load_model(),
    )
    earlier = read_json(path)["tests"] if path.exists() else {}
    curve = run.metrics() or []
    for point in curve:
        core_seconds = point.pop("core_seconds")
        point["seconds"] = core_seconds if counts_core_time() else point["seconds"]
    write_json(
        path,
        {
            "seed": seed,
            "preset": row.preset,
            "settings": run.recipe.values,
            "weights": sum(it.numel() for it in model.parameters()),
            "steps": done.steps,
            "seconds": curve[-1]["seconds"],
            "device": torch.cuda.get_device_name() if best_device().type == "cuda" else "CPU",
            "input": val.input,
            "supervision": supervision(run.recipe),
            "val": val.accuracy,
            "val_on_unseen_pictures": val.unseen_pictures and val.unseen_pictures.accuracy,
            "tests": earlier | tests.scores(run, model.to(best_device())),
            "curve": curve,
        },
    )


def _steps(plan: Plan, row: Row) -> int | None:
    """The first seed finds the length that fits the budget, and the others share it."""
    plan.results_folder(row).mkdir(parents=True, exist_ok=True)
    if plan.minutes is None:
        return plan.steps
    path = plan.results_folder(row) / "steps.json"
    with filelock.FileLock(plan.run_folder(row, 0).parent / ".lock"):
        if not path.exists():
            data, _ = training_splits(Source(plan.data, Sight.of(plan.features)), True, Seen())
            steps = steps_in(plan.minutes, row.recipe, data)
            own_length = row.recipe.training.total_steps(len(data))
            write_json(path, min(steps, own_length) if row.levels_off else steps)
    return int(read_json(path))


def main(description: str) -> None:
    plan, row, seed = json.loads(description)
    tests = {name: Test(**it) for name, it in plan["tests"].items()}
    try:
        carry_out(Plan(**plan | {"out": Path(plan["out"]), "tests": tests}), Row(**row), seed)
    except (InputError, OSError) as error:
        say(f"error: {error}")
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main(sys.argv[1])
