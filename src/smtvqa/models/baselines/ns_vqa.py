"""NS-VQA (Yi et al., 2018): a learned parser writes a program, and an executor runs it."""

import torch

from smtvqa.batch import Batch, Output, Sizes
from smtvqa.errors import InputError
from smtvqa.models.base import Model, Need
from smtvqa.models.parts.program_parser import ParserSettings, ProgramParser
from smtvqa.models.parts.symbols import scenes_of
from smtvqa.programs.executor import LENIENT, SceneIndex, check_types, run
from smtvqa.programs.tokens import program_of
from smtvqa.schema import ATTRIBUTES, answer_text

_CERTAIN = 10.0  # the logit of the executor's answer, against 0


class NSVQA(Model):
    settings_type = ParserSettings

    @classmethod
    def needs(cls, settings: ParserSettings) -> set[Need]:
        return {Need.TRAINING_PROGRAMS, Need.ATTRIBUTES}

    def __init__(self, settings: ParserSettings, sizes: Sizes) -> None:
        super().__init__(settings, sizes)
        self.parser = ProgramParser(settings, sizes)
        self._numbers = {answer: number for number, answer in enumerate(sizes.answer_texts)}
        self._of_kind = {
            "truth": ("yes", "no"),
            "number": tuple(filter(str.isdecimal, self._numbers)),
            **ATTRIBUTES,
        }

    def forward(self, batch: Batch) -> Output:
        logits_BA = torch.zeros(
            len(batch.tokens_BW), len(self._numbers), device=batch.tokens_BW.device
        )
        if self.training:  # no gradient passes through the executor, so it need not run
            assert batch.programs
            return Output(logits_BA, {"program": self.parser.loss(batch, batch.programs)})
        for row, (tokens, scene) in enumerate(
            zip(self.parser.parse(batch), scenes_of(batch), strict=True)
        ):
            logits_BA[
                row,
                [self._numbers[it] for it in self._answers(tokens, scene) if it in self._numbers],
            ] = _CERTAIN
        return Output(logits_BA)

    def _answers(self, tokens: bytes, scene: SceneIndex) -> tuple[str, ...]:
        """A program that fails leaves every answer of its root's type equally likely."""
        program = program_of(tokens)
        try:
            check_types(program)
            return (answer_text(run(program, scene, LENIENT)),)
        except InputError:
            return self._of_kind.get(LENIENT[program[-1].function].output, ())
