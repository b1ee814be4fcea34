"""The interface between a model and the trainer."""

from collections.abc import Mapping
from enum import Enum, auto
from typing import Any, ClassVar

from torch import nn

from smtvqa.core.batch import Batch, Output, Sizes
from smtvqa.core.errors import InputError
from smtvqa.core.settings import Settings
from smtvqa.models.blocks import Blocks


class Need(Enum):
    """What a model needs besides questions, answers and regions."""

    TRAINING_PROGRAMS = auto()
    TRUE_PROGRAMS = auto()  # also when it answers
    ATTRIBUTES = auto()  # as the features, with the columns of `scene`
    LABELS = auto()  # any named attributes as the features, so that `Sizes.attributes` has them


class Model(nn.Module):
    """Built as `cls(settings, sizes)`, and its `forward` takes a Batch and returns an Output."""

    settings_type: ClassVar[type[Settings]] = Settings
    defaults: ClassVar[
        Mapping[str, Any]
    ] = {}  # any settings, such as learning_rate; below a preset
    cutter: ClassVar[str] = "heads"  # which of text.phrases.CUTTERS fills `Batch.phrases_BLW`
    reads_parses: ClassVar[bool] = True  # if not, spaCy never runs, and there are no tags or heads
    reads_only_roles: ClassVar[bool] = False  # each word's usual one, and no tag or head
    module_names: tuple[str, ...] = ()
    searches: ClassVar[bool] = False  # training shows it answers, and equal questions together
    bytes_a_pair: ClassVar[int] = 0  # of a picture's regions, that it takes outside of autograd
    counts_freely = False  # when answering, its logits have a column for each count: see `Output`

    @classmethod
    def needs(cls, settings: Any) -> set[Need]:
        return set()

    def __init__(self, settings: Any = None, sizes: Sizes | None = None) -> None:
        super().__init__()
        self.progress = 1.0  # the share of training that has passed, for a model with a schedule
        self.keeps_shapes = False  # asks it to train as `can_keep_shapes` describes

    @property
    def can_keep_shapes(self) -> bool:
        """Whether its work can depend on a batch's shapes alone, so that a GPU can replay it."""
        return False

    @property
    def transformer_blocks(self) -> list[Blocks]:
        return [it for it in self.modules() if isinstance(it, Blocks)]

    def start_step(self, progress: float) -> None:
        self.progress = progress

    def speed_up(self, compile: bool, recompute: bool) -> None:
        """In place, so that the weights keep their names. The rest branches too much to compile."""
        if (compile or recompute) and not self.transformer_blocks:
            raise InputError(
                "the settings compile and recompute need a model with Transformer blocks"
            )
        for blocks in self.transformer_blocks:
            blocks.is_compiled, blocks.recompute = compile, recompute

    def forward(self, batch: Batch) -> Output:
        raise InputError(f"{type(self).__name__} must define forward(self, batch)")
