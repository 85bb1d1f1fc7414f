"""Builds the public workloads from repositories at pinned commits. It needs git and a network.

None of this text was used to train `lite` or to select a threshold. NOTICE credits each source.
"""

import argparse
import csv
import json
import re
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

from .repositories import Row, Source, build_corpora, write_corpus
from .tool_results import generate_tool_results

# A word, its trailing characters, and the id and label of its entity.
Word = tuple[str, str, tuple[Any, str] | None]

_LABELS = {"PERSON": "PERSON", "PER": "PERSON", "GPE": "LOCATION", "LOC": "LOCATION"}


def _join_words(words: list[Word]) -> Row:
    text, spans = "", []
    for entity, run in groupby(words, key=lambda word: word[2]):
        start = len(text)
        for word, suffix, _ in run:
            end = len(text) + len(word)
            text += word + suffix
        if entity:
            spans.append({"start": start, "end": end, "label": entity[1], "counts": True})
    return {"text": text.rstrip(), "spans": spans}


def read_calls(path: Path) -> Iterator[Row]:
    """Yield an entire call, with one line per speaker turn."""
    tags = json.loads((path.parents[1] / "wer_tags" / f"{path.stem}.wer_tag.json").read_text())
    labels = {key: _LABELS.get(tag["entity_type"]) for key, tag in tags.items()}
    rows = list(csv.DictReader(path.read_text().splitlines(), delimiter="|", quotechar="\0"))
    words: list[Word] = []
    for row, next_row in zip(rows, [*rows[1:], rows[-1]], strict=True):
        keys = [key for key in re.findall(r"\d+", row["wer_tags"]) if labels.get(key)]
        space = " " if next_row["speaker"] == row["speaker"] else "\n"
        entity = (keys[0], labels[keys[0]]) if keys else None
        words.append((row["token"], row["punctuation"] + space, entity))
    yield _join_words(words)


def read_web(path: Path) -> Iterator[Row]:
    """Yield each entire blog post, newsgroup message, e-mail, review or answer."""
    for document in path.read_text().split("# newdoc")[1:]:
        words: list[Word] = []
        for sentence in document.strip().split("\n\n"):
            rest = re.findall("# text = (.*)", sentence)[0] + " "
            for word, tag in re.findall(r"(?m)^\d+\t([^\t]+)\t(\S+)", sentence):
                rest = rest.partition(word)[2]
                if not tag.startswith("I-"):
                    entity = (len(words), _LABELS[tag[2:]]) if tag[2:] in _LABELS else None
                words.append((word, " " if rest[:1].isspace() else "", entity))
        yield _join_words(words)


def read_judgments(path: Path) -> Iterator[Row]:
    """Yield each entire court case, with the mentions that its first annotator marked."""
    for case in json.loads(path.read_bytes()):
        mentions = next(iter(case["annotations"].values()))["entity_mentions"]
        spans = [
            {"start": mention["start_offset"], "end": mention["end_offset"]}
            | {
                "label": _LABELS.get(kind := mention["entity_type"], kind),
                "counts": kind in _LABELS,
            }
            for mention in mentions
        ]
        yield {"text": case["text"], "spans": spans}


def read_email(path: Path) -> Iterator[Row]:
    yield {"text": path.read_text().partition("@subject")[0].strip()}


def read_dialogues(path: Path) -> Iterator[Row]:
    """Yield an entire dialogue, with one line per utterance."""
    events = json.loads(path.read_text())["Events"]
    utterances = [
        event["Text"] for event in events if event["Action"] in ("utter", "pick_suggestion")
    ]
    yield {"text": "\n".join(utterances)}


def read_logs(path: Path) -> Iterator[Row]:
    yield from ({"text": line} for line in path.read_text().splitlines()[::10])


def read_chat(path: Path) -> Iterator[Row]:
    """Yield each message. A speaker's handle is labelled by rule if it starts the message."""
    messages = re.findall(r"(?m)^[^<\n]*<([^>]+)>\s+(.*\S)", path.read_text())
    speakers = {speaker for speaker, _ in messages}
    for _, text in messages:
        prefix = re.split("[:,]", text)[0]
        handle = {"start": 0, "end": len(prefix), "label": "user_name", "counts": True}
        yield {"text": text, "spans": [handle] if prefix in speakers else []}


SOURCES = {
    read_calls: Source(
        "revdotcom/speech-datasets",
        "2f1a8f00bc2bd72e57a459c7ac8dae4041e3e078",
        ["earnings21/transcripts/nlp_references/*.nlp"],
        ("earnings21/transcripts/wer_tags/*",),
    ),
    read_web: Source(
        "UniversalNER/UNER_English-EWT",
        "8ed072de2fd24022cc62458997fe96a8fe191ea4",
        ["en_ewt-ud-test.iob2"],
    ),
    read_judgments: Source(
        "NorskRegnesentral/text-anonymization-benchmark",
        "558e09e26d6b36f5f78440074e6a233946d98bd9",
        ["echr_test.json"],
    ),
    read_email: Source(
        "ryanzhumich/AESLC",
        "7afc087a1cc234d07121f0d4a2d87102ddceabc2",
        ["enron_subject_line/dev/*"],
    ),
    read_dialogues: Source(
        "RasaHQ/STAR", "3058975092cdd09798e4a3a9e4ae135755824545", ["dialogues/*0.json"]
    ),
    read_logs: Source("logpai/loghub", "dd61d0952749ee7963bde24220d1be5ede023033", ["*/*_2k.log"]),
    read_chat: Source(
        "jkkummerfeld/irc-disentanglement",
        "82ed04f9627a45d0d6f2ec3c8683c88eb408a0d5",
        ["data/new-domains/rust.*.ascii.txt", "data/new-domains/stripe.*.ascii.txt"],
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory in which to write public/")
    output_directory = parser.parse_args().data / "public"
    build_corpora(SOURCES, output_directory)
    write_corpus(list(generate_tool_results()), output_directory, "structured")


if __name__ == "__main__":
    main()
