"""The settings of smt-sets."""

from dataclasses import dataclass

from smtvqa.core.errors import InputError
from smtvqa.core.settings import MOST_REPEATS, MOST_WIDTH, Settings, setting

FEWEST_PROGRAMS = 2  # moves are learned from how programs differ


@dataclass(frozen=True)
class SetsSettings(Settings):
    width: int = setting(32, least=2, most=MOST_WIDTH)
    operators: bool = True
    learned_modules: int = setting(0, most=MOST_REPEATS)
    learned_width: int = setting(16, least=2, most=MOST_WIDTH)
    programs: int = setting(
        8, least=FEWEST_PROGRAMS, most=MOST_REPEATS
    )  # tried for each question while exploring
    exploring: float = setting(0.6, most=1)  # the share of the run in which choices stay open
    module_cost: float = setting(0.02)
    move_cost: float = setting(0.03)
    closing_bonus: float = setting(0.05)
    openness: float = setting(0.001)
    decisiveness: float = setting(0.003)
    lasso: float = setting(3e-4)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.operators or self.learned_modules):
            raise InputError("with operators=false, learned_modules must be at least 1")

    def unused(self) -> dict[str, str]:
        idle = {"precision": "smt-sets always computes in float32"}
        if not self.learned_modules:
            idle["learned_width"] = "learned_modules is 0"
        if self.exploring == 0:
            idle |= dict.fromkeys(("programs", "openness"), "exploring is 0")
        if self.exploring == 1:
            idle["decisiveness"] = "exploring is 1"
        return idle
