"""The kinds of question, weighted roughly as people ask them. None is under 1%."""

from collections.abc import Callable
from typing import NamedTuple

from smtvqa.world.english.drawing import Drawer
from smtvqa.world.english.kinds import claims, counts, labels, places
from smtvqa.world.english.kinds.parts import Question


class Kind(NamedTuple):
    name: str
    draw: Callable[[Drawer], Question]
    weight: float


KINDS = [
    Kind("count", counts.count, 21),
    Kind("total", counts.total, 1.8),
    Kind("remainder", counts.remainder, 1.25),
    Kind("count_values", counts.count_values, 1.8),
    Kind("difference", counts.difference, 1.3),
    Kind("exists", claims.exists, 9),
    Kind("none", claims.none, 1.25),
    Kind("number", claims.number_claim, 3),
    Kind("every", claims.every, 4),
    Kind("every", claims.both_objects, 0.4),
    Kind("most", claims.most, 1.25),
    Kind("is", claims.is_it, 3.8),
    Kind("related", claims.related, 1.9),
    Kind("related", claims.touching, 0.3),
    Kind("two_claims", claims.two_claims, 1.6),
    Kind("two_claims", claims.two_facts, 0.4),
    Kind("compare_counts", claims.compare_counts, 3.2),
    Kind("uniform", claims.uniform, 3.5),
    Kind("any_alike", claims.any_alike, 1.6),
    Kind("any_alike", claims.sorts_alike, 0.45),
    Kind("same_pair", claims.same_pair, 3.8),
    Kind("attribute", labels.attribute, 27),
    Kind("attribute", labels.the_other, 0.35),
    Kind("shared_attribute", labels.shared_attribute, 3.5),
    Kind("shared_attribute", labels.common_attribute, 0.4),
    Kind("identify", labels.identify, 3.5),
    Kind("identify", labels.neighbour, 1.2),
    Kind("commonest", labels.commonest, 2.4),
    Kind("rarest", labels.rarest, 1.5),
    Kind("choose_label", labels.choose_label, 2.2),
    Kind("choose_label", labels.choose_size, 0.3),
    Kind("choose_more", labels.choose_more, 1.7),
    Kind("choose_object", labels.choose_object, 1.25),
    Kind("where", places.where, 1.25),
    Kind("which_side", places.which_side, 1.4),
]
