"""What runs stored by earlier versions lack. No other module knows of them."""

from collections.abc import Mapping
from typing import Any

# By model, what a run that does not store a setting was trained with. Defaults may move on from it.
_UNSTORED_SETTINGS = {
    "smt-sets": {
        "bank": ["filter", "skip", "relate", "match"],
        "tests": ["exists", "as many", "fewer", "more", "alike"],
    },
}


def migrated_settings(model: str, stored: Mapping[str, Any]) -> dict[str, Any]:
    return {**_UNSTORED_SETTINGS.get(model, {}), **stored}
