"""Learns three gates with default options, and times each on held-out text of its domain.

The Spanish and Danish texts are also measured in lowercase, in uppercase and without accents.

python -m benchmarks.learn DATA [--work DIRECTORY] [--only es,da,en]

Needs es_core_news_md and da_core_news_md. An existing gate in the work directory is reused.
"""

import argparse
import gc
import json
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import spacy

from piigate_cli.report import format_text
from presidio_ext.comparison import create_offline_baseline
from presidio_ext.provider import build_analyzer
from presidio_ext.redaction.analysis import analyze_texts
from presidio_ext.teacher import PresidioTeacher
from spacy_piigate import Gate
from spacy_piigate.batching import iter_batches
from spacy_piigate.data.labelled import compute_group_id
from spacy_piigate.data.reader import read_records
from spacy_piigate.data.record import Record
from spacy_piigate.ranges import Range, build_loss_predicate, overlaps_any
from spacy_piigate.tasks.learn import learn_gate
from spacy_piigate.tasks.learn.forms import AS_WRITTEN, FORMS, transform_text
from spacy_piigate.tasks.teacher import SpacyTeacher, Teacher, load_teacher

CORPORA = {"es": "meddocan_es", "da": "ddt_da"}
AMOUNT_LABELS = ["MONEY", "PERCENT", "LAW"]

Finder = Callable[[list[str]], list[list[Range]]]
Row = dict[str, Any]


def load_or_learn_gate(
    directory: Path, make_teacher: Callable[[], Teacher], rows: list[Record], **options: Any
) -> Gate:
    """Load the gate, first learning it if absent. Record the time, excluding the teacher's."""
    if not directory.exists():
        ner, teacher_seconds = make_teacher(), []
        run_teacher = ner.iter_findings

        def run_timed_teacher(texts: Any) -> Any:
            start_time = time.process_time()
            results = list(run_teacher(texts))
            teacher_seconds.append(time.process_time() - start_time)
            return results

        ner.iter_findings = run_timed_teacher
        start_time = time.process_time()
        gate = learn_gate(ner, rows, answers=directory.with_suffix(".jsonl"), **options)
        gate.save(directory)
        directory.with_suffix(".seconds").write_text(
            str(time.process_time() - start_time - sum(teacher_seconds))
        )
    return Gate.load(directory)


def measure_form(stock: Finder, gated: Finder, rows: list[Record], form: str) -> Row:
    """Measure CPU time in alternating batches. A span is lost if only `stock` overlaps it."""
    labelled = [transform_text(row.text, get_labelled_ranges(row), FORMS[form]) for row in rows]
    finders, seconds = [stock, gated], {stock: 0.0, gated: 0.0}
    lost, labelled_lost = [], []
    for finder in finders:
        finder([text for text, _ in labelled[:3]])
    for batch in iter_batches(labelled, 256, lambda pair: len(pair[0]), 100_000):
        results = {}
        for finder in finders:
            # A full collection takes longer than a small batch, and could be timed on either side.
            gc.collect()
            start_time = time.process_time()
            results[finder] = finder([text for text, _ in batch])
            seconds[finder] += time.process_time() - start_time
        finders.reverse()
        for (text, spans), before, after in zip(batch, results[stock], results[gated], strict=True):
            is_lost = build_loss_predicate(text, after)
            lost += [is_lost(*span) for span in before]
            labelled_lost += [
                not overlaps_any(after, *span) for span in spans if overlaps_any(before, *span)
            ]
    return {
        "form": form,
        "speed_up": seconds[stock] / seconds[gated],
        "findings_lost": f"{sum(lost)} of {len(lost)}",
        "labelled_lost": f"{sum(labelled_lost)} of {len(labelled_lost)}",
    }


def get_labelled_ranges(row: Record) -> list[Range]:
    return [(span["start"], span["end"]) for span in row.get_list("spans") or ()]


def benchmark_presidio(
    language: str, data_directory: Path, work_directory: Path
) -> tuple[Gate, list[Row]]:
    model, config = f"{language}_core_news_md", work_directory / f"{language}.yaml"
    nlp = {
        "nlp_engine_name": "spacy",
        "models": [{"lang_code": language, "model_name": model}],
        "ner_model_configuration": {"labels_to_ignore": ["ORG", "MISC"]},
    }
    config.write_text(json.dumps({"supported_languages": [language], "nlp_configuration": nlp}))
    train, held_out = (
        list(read_records([data_directory / "other" / f"{CORPORA[language]}_{part}.jsonl.gz"]))
        for part in ("train", "dev")
    )
    # Cover both teacher classes.
    make_teacher = (
        partial(load_teacher, model) if language == "es" else partial(PresidioTeacher, config)
    )
    gate = load_or_learn_gate(
        work_directory / language, make_teacher, train, entities=["PERSON", "LOCATION"]
    )
    analyzer = build_analyzer(config, model=gate)

    def make_finder(engine: Any) -> Finder:
        return lambda texts: [
            [(result.start, result.end) for result in results]
            for results in analyze_texts(engine, texts, language)
        ]

    stock, gated = make_finder(create_offline_baseline(analyzer)), make_finder(analyzer)
    return gate, [measure_form(stock, gated, held_out, form) for form in FORMS]


def benchmark_spacy(data_directory: Path, work_directory: Path) -> tuple[Gate, list[Row]]:
    """Benchmark on regulations and arithmetic problems, with every fifth document held out."""
    rows = list(read_records([data_directory / "train" / "cfpb_regulations.jsonl.gz"]))
    rows += list(read_records([data_directory / "train" / "gsm8k.jsonl.gz"]))[:1500]
    train = [row for row in rows if compute_group_id(row, None) % 5]
    held_out = [row for row in rows if not compute_group_id(row, None) % 5]
    nlp = spacy.load("en_core_web_lg", enable=["ner"])
    gate = load_or_learn_gate(
        work_directory / "en",
        lambda: SpacyTeacher(nlp),
        train,
        entities=AMOUNT_LABELS,
        max_characters=2_000_000,
    )
    nlp.add_pipe(
        "pii_gate",
        first=True,
        config={"model": str(work_directory / "en"), "entities": AMOUNT_LABELS},
    )

    def make_finder(*disable: str) -> Finder:
        return lambda texts: [
            [(span.start_char, span.end_char) for span in doc.ents if span.label_ in AMOUNT_LABELS]
            for doc in nlp.pipe(texts, disable=disable, batch_size=64)
        ]

    return gate, [measure_form(make_finder("pii_gate"), make_finder(), held_out, AS_WRITTEN)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a directory with other/ and train/")
    parser.add_argument("--work", type=Path, default=Path("build/learn"))
    parser.add_argument("--only", default="es,da,en")
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    table = []
    for language in options.only.split(","):
        if language == "en":
            gate, rows = benchmark_spacy(options.data, options.work)
        else:
            gate, rows = benchmark_presidio(language, options.data, options.work)
        reported = {row["form"]: row for row in gate.calibration["forms"]}
        for row in rows:
            row["reported_lost_share"] = reported[row["form"]]["lost_share"]
            row["reported_examined_share"] = reported[row["form"]]["examined_share"]
            row["fitting_seconds"] = float((options.work / f"{language}.seconds").read_text())
            table.append({"language": language} | row)
    print(format_text({"learned_gates": table}))


if __name__ == "__main__":
    main()
