"""The entry point: it joins torchrun's processes, and turns errors into messages."""

import atexit
import gc
import os
import sys

import typer

import smtvqa
from smtvqa.cli.commands import app
from smtvqa.core.errors import InputError, explaining_memory
from smtvqa.core.files import naming_the_cache
from smtvqa.core.progress import say


@app.callback()
def _before_the_command(context: typer.Context) -> None:
    if context.invoked_subcommand in ("ask", "explain"):
        gc.disable()  # their time goes on imports, which leave no garbage
        context.call_on_close(gc.enable)
    _share_under_torchrun(context)


def _share_under_torchrun(context: typer.Context) -> None:
    if "TORCHELASTIC_RUN_ID" not in os.environ or os.environ.get("WORLD_SIZE") == "1":
        return
    if context.invoked_subcommand not in ("train", "evaluate", "predict"):
        raise InputError(
            "torchrun is for train, evaluate and predict. Run this command without it."
        )
    context.with_resource(smtvqa.distributed())


def main() -> None:
    atexit.register(gc.freeze)  # or Python would sweep all of torch's objects before it ends
    try:
        with naming_the_cache(), explaining_memory():
            app(prog_name="smtvqa")
    except InputError as error:
        say(f"error: {error}")
        sys.exit(2)
    except OSError as error:
        say(f"error: {error.filename}: {error.strerror}" if error.filename else f"error: {error}")
        for note in getattr(error, "__notes__", ()):
            say(note)
        sys.exit(2)
