"""`piigate scan`."""

from argparse import Namespace

from ..options import INPUT, ONE_GATE, ROW_OUTPUT, Options, Report

SUMMARY = "add P(PII), the decision and its reason to each row"
OPTIONS: Options = INPUT | ROW_OUTPUT | ONE_GATE


def run(options: Namespace) -> Report:
    from spacy_piigate.data.writer import write_rows
    from spacy_piigate.gate.stats import Stats
    from spacy_piigate.tasks.scan import scan

    from ..inputs import get_gate_settings, iter_records, load_guard, open_sources

    sources, stats = open_sources(options), Stats()
    rows = iter_records(options, sources)
    resolver = load_guard(options, get_gate_settings(options))
    scanned = scan(resolver.gate, rows, options.entities, stats, resolver.may_miss, resolver.types)
    write_rows(scanned, options.output, sources)
    return stats.summarize()
