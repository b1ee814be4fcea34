"""Loads templates in the public format of CLEVR and CLOSURE."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from smtvqa.errors import InputError, unknown_name
from smtvqa.files import read_json
from smtvqa.programs.executor import FUNCTIONS
from smtvqa.schema import ATTRIBUTES, RELATIONS
from smtvqa.world.rules import rules_for
from smtvqa.world.templates import SLOT, Node, Template

_SLOT_VALUES = {**ATTRIBUTES, "relation": RELATIONS}
_NOT_TEMPLATES = ("synonyms.json", "metadata.json", "properties.json", "CoGenT_", ".")


def load_templates(folder: Path) -> list[Template]:
    if not folder.is_dir():
        raise InputError(f"{folder}: no such folder of templates")
    paths = [p for p in sorted(folder.glob("*.json")) if not p.name.startswith(_NOT_TEMPLATES)]
    if not paths:
        below = sorted({str(path.parent) for path in folder.glob("*/*.json")})
        advice = f" Name one of its folders: {', '.join(below)}." if below else ""
        raise InputError(f"{folder} holds no template files.{advice}")
    synonyms = _read_synonyms(folder)
    _check_metadata(folder)

    templates = []
    for path in paths:
        records = read_json(path)
        if not isinstance(records, list) or not records:
            raise InputError(f"{path}: a template file is a JSON list of templates")
        for family, record in enumerate(records):
            place = f"{path}, template {family}"
            try:
                templates.append(_template(record, path, family, synonyms))
            except InputError as error:
                raise InputError(f"{place}: {error}") from error
            except KeyError as error:
                raise InputError(f"{place}: {error} is missing") from error
            except (AttributeError, IndexError, TypeError, ValueError) as error:
                raise InputError(f"{place}: not in CLEVR's template format ({error})") from error
    return templates


def _companion(folder: Path, name: str) -> Path | None:
    return next((p for p in (folder / name, folder.resolve().parent / name) if p.is_file()), None)


def _read_synonyms(folder: Path) -> dict[str, list[str]]:
    path = _companion(folder, "synonyms.json")
    if path is None:
        raise InputError(f"{folder}: synonyms.json is in neither this folder nor its parent")
    synonyms = read_json(path)
    if not isinstance(synonyms, dict):
        raise InputError(f"{path}: expected an object that maps each word to a list of words")
    for word, others in synonyms.items():
        if not _is_text_list(others):
            raise InputError(f"{path}: {word!r} must map to a list of words")
    return synonyms


def _check_metadata(folder: Path) -> None:
    path = _companion(folder, "metadata.json")
    if path is None:
        return
    metadata = read_json(path)
    types = metadata.get("types") if isinstance(metadata, dict) else None
    for kind, values in _SLOT_VALUES.items():
        listed = types.get(kind.title()) if isinstance(types, dict) else None
        if not _is_text_list(listed) or set(listed or ()) != set(values):
            raise InputError(
                f"{path}: types.{kind.title()} must list {', '.join(values)}, "
                "because generated scenes have exactly those"
            )


def _is_text_list(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(v, str) for v in value)


def _template(
    record: Any, path: Path, family: int, synonyms: Mapping[str, Sequence[str]]
) -> Template:
    if not _is_text_list(record["text"]):
        raise InputError("'text' must be a list of sentences")
    kinds = {param["name"]: param["type"].lower() for param in record["params"]}
    nodes = [
        Node(node["type"], tuple(node["inputs"]), tuple(node.get("side_inputs", ())))
        for node in record["nodes"]
    ]
    constraints: dict[str, list[Any]] = {"NULL": [], "NEQ": [], "OUT_NEQ": []}
    for constraint in record.get("constraints", ()):
        if constraint["type"] not in constraints:
            raise InputError(unknown_name("constraint", constraint["type"], constraints))
        constraints[constraint["type"]].append(constraint["params"])

    template = Template(
        file=path.name,
        family=family,
        texts=record["text"],
        nodes=nodes,
        slot_kinds={slot: kinds[slot] for node in nodes for slot in node.slots},
        synonyms=synonyms,
        empty_slots=frozenset(slot for slots in constraints["NULL"] for slot in slots),
        unequal_slots=[(a, b) for a, b in constraints["NEQ"]],
        unequal_nodes=[(a, b) for a, b in constraints["OUT_NEQ"]],
        rules=rules_for(path.stem, [node.type for node in nodes]),
    )
    _check_slots(template)
    _check_nodes(template)
    return template


def _check_slots(template: Template) -> None:
    slots = template.slot_kinds
    for slot, uses in Counter(slot for node in template.nodes for slot in node.slots).items():
        if slots[slot] not in _SLOT_VALUES:
            raise InputError(unknown_name("parameter type", slots[slot], _SLOT_VALUES))
        if uses > 1:
            raise InputError(f"{slot} is a side input of more than one node")
    for slot in template.empty_slots.union(*template.unequal_slots) - slots.keys():
        raise InputError(f"a constraint names {slot}, which no node takes")
    for text in template.texts:
        mentioned = set(SLOT.findall(text))
        for slot in sorted(mentioned - slots.keys()):
            raise InputError(f"the text {text!r} mentions {slot}, which no node takes")
        # A value that the text left out would make the answer wrong for the words.
        for slot in sorted(slots.keys() - mentioned - template.empty_slots):
            raise InputError(f"the text {text!r} does not mention {slot}")


def _check_nodes(template: Template) -> None:
    for place, node in enumerate(template.nodes):
        if not all(earlier in range(place) for earlier in node.inputs):
            raise InputError(f"the inputs of node {place} must be earlier nodes")
        kinds = [template.slot_kinds[slot] for slot in node.slots]
        if node.type in FUNCTIONS:
            value = FUNCTIONS[node.type].value
            if kinds != ([value] if value else []):
                raise InputError(f"node {place} ({node.type}) cannot take {node.slots}")
        elif len(set(kinds)) < len(kinds) or ("relation" in kinds) != ("relate" in node.type):
            raise InputError(f"node {place} ({node.type}) cannot take {node.slots}")
    for pair in template.unequal_nodes:
        if not all(place in range(len(template.nodes)) for place in pair):
            raise InputError(f"OUT_NEQ names nodes {list(pair)}, of {len(template.nodes)} nodes")
    _ = template.answer_kind  # checks the types of the whole program
