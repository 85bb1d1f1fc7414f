"""Measures the figures in lite's model card, and the start-up times."""

import argparse
import importlib
import subprocess
import sys
import time
import timeit
from collections import Counter, defaultdict
from pathlib import Path
from statistics import mean
from typing import Any

from presidio_analyzer import AnalyzerEngine

from piigate_cli.report import format_text
from presidio_ext import GatedAnalyzerEngine
from presidio_ext.comparison import create_offline_baseline
from presidio_ext.redaction.analysis import analyze_texts
from spacy_piigate import Gate
from spacy_piigate.data.labelled import with_labels
from spacy_piigate.data.reader import read_records
from spacy_piigate.gate.entities import PII
from spacy_piigate.gate.rule import FOREIGN_THRESHOLD
from spacy_piigate.ranges import build_loss_predicate, sum_lengths
from spacy_piigate.scorers import FOREIGN
from spacy_piigate.tasks.evaluate import evaluate

from .losses import count_losses
from .workloads import build_stock_analyzer, load_workload

Table = list[dict[str, Any]]

BOTH_CLASSES = ("nemotron_pieces", "presidio_synth", "uner_ewt", "restaurant8k", "btc", "wnut17")
LABELLED = (*BOTH_CLASSES, "ubuntu_chat")
TRAFFIC = ("traffic_messages", "traffic_paragraphs", "dolly")
LANGUAGES = "es fr de nl it pt sv da nb fi pl cs sk sl hr hu ro tr id ms vi ca lt sq lb az la yo"

_TEMPLATES = (
    "The parcel was left with {}.",
    "{} rejected the claim.",
    "has {} seen the new rota?",
    '{{"reporter": "{}", "votes": 2}}',
    'level=warn reviewer="{}" queue=4',
    "{}",
)
_SHORT_NAMES = "Al Bo Jo Ty Wu Xu Yi Ana Ben Eli Eva Gus Ian Kai Kim Lou Mia Ned Raj Tom Uma Zoe"
# Model-written. Each case is the cross product of its templates and its names.
HARD_CASES = {
    "short names": (_TEMPLATES, f"{_SHORT_NAMES} {_SHORT_NAMES.lower()} {_SHORT_NAMES.upper()}"),
    "initials": (_TEMPLATES[:4], "AJ CJ DJ JB JP KC MJ RJ TJ J.R. A.K. T.S. J.D. E.B."),
    "title and initial": (("Dr. {} changed the dose.", "I was sent here by Mr. {}"), "B K M Q X Z"),
    "nicknames": (
        (
            "At school they all called him {}.",
            "Her friends know her as {}",
            "Just say {} sent you.",
        ),
        "Badger Biscuit Bubbles Buttons Chips Cricket Dash Goose Maverick Pepper Pip Rocket Smokey",
    ),
    "country initials": (
        ("Prices are higher in the {}.", "{} orders ship first.", "She left the {} for good."),
        "US U.S. USA U.S.A. UK U.K.",
    ),
}


def measure_separation(gate: Gate, data_directory: Path) -> Table:
    """Evaluate P(PII) alone, on whole texts."""
    corpora = {name: load_workload(data_directory, name) for name in BOTH_CLASSES}
    corpora["pooled"] = [row for rows in corpora.values() for row in rows]
    corpora["clinical_questions"] = list(
        with_labels(read_records([Path(__file__).with_name("clinical_questions.csv")]))
    )
    table = []
    for name, rows in corpora.items():
        # Count each text as a separate record.
        for index, row in enumerate(rows):
            row.group = index
        report = evaluate(gate.with_unit("document"), rows, entities=[PII])
        table.append(
            {
                "corpus": name,
                **{key: report[key] for key in ("texts", "with_pii", "auc", "ece")},
                "at_own_1%_skipped": report["at_miss_rates"][2]["clean_skipped"],
                **{key: report["at_threshold"][key] for key in ("miss_rate", "clean_skipped")},
            }
        )
    return table


def measure_name_windows(gate: Gate, data_directory: Path) -> dict[str, float]:
    """Return the ratio of each dev/ file that NER windows cover for PERSON and LOCATION."""
    ratios = {}
    for path in sorted((data_directory / "dev").glob("*.jsonl.gz")):
        texts = [record.text for record in read_records([path])]
        decisions = gate.decide(texts, ["PERSON", "LOCATION"])
        covered = sum(
            sum_lengths(d.ranges) for d in map(gate.add_ner_context, texts, decisions, strict=True)
        )
        ratios[f"{path.name.split('.')[0]}_share"] = covered / sum(map(len, texts))
    return ratios | {"mean_share": mean(ratios.values())}


