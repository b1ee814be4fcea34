"""What the model is to see: the options --features, --scenes and --images, read together."""

from dataclasses import dataclass, replace
from os import PathLike, fspath
from pathlib import Path
from typing import Self

from smtvqa.errors import InputError
from smtvqa.vision.choice import named_extractor, names_extractor
from smtvqa.vision.extractor import FILE_PREFIX, SCENE, Extractor


@dataclass(frozen=True)
class Sight:
    identity: str | None = None  # None leaves the choice to the run or to the prepared data
    extractor: Extractor | None = None
    feature_files: Path | None = None
    scenes: Path | None = None
    images: Path | None = None
    skip_unusable: bool = False
    is_resumed: bool = False  # then the run's fingerprint vouches for what is joined

    @classmethod
    def of(
        cls,
        features: str | PathLike[str] | None = None,
        scenes: str | PathLike[str] | None = None,
        images: str | PathLike[str] | None = None,
        skip_unusable: bool = False,
    ) -> Self:
        name = fspath(features) if features else SCENE if scenes else None
        if scenes and (images or name != SCENE):
            raise InputError(
                "--scenes gives true scenes, so it goes with no --images or other --features"
            )
        scene_file, folder = (Path(each) if each else None for each in (scenes, images))
        sight = cls(scenes=scene_file, images=folder, skip_unusable=skip_unusable)
        if name is None:
            return sight
        if names_extractor(name):
            return sight.through(named_extractor(name))
        if name != SCENE and not Path(name).exists():
            raise InputError(
                f"--features {name}: no such file or folder. Give scene, clevr, hf:MODEL, "
                "a detector's .safetensors, or feature files."
            )
        if images:
            raise InputError(f"--features {name} reads no pictures. Drop it, or drop --images.")
        if name == SCENE:
            return replace(sight, identity=SCENE)
        return replace(
            sight, identity=FILE_PREFIX + Path(name).resolve().name, feature_files=Path(name)
        )

    def through(self, extractor: Extractor) -> Self:
        return replace(self, identity=extractor.identity, extractor=extractor)

    @property
    def noun(self) -> str:
        return "pictures" if self.extractor else "features" if self.feature_files else "scenes"
