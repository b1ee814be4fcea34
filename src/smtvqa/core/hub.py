"""Pretrained networks from the Hugging Face Hub or a folder. Only safetensors are read."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import safetensors

from smtvqa.core.errors import InputError, first_few, missing_extra
from smtvqa.core.files import file_digest

HF_PREFIX = "hf:"
CONFIG, WEIGHTS = "config.json", "model.safetensors"


def model_folder(model: str, files: Sequence[str], kind: str) -> Path:
    folder = Path(model)
    if not folder.is_dir():
        with missing_extra("pretrained", "an hf: model"):
            import huggingface_hub
        try:
            # What is cached stays, for a newer revision would not fit the runs made with it.
            cached = [huggingface_hub.try_to_load_from_cache(model, name) for name in files]
            if all(isinstance(path, str) for path in cached):
                return Path(str(cached[0])).parent
            folder = Path(huggingface_hub.snapshot_download(model, allow_patterns=list(files)))
        except Exception as error:  # the client's and the network's errors share no other base
            cause = str(error).strip().partition("\n")[0]
            raise InputError(
                f"hf:{model} is no folder, and could not be fetched from the Hugging Face Hub "
                f"({cause}). Check the name and the network. Or, on a computer that is online, run "
                f"`hf download {model} {' '.join(files)} --local-dir FOLDER`, and name hf:FOLDER."
            ) from error
    if missing := [name for name in files if not (folder / name).is_file()]:
        raise InputError(f"hf:{model} has no {first_few(missing)}, so it is no {kind} model")
    return folder


def digest(path: Path) -> str:
    """The Hub's cache names each large file by its SHA-256, which saves reading gigabytes."""
    stored = path.resolve()
    is_named = stored.parent.name == "blobs" and re.fullmatch("[0-9a-f]{64}", stored.name)
    return stored.name if is_named else file_digest(path)


def load_network(folder: Path) -> Any:
    with loading(folder) as transformers:
        return whole(
            *transformers.AutoModel.from_pretrained(
                folder, use_safetensors=True, trust_remote_code=False, output_loading_info=True
            )
        )


def whole(network: Any, report: dict[str, Any]) -> Any:
    """transformers fills missing weights with random ones. Only a pooler may lack: it is unused."""
    if missing := sorted(key for key in report["missing_keys"] if not key.startswith("pooler.")):
        raise ValueError(f"its weights lack {first_few(missing)}")
    return network.eval().float()


@contextmanager
def loading(folder: Path) -> Iterator[ModuleType]:
    with missing_extra("pretrained", "an hf: model"):
        import transformers
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()  # it would list the heads that are left unused
    transformers.logging.disable_progress_bar()
    try:
        yield transformers
    except (ImportError, OSError, RuntimeError, ValueError, safetensors.SafetensorError) as error:
        raise InputError(f"{folder}: the model cannot be loaded ({error})") from error
    finally:
        transformers.logging.set_verbosity(verbosity)