def measure_losses(
    stock: AnalyzerEngine, gates: dict[str, Gate], data_directory: Path
) -> dict[str, Table]:
    table = []
    kept_counts: dict[tuple[str, str], Counter[bool]] = defaultdict(Counter)
    for corpus in (*LABELLED, *TRAFFIC):
        rows = load_workload(data_directory, corpus)
        texts = [row.record.text for row in rows]
        before = analyze_texts(stock, texts, "en")
        for name, gate in gates.items():
            gated = GatedAnalyzerEngine.wrap(stock, gate=gate)
            after, stats = analyze_texts(gated, texts, "en"), gated.stats
            counts = sum(map(count_losses, rows, before, after, strict=True), Counter())
            lost, spans = counts["labelled_lost"], counts["labelled"]
            table.append(
                {"corpus": corpus, "gate": name, "spans_found": spans, "lost": lost}
                | {"examined_share": 1 - stats.skipped_characters / stats.characters}
                | {"skipped": stats.skipped / len(rows)}
            )
            for text, results, gated_results in zip(texts, before, after, strict=True):
                is_lost = build_loss_predicate(
                    text, ((result.start, result.end) for result in gated_results)
                )
                for result in results:
                    kept_counts[result.entity_type, name][
                        not is_lost(result.start, result.end)
                    ] += 1
    by_type = [
        {"type": entity, "gate": name, "found": n.total(), "kept_share": n[True] / n.total()}
        for (entity, name), n in sorted(kept_counts.items())
        if n[False]
    ]
    return {"labelled_spans": table, "all_findings": by_type}


def measure_hard_cases(stock: AnalyzerEngine, gates: dict[str, Gate]) -> Table:
    """Count the names lost in `HARD_CASES`. Each text has one, so any finding is that name."""

    def filter_detected(analyzer: AnalyzerEngine, texts: list[str]) -> list[str]:
        results_by_text = analyze_texts(
            analyzer, texts, "en", entities=["PERSON", "LOCATION", "NRP"]
        )
        return [text for text, results in zip(texts, results_by_text, strict=True) if results]

    table = []
    for kind, (templates, names) in HARD_CASES.items():
        texts = filter_detected(
            stock, [template.format(name) for template in templates for name in names.split()]
        )
        lost = {
            f"lost_by_{name}": len(texts)
            - len(filter_detected(GatedAnalyzerEngine.wrap(stock, gate=g), texts))
            for name, g in gates.items()
        }
        table.append({"kind": kind, "stock_finds": len(texts), **lost})
    return table


def measure_language_check(gate: Gate, data_directory: Path) -> dict[str, str]:
    """Count the language check's errors on spaCy's example sentences and on English."""
    modules = (importlib.import_module(f"spacy.lang.{code}.examples") for code in LANGUAGES.split())
    foreign = [text for module in modules for text in module.sentences]
    english = [row.record.text for row in load_workload(data_directory, "traffic_messages")]
    column = gate.scorer.outputs.index(FOREIGN)
    passed = (gate.scorer.score(foreign)[:, column] <= FOREIGN_THRESHOLD).sum()
    flagged = (gate.scorer.score(english)[:, column] > FOREIGN_THRESHOLD).sum()
    return {
        "foreign_passed": f"{passed} of {len(foreign)}",
        "english_doubted": f"{flagged} of {len(english)}",
    }


def _time_in_subprocess(setup: str, statement: str) -> float:
    script = (
        f"from time import time\n{setup}\nstarted = time()\n{statement}\nprint(time() - started)"
    )
    return min(float(subprocess.check_output([sys.executable, "-c", script])) for _ in range(3))


def measure_speed(gate: Gate, data_directory: Path) -> dict[str, float]:
    messages, paragraphs = (
        [row.record.text for row in load_workload(data_directory, name)] for name in TRAFFIC[:2]
    )
    start_time = time.perf_counter()
    for text in messages:
        gate.decide([text])
    seconds_per_message = (time.perf_counter() - start_time) / len(messages)
    batched = min(timeit.repeat(lambda: gate.decide(paragraphs, gate.entities), number=1, repeat=3))
    command = [sys.executable, "-m", "piigate_cli", "--help"]
    return {
        "one_message_ms": 1000 * seconds_per_message,
        "characters_a_second": sum(map(len, paragraphs)) / batched,
        "import_and_load_seconds": _time_in_subprocess(
            "", "from spacy_piigate import Gate; Gate.load()"
        ),
        "entry_point_ms": 1000
        * _time_in_subprocess("import spacy", "import spacy_piigate.pipeline.factory"),
        "help_seconds": min(
            timeit.repeat(lambda: subprocess.check_output(command), number=1, repeat=3)
        ),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a directory with dev/")
    parser.add_argument(
        "others", nargs="*", type=Path, help="gate directories to compare with lite"
    )
    options = parser.parse_args()
    gates = {"lite": Gate.load()}
    gates |= {path.name: Gate.load(path).with_unit("span") for path in options.others}
    print(format_text({"speed": measure_speed(gates["lite"], options.data)}), flush=True)
    documents = [
        row.record.text for row in load_workload(options.data, "nemotron_documents") if row.pii
    ]
    for name, gate in gates.items():
        missed = sum(decision.skip for decision in gate.decide(documents))
        report = {
            "gate": name,
            "separation": measure_separation(gate, options.data),
            "name_windows": measure_name_windows(gate, options.data),
            "nemotron_documents_missed": f"{missed} of {len(documents)}",
        }
        print(format_text(report | measure_language_check(gate, options.data)), flush=True)
    stock = create_offline_baseline(GatedAnalyzerEngine.wrap(build_stock_analyzer("lg")))
    print(format_text({"hard_kinds": measure_hard_cases(stock, gates)}), flush=True)
    print(format_text(measure_losses(stock, gates, options.data)))


if __name__ == "__main__":
    main()
