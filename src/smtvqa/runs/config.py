"""A run's settings: a preset, then the user's overrides."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from smtvqa.core.errors import InputError, unknown_name
from smtvqa.core.settings import Settings, setting
from smtvqa.models import MODELS, Need
from smtvqa.presets import read_preset

MOST_WARMUP_SHARE = 0.1
# These suit a run to its machine, and so may change when it resumes on another.
OF_THE_MACHINE = ("accumulate", "checkpoint_seconds", "compile", "recompute", "threads", "workers")


@dataclass(frozen=True)
class TrainSettings(Settings):
    seed: int = setting(0, most=2**32 - 1)
    steps: int = setting(0)  # 0 leaves the length to `epochs`
    epochs: float = setting(0.0)
    batch_size: int = setting(128, least=1)
    accumulate: int = setting(1, least=1)  # the fewest passes a step. Memory may need more
    optimizer: str = setting("adam", choices=("adam", "muon"))
    learning_rate: float = setting(1e-3, least=1e-12)
    warmup_steps: int = setting(200)
    hold: float = setting(0.0, most=0.99)  # the share of the run that passes before the decay
    adam_beta2: float = setting(0.999, most=0.99999)
    weight_decay: float = setting(0.0)
    clip_norm: float = setting(0.0)  # 0 leaves gradients as they are
    feature_dropout: float = setting(0.0, most=0.9)  # of generic features
    curriculum: tuple[tuple[float, float], ...] = ()
    sort_window: int = setting(1, least=1)  # batches that are drawn together and sorted by size
    most_tokens: int = setting(8000, least=256, most=1_000_000)
    most_answers: int = setting(3129, least=1, most=1_000_000)  # the usual number for VQA v2
    embeddings: str = ""  # with these, a word that training never had is read as its nearest
    precision: str = setting("auto", choices=("auto", "float32", "bfloat16"))
    threads: int = setting(0, most=1024)  # on a CPU; 0 leaves the number to PyTorch
    workers: int = setting(0, most=256)  # processes that cut batches ahead of time
    compile: bool | str = setting("auto", choices=("auto", True, False))  # the Transformer blocks
    recompute: bool = False  # their activations in the backward pass, to save memory
    checkpoint_seconds: float = setting(300.0)
    decline: bool = False  # give no answer to an unknown word, or about a picture without objects
    validations: int = setting(10, least=1)
    choose_after: float = setting(0.0, most=1)  # an earlier checkpoint is never the final best
    validation_questions: int = setting(5000, least=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if bool(self.steps) == bool(self.epochs):
            raise InputError("exactly one of the settings steps and epochs must be above 0")
        reached = 0.0
        for stage in self.curriculum:
            is_pair = (
                isinstance(stage, tuple) and [type(x) in (int, float) for x in stage] == [True] * 2
            )
            if not (is_pair and reached < stage[0] <= 1 and 0 < stage[1] <= 1):
                raise InputError(
                    "the setting curriculum must list [share of steps, share of questions] pairs "
                    "within (0, 1], in rising order of steps, such as [[0.1, 0.2], [0.3, 0.5]]"
                )
            reached = stage[0]

    def total_steps(self, questions: int) -> int:
        return self.steps or math.ceil(self.epochs * math.ceil(questions / self.batch_size))

    def rate_at(self, step: int, total: int) -> float:
        """Linear warm-up, cut short in a short run, and linear decay to 0."""
        warmup = max(1, min(self.warmup_steps, round(MOST_WARMUP_SHARE * total)))
        decay = max(1.0, total - max(warmup, self.hold * total))
        return self.learning_rate * min((step + 1) / warmup, 1.0, (total - step) / decay)


@dataclass(frozen=True)
class RunConfig:
    preset: str
    model_name: str
    model: Settings
    training: TrainSettings

    @classmethod
    def from_preset(cls, preset: str) -> Self:
        found = read_preset(preset)
        return cls.from_values(preset, found.model, found.settings)

    @classmethod
    def from_values(cls, preset: str, model_name: str, values: Mapping[str, Any]) -> Self:
        if model_name not in MODELS:
            raise InputError(unknown_name("model", model_name, MODELS))
        settings_type = MODELS[model_name].settings_type
        known = [*settings_type.names(), *TrainSettings.names()]
        for name in values:
            if name not in known:
                raise InputError(f"{preset}: {unknown_name('setting', name, known)}")
        return cls(
            preset, model_name, settings_type.pick_from(values), TrainSettings.pick_from(values)
        )

    @property
    def needs(self) -> set[Need]:
        return MODELS[self.model_name].needs(self.model)

    @property
    def values(self) -> dict[str, Any]:
        return dataclasses.asdict(self.model) | dataclasses.asdict(self.training)

    @property
    def decisive_values(self) -> dict[str, Any]:
        """Those that bear on the result."""
        return {name: value for name, value in self.values.items() if name not in OF_THE_MACHINE}

    def overridden(self, overrides: Mapping[str, Any]) -> Self:
        # A length in either unit replaces the preset's.
        length = {"steps": 0, "epochs": 0.0} if overrides.keys() & {"steps", "epochs"} else {}
        config = self.from_values(
            self.preset, self.model_name, {**self.values, **length, **overrides}
        )
        for name, reason in config.model.unused().items():
            if name in overrides:
                raise InputError(f"the setting {name} would have no effect, because {reason}")
        return config
