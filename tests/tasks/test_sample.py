import json
from collections import Counter

import pytest

from spacy_piigate.data.reader import read_records
from spacy_piigate.tasks.sample import get_domain, sample

from ..helpers.support import ROOT, read_jsonl, write_jsonl

RECIPE = ROOT / "configs/privasis_sample.yaml"
DOMAINS = ["research", "tech", "legal", "medical", "finance", "cooking"]
QUOTAS_OF_400 = {"research": 100, "tech": 100, "legal": 80, "medical": 60, "finance": 60}


def write_corpus(path, build_columns):
    """Write a corpus with 40% of its rows tagged `sales`, which the recipe weights by 0.05."""
    rows = (
        {
            "record": "x" * (100 if n % 7 == 0 else 600),
            "pii": True,
            "nemotron_personas_usa_uuid": n % 4999,
            "expected_domain": DOMAINS[n % 6],
            "sales": n % 5 < 2,
            **build_columns(DOMAINS[n % 6].title(), ["sales"] if n % 5 < 2 else []),
        }
        for n in range(6000)
    )
    return write_jsonl(path, rows)


def build_combined_columns(domain, tags):
    return {"record_tags": ", ".join([*tags, domain, *["tech"] * (domain == "Legal")])}


def build_separate_columns(domain, tags):
    return {"domain": domain, "tags": tags}


@pytest.mark.parametrize(
    ("build_columns", "options"),
    [
        (build_combined_columns, []),
        (build_separate_columns, ["--domain-column", "domain", "--tags-column", "tags"]),
    ],
)
def test_the_privasis_recipe_gives_a_weighted_sample_that_calibrate_rejects(
    piigate, tmp_path, build_columns, options
):
    source = write_corpus(tmp_path / "corpus.jsonl", build_columns)
    out = tmp_path / "privasis.jsonl"
    status, report, errors = piigate(
        "sample", source, "--recipe", RECIPE, "--size", 400, "-o", out, "--json", *options
    )
    assert status == 0, errors
    assert json.loads(report)["by_domain"] == QUOTAS_OF_400
    rows = read_jsonl(out.read_text())
    assert Counter(row["expected_domain"] for row in rows) == QUOTAS_OF_400
    assert len({row["nemotron_personas_usa_uuid"] for row in rows}) == 400
    assert {len(row["record"]) for row in rows} == {600}
    assert 0 < sum(row["sales"] for row in rows) < 30
    _, _, errors = piigate("calibrate", out, "--text-column", "record", "-o", tmp_path / "gate")
    assert "weighted sample" in errors


@pytest.mark.parametrize(
    ("value", "domain"),
    [
        ("notes, Legal, tech", "legal"),
        ("notes;tech|legal", "tech"),
        ('["notes", "legal"]', "legal"),
        (["hr", "Tech", "legal"], "tech"),
        ("food, legal", "legal"),
        (" Health, Safety ", "health, safety"),
        (7, "7"),
        ("paralegal", ""),
        (None, ""),
    ],
)
def test_the_domain_is_the_first_tag_that_has_a_quota(tmp_path, value, domain):
    (record,) = read_records([write_jsonl(tmp_path / "a.jsonl", [{"text": "a", "tags": value}])])
    quotas = {"Tech": 1, "legal": 1, "food": 0, "health, safety": 1, 7: 1}
    assert get_domain(record, "tags", quotas) == domain


def test_only_secondary_tags_give_the_weight(tmp_path):
    rows = [{"text": "a", "tags": tags} for tags in ("hr", "tech, hr")]
    records = read_records([write_jsonl(tmp_path / "a.jsonl", rows)])
    chosen = sample(
        records, 2, domain_column="tags", quotas={"hr": 1, "tech": 1}, tag_weights={"hr": 0}
    )
    assert [record.get("tags") for record in chosen] == ["hr"]
