"""A run's settings: a preset, then the user's overrides."""

import dataclasses
import inspect
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from os import PathLike, fspath
from typing import Any, Self

import torch
from torch import Tensor

from smtvqa.core.batch import Batch, Output, Sizes
from smtvqa.core.errors import InputError, unknown_name
from smtvqa.core.settings import Settings, setting
from smtvqa.models import MODELS, OWN_MODEL, Model, Need, model_named, name_of
from smtvqa.presets import DEFAULT_PRESET, TABLES, Preset, our_presets, read_preset

MOST_WARMUP_SHARE = 0.1
USUAL_STEPS = 2000  # where neither a preset nor the model gives a length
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
    anchor: float = setting(0.0)  # how firmly fine-tuning holds the weights that it inherits
    feature_dropout: float = setting(0.0, most=0.9)  # of generic features
    curriculum: tuple[tuple[float, float], ...] = ()
    sort_window: int = setting(1, least=1)  # batches that are drawn together and sorted by size
    generated_questions: int = setting(0, most=10_000_000)  # about the training pictures
    generated_share: float = setting(0.0, most=1)  # of the questions that are drawn
    hold_out: tuple[str, ...] = ()  # compositions that no generated question has
    most_tokens: int = setting(8000, least=256, most=1_000_000)
    most_answers: int = setting(3129, least=1, most=1_000_000)  # the usual number for VQA v2
    embeddings: str = ""  # with these, a word that training never had is read as its nearest
    whole_picture: bool = False  # a path that answers from the whole picture, beside the model
    refit: bool = False  # that path is fitted again, with the held-back pictures too
    precision: str = setting("auto", choices=("auto", "float32", "bfloat16"))
    threads: int = setting(0, most=1024)  # on a CPU; 0 leaves the number to PyTorch
    workers: int = setting(0, most=256)  # processes that cut batches ahead of time
    compile: bool | str = setting("auto", choices=("auto", True, False))  # the Transformer blocks
    recompute: bool = False  # their activations in the backward pass, to save memory
    checkpoint_seconds: float = setting(300.0)
    decline: bool = False  # in `evaluate` and `predict` too, as `ask` does for every run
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
        if not all(isinstance(it, str) for it in self.hold_out):
            raise InputError('the setting hold_out must list compositions, each "outer(inner)"')

    @property
    def generates(self) -> bool:
        return bool(self.generated_questions and self.generated_share)

    def unused(self) -> dict[str, str]:
        names = ("generated_questions", "generated_share", "hold_out")
        zero = [it for it in names[:2] if not getattr(self, it)]
        return {it: f"{zero[0]} is 0" for it in names if zero and getattr(self, it)}

    def total_steps(self, questions: int) -> int:
        return self.steps or math.ceil(self.epochs * math.ceil(questions / self.batch_size))

    def rate_at(self, step: int, total: int) -> float:
        """Linear warm-up, cut short in a short run, and linear decay to 0."""
        warmup = max(1, min(self.warmup_steps, round(MOST_WARMUP_SHARE * total)))
        decay = max(1.0, total - max(warmup, self.hold * total))
        return self.learning_rate * min((step + 1) / warmup, 1.0, (total - step) / decay)


@dataclass(frozen=True)
class RunConfig:
    origin: Preset  # with its base and its model's defaults merged in
    model_type: type[Model]
    model: Settings
    training: TrainSettings

    @classmethod
    def from_preset(
        cls, preset: str | PathLike[str] | None, model: type[Model] | None = None
    ) -> Self:
        """With `model`, that class takes the place of the preset's."""
        if preset is None and (model is None or name_of(model) in our_presets()):
            preset = name_of(model) if model else DEFAULT_PRESET
        layers = [read_preset(preset)] if preset is not None else []
        try:
            origin, model = _merged(layers, model)
            config = cls._of(origin, model, origin.settings)
            for table in (origin.fine_tuning, origin.few_pictures):  # refused now, not on use
                config.with_values(_over(origin.settings, table))
        except InputError as error:
            where = fspath(preset) if preset is not None else getattr(model, "__name__", "")
            raise InputError(f"{where}: {error}") from error
        return config

    @classmethod
    def stored(cls, about: Mapping[str, Any], model: type[Model] | None = None) -> Self:
        """From `about`. It opens no file that a run names."""
        name, model_name = about["preset"], about["model"]
        if "own_preset" in about:
            tables: dict[str, Any] = {key: {**about["own_preset"][key]} for key in TABLES}
            origin = Preset(name, **tables)
        else:
            origin = our_presets().get(name, Preset(name))
        origin = dataclasses.replace(origin, model=model_name)
        _require_interface(model := model_named(model_name, model))
        return cls._of(origin, model, about["settings"])

    @classmethod
    def _of(cls, origin: Preset, model: type[Model], values: Mapping[str, Any]) -> Self:
        known = [*model.settings_type.names(), *TrainSettings.names()]
        for name in values:
            if name not in known:
                raise InputError(unknown_name("setting", name, known))
        return cls(
            origin, model, model.settings_type.pick_from(values), TrainSettings.pick_from(values)
        )

    @property
    def about(self) -> dict[str, Any]:
        """Its part of run.json. A preset that is not ours is copied in, for it may not last."""
        about = {"preset": self.preset, "model": self.model_name, "settings": self.values}
        if self.preset not in our_presets():
            about["own_preset"] = {key: getattr(self.origin, key) for key in TABLES}
        return json.loads(json.dumps(about, default=lambda it: it.tolist()))  # as it is read back

    @property
    def preset(self) -> str:
        return self.origin.name

    @property
    def model_name(self) -> str:
        return self.origin.model

    @property
    def needs(self) -> set[Need]:
        return self.model_type.needs(self.model)

    @property
    def reads_parses(self) -> bool:
        return self.model_type.reads_parses

    def new_model(self, sizes: Sizes) -> Model:
        model = self.model_type(self.model, sizes)
        if self.model_name not in MODELS:  # ours are held to it by their tests
            if not list(model.parameters()):
                raise InputError(f"{self.model_type.__name__} has no weights to train")
            model.register_forward_hook(partial(_require_output, sizes.answers))
        return model

    def skeleton(self, sizes: Sizes) -> Model:
        """For the shapes of its weights. It takes no memory, unless its __init__ needs values."""
        try:
            with torch.device("meta"):
                return self.new_model(sizes)
        except (RuntimeError, TypeError):
            if self.model_name in MODELS:
                raise
        with torch.random.fork_rng(devices=[]):
            return self.new_model(sizes)

    @property
    def values(self) -> dict[str, Any]:
        return dataclasses.asdict(self.model) | dataclasses.asdict(self.training)

    @property
    def decisive_values(self) -> dict[str, Any]:
        """Those that bear on the result."""
        return {name: value for name, value in self.values.items() if name not in OF_THE_MACHINE}

    def with_values(self, values: Mapping[str, Any]) -> Self:
        return self._of(self.origin, self.model_type, values)

    def overridden(self, overrides: Mapping[str, Any]) -> Self:
        try:
            config = self.with_values(_over(self.values, overrides))
        except InputError as error:
            raise InputError(f"{self.preset}: {error}") from error
        for name, reason in (config.model.unused() | config.training.unused()).items():
            if name in overrides:
                raise InputError(f"the setting {name} would have no effect, because {reason}")
        return config


