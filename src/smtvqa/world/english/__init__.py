"""A grammar that asks about any labelled scenes as people do, and knows the answers.

`drawing` draws the `meanings` of descriptions for a `picture`, `kinds` puts them into questions,
`speech` words them from `phrases` and a `wording`, and `asking` keeps the answers balanced.
`holders` has the sentences about containers, whose `contents` are tried on `pools` of scenes.
"""

from smtvqa.world.english.asking import Asked, ask_about
from smtvqa.world.english.wording import Wording, Words

__all__ = ["Asked", "Wording", "Words", "ask_about"]
