"""A run's metrics as TensorBoard's events."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from smtvqa.errors import missing_extra
from smtvqa.trust import require_trusted

Metrics = Mapping[str, float]
_SUFFIX = ".smtvqa"


def require_tensorboard() -> None:
    with missing_extra("tensorboard", "--tensorboard"):
        import tensorboard  # noqa: F401


@contextmanager
def event_log(run: Path, so_far: Sequence[Metrics]) -> Iterator[Callable[[Metrics], None]]:
    """It starts anew from the run's own record, for a killed run may have logged past that."""
    from torch.utils.tensorboard import SummaryWriter

    if (run / "tensorboard").is_symlink():
        require_trusted(run / "tensorboard", run)
    for earlier in run.glob(f"tensorboard/events.*{_SUFFIX}"):
        earlier.unlink()
    with SummaryWriter(str(run / "tensorboard"), filename_suffix=_SUFFIX) as writer:

        def log(metrics: Metrics) -> None:
            for name in metrics.keys() - {"step"}:
                writer.add_scalar(name, metrics[name], metrics["step"])
            writer.flush()

        for metrics in so_far:
            log(metrics)
        yield log