def _over(values: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """A length in either unit replaces the earlier one."""
    length = ("steps", "epochs") if changes.keys() & {"steps", "epochs"} else ()
    return {name: it for name, it in values.items() if name not in length} | dict(changes)


def _merged(layers: list[Preset], given: type[Model] | None) -> tuple[Preset, type[Model]]:
    """The model's defaults, then the preset's base, then the preset."""
    for top in layers[:1]:
        if base := top.base or (None if top.model or given else DEFAULT_PRESET):
            layers = [read_preset(base), top]
    model = given or model_named(layers[-1].model or layers[0].model)
    model_name = name_of(model) if given else layers[-1].model or layers[0].model
    names = [it.name for it in layers[-1:]]
    if not layers or (given and model_name != layers[-1].model):
        short = model_name.removeprefix(OWN_MODEL)
        names.insert(0, model_name if short in (*our_presets(), *MODELS) else short)

    _require_interface(model)
    tables: dict[str, Any] = {key: {} for key in TABLES}
    tables["settings"] = _over({"steps": USUAL_STEPS}, Preset.of_model("", model).settings)
    for layer in layers:
        # Of another model's preset only the training applies: its `width` is not this one's.
        theirs = model_named(layer.model).settings_type if layer.model else Settings
        foreign = () if issubclass(model.settings_type, theirs) else theirs.names()
        # What it sets itself also holds with few pictures, whatever its base does then.
        inherited = _over(tables["few_pictures"], layer.settings)
        tables["few_pictures"] = {n: it for n, it in inherited.items() if n not in layer.settings}
        for key in TABLES:
            own = {name: it for name, it in getattr(layer, key).items() if name not in foreign}
            tables[key] = _over(tables[key], own)
    return Preset("+".join(names), model_name, **tables), model


# What a model from outside must keep to, said before any training.


def _require_interface(model: type[Model]) -> None:
    try:
        inspect.signature(model.__init__).bind("self", "settings", "sizes")
    except TypeError:
        raise InputError("its __init__ must take (self, settings, sizes)") from None
    kind = model.settings_type
    if not (isinstance(kind, type) and issubclass(kind, Settings)):
        raise InputError("settings_type must be a subclass of smtvqa.Settings")
    if kind.__annotations__ and "__dataclass_fields__" not in vars(kind):
        raise InputError(f"put @dataclass(frozen=True) above the class {kind.__name__}")
    for field in dataclasses.fields(kind):
        if field.name in TrainSettings.names():
            raise InputError(
                f"{kind.__name__}.{field.name} is also a setting of training. Rename it, or give "
                f"training's its value in {model.__name__}.defaults."
            )
        if field.default is dataclasses.MISSING:
            raise InputError(f"{kind.__name__}.{field.name} needs a plain default, such as 1 or ()")


def _require_output(answers: int, model: Model, inputs: tuple[Batch, ...], output: object) -> None:
    name = f"{type(model).__name__}.forward"
    if not (isinstance(output, Output) and isinstance(output.logits_BA, Tensor)):
        raise InputError(f"{name} must return smtvqa.Output(logits), not {type(output).__name__}")
    shape = tuple(output.logits_BA.shape)
    if inputs and model.counts_freely and not model.training:
        answers += inputs[0].region_pad_BN.shape[1] + 1
    if shape != (wanted := (len(inputs[0].tokens_BW) if inputs else shape[0], answers)):
        raise InputError(f"{name} gave logits of shape {shape}, not (batch, answers) = {wanted}")
    for key, loss in output.losses.items():
        if key == "answer" or not isinstance(loss, Tensor) or loss.dim():
            raise InputError(
                f"{name}: the loss {key!r} must be a tensor of one number, and not be named answer"
            )
