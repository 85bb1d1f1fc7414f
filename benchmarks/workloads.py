"""The benchmarks' data and models."""

from pathlib import Path

from presidio_analyzer import AnalyzerEngine, AnalyzerEngineProvider, RecognizerResult

from presidio_ext.services import make_safe
from spacy_piigate.data.labelled import Labelled, with_labels
from spacy_piigate.data.reader import read_records

CONFIGS = Path(__file__).parent.parent / "configs"
_PUBLIC = "calls web judgments email dialogues chat logs structured".split()
WORKLOADS = {
    **{name: f"public/{name}" for name in _PUBLIC},
    "messages": "dev/traffic_messages",
    "paragraphs": "dev/traffic_paragraphs",
    "long": "dev/traffic_long",
    "all-PII": "dev/nemotron_documents",
}
# It needs the NER, the parser and the tagger, each of which is prepared on its first use.
WARM_UP_TEXT = (
    "Ask Dr. J. R. Byron of St. Helens, who is calling 020 7946 0958, or ada@example.org."
)

AnalyzerResults = list[RecognizerResult]


def load_workload(data_directory: Path, corpus: str) -> list[Labelled]:
    """Load the workload named `corpus`, or else the file of that name in dev/."""
    path = data_directory / f"{WORKLOADS.get(corpus, f'dev/{corpus}')}.jsonl.gz"
    return list(with_labels(read_records([path])))


def build_stock_analyzer(ner: str) -> AnalyzerEngine:
    """Build Presidio's default for "lg", or its transformers engine on dslim/bert-base-NER."""
    config = CONFIGS / "presidio_bert.yaml"
    analyzer = AnalyzerEngine() if ner == "lg" else AnalyzerEngineProvider(config).create_engine()
    analyzer.registry.recognizers = list(map(make_safe, analyzer.registry.recognizers))
    return analyzer
