"""`piigate sample`."""

from argparse import Namespace
from collections import Counter

from spacy_piigate.errors import GateError

from ..options import INPUT, RECIPE, ROW_OUTPUT, Options, Report, get_set_options, parse_pairs


def _parse_weights(value: str) -> dict[str, float]:
    return {name: float(weight) for name, weight in parse_pairs(value).items()}


SUMMARY = "draw a working set from a large corpus"
_SAMPLE: Options = {
    "--size": {"type": int, "default": 1000, "help": "default: 1000"},
    "--min-chars": {"type": int, "default": 0},
    "--max-chars": {"type": int},
    "--person-column": {"help": "keep one record for each value here"},
    "--domain-column": {"default": "domain"},
    "--quotas": {"type": _parse_weights, "help": "fractions by domain: legal=0.6,tech=0.4"},
    "--tags-column": {"default": "tags"},
    "--tag-weights": {"type": _parse_weights, "help": "odds by tag: sales=0.05,hr=0.5"},
}
OPTIONS: Options = INPUT | ROW_OUTPUT | _SAMPLE | RECIPE


def run(options: Namespace) -> Report:
    from spacy_piigate.data.writer import write_rows
    from spacy_piigate.tasks.sample import get_domain, sample

    from ..inputs import iter_records, open_sources

    names = (
        "size seed min_chars max_chars person_column domain_column quotas tags_column tag_weights"
    )
    sources = open_sources(options)
    sampled = sample(iter_records(options, sources), **get_set_options(options, *names.split()))
    if not sampled:
        raise GateError(
            "No row fits the sample. Check the length bounds, and the quotas' domain names."
        )
    write_rows((record.fields for record in sampled), options.output, sources)
    report: Report = {
        "asked": options.size,
        "drawn": len(sampled),
        "weighted": bool(options.quotas or options.tag_weights),
    }
    if options.quotas:
        domain_counts = Counter(
            get_domain(record, options.domain_column, options.quotas) for record in sampled
        )
        report["by_domain"] = {domain: domain_counts[domain.lower()] for domain in options.quotas}
    return report
