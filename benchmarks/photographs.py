"""`photos` beside two small vision-language models, on the same questions in one run.

python benchmarks/photographs.py QUESTIONS.csv [--peers blip smolvlm] [--every N]

The table has image, question, answer and perhaps type. Each model encodes a picture once and then
takes its questions one by one, on one core. The peers compute in bfloat16.
"""

import argparse
import csv
import re
import time
from collections import defaultdict
from pathlib import Path

import torch
import transformers
from PIL import Image

import smtvqa
from smtvqa.cli.tables import print_table
from smtvqa.datasets.scoring import answer_key

PEERS = {"blip": "Salesforce/blip-vqa-base", "smolvlm": "HuggingFaceTB/SmolVLM-256M-Instruct"}
MOST_NEW_TOKENS = 6


class Peer:
    def __init__(self, name: str) -> None:
        self.chats = name == "smolvlm"
        options = {"do_image_splitting": False} if self.chats else {}
        self.processor = transformers.AutoProcessor.from_pretrained(PEERS[name], **options)
        kind = "AutoModelForImageTextToText" if self.chats else "BlipForQuestionAnswering"
        self.model = getattr(transformers, kind).from_pretrained(PEERS[name], dtype=torch.bfloat16)
        self.tower = (self.model.model if self.chats else self.model).vision_model
        self.encode = self.tower.forward

    @torch.no_grad()
    def __call__(self, picture: Image.Image, questions: list[str]) -> list[tuple[str, bool]]:
        encoded = []

        def encode_once(*arguments, **options):
            encoded[:] = encoded or [self.encode(*arguments, **options)]
            return encoded[0]

        self.tower.forward = encode_once
        return [(self.answer(picture, it), True) for it in questions]

    def answer(self, picture: Image.Image, text: str) -> str:
        if self.chats:
            parts = [{"type": "image"}, {"type": "text", "text": f"{text} Answer very briefly."}]
            chat = [{"role": "user", "content": parts}]
            text = self.processor.apply_chat_template(chat, add_generation_prompt=True)
        given = self.processor(images=[picture], text=text, return_tensors="pt").to(torch.bfloat16)
        tokens = self.model.generate(**given, max_new_tokens=MOST_NEW_TOKENS, do_sample=False)[0]
        start = given.input_ids.shape[1] if self.chats else 0
        return self.processor.decode(tokens[start:], skip_special_tokens=True)


class Photos:
    def __init__(self) -> None:
        self.run = smtvqa.load("photos", guess=True)

    def __call__(self, picture: Image.Image, questions: list[str]) -> list[tuple[str, bool]]:
        """Each guess, and whether it would be given by default."""
        answers = (self.run.ask(picture, it) for it in questions)
        return [(it.answer or "", not it.doubt) for it in answers]


def is_right(said: str, truth: str) -> bool:
    """A list is right as a set. Of a sentence, the first word or number may be the answer."""
    said_keys, true_keys = (
        [answer_key(it) for it in text.replace("_", " ").split(",")] for text in (said, truth)
    )
    words = [answer_key(it) for it in re.findall(r"\w+", said)]
    if true_keys[0].isdecimal():
        numbers = ["0" if it in ("no", "none") else it for it in words]
        return next(filter(str.isdecimal, numbers), None) == true_keys[0]
    return words[:1] == true_keys if truth in ("yes", "no") else {*said_keys} == {*true_keys}


def main(table: Path, peers: list[str], every: int) -> None:
    torch.set_num_threads(1)
    by_picture = defaultdict(list)
    with table.open(encoding="utf-8-sig", newline="") as file:
        for row in csv.DictReader(file):
            by_picture[row["image"]].append(row)
    pictures = list(by_picture)[::every]
    rows = [row for it in pictures for row in by_picture[it]]
    models = {"photos": Photos(), **{it: Peer(it) for it in peers}}
    given, seconds = defaultdict(list), defaultdict(float)
    for model in models.values():  # loads what is loaded on first use
        model(Image.new("RGB", (64, 64)), ["Is there a cup?"])
    for name in pictures:
        picture = Image.open(table.parent / name).convert("RGB")
        for title, model in models.items():
            start = time.process_time()
            given[title] += model(picture, [it["question"] for it in by_picture[name]])
            seconds[title] += time.process_time() - start

    groups = {"all": range(len(rows))}
    groups["answered by photos"] = [
        n for n, (_, is_given) in enumerate(given["photos"]) if is_given
    ]
    for kind in dict.fromkeys(filter(None, (it.get("type") for it in rows))):
        groups[kind] = [n for n, it in enumerate(rows) if it["type"] == kind]
    lines = []
    for title, own in groups.items():
        right = (sum(is_right(it[n][0], rows[n]["answer"]) for n in own) for it in given.values())
        lines.append(
            [title, f"{len(own):,}", *(f"{100 * it / max(1, len(own)):.1f}" for it in right)]
        )
    timed = (f"{it / len(pictures):.2f}" for it in seconds.values())
    lines.append(["core-seconds a picture", f"{len(rows) / len(pictures):.1f}", *timed])
    print_table(["from pixels, guessing", "questions", *models], lines)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--every", type=int, default=1, help="take every Nth picture")
    main(**vars(parser.parse_args()))
