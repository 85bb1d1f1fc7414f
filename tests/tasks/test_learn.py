"""Learning a gate from a teacher. The Russian is model-written, and its names are invented."""

import csv
import json
import random
from collections import Counter
from contextlib import redirect_stdout
from dataclasses import replace
from io import StringIO
from itertools import islice
from pathlib import Path
from types import SimpleNamespace
from typing import ClassVar

import numpy as np
import pytest
import spacy
import yaml
from presidio_analyzer import EntityRecognizer, RecognizerResult
from spacy.training import Example

from piigate_cli import main
from presidio_ext.comparison import create_offline_baseline
from presidio_ext.provider import build_analyzer
from presidio_ext.server import create_app
from presidio_ext.teacher import PresidioTeacher
from spacy_piigate import Gate, GateError
from spacy_piigate.data.labelled import Labelled, Span, with_labels
from spacy_piigate.data.reader import read_records
from spacy_piigate.data.record import Record
from spacy_piigate.gate.guarantee import (
    compute_loss_bound_threshold,
    compute_min_records,
    compute_miss_rate_threshold,
)
from spacy_piigate.ranges import overlaps_any
from spacy_piigate.scorers.lite.words import TOKEN, compile_multiscript_token
from spacy_piigate.tasks.calibrate import calibrate
from spacy_piigate.tasks.learn import student, vocabulary
from spacy_piigate.tasks.learn.corpus import Corpus
from spacy_piigate.tasks.learn.forms import FORMS, transform_text
from spacy_piigate.tasks.learn.loop import POSITIVE
from spacy_piigate.tasks.learn.thresholds import Calibrator
from spacy_piigate.tasks.learn.training_stream import TrainingStream
from spacy_piigate.tasks.teacher import SpacyTeacher

from ..helpers.support import get_entity_tuples, read_jsonl, to_tuples, write_jsonl
from ..helpers.texts import CLEAN, PERSONAL, generate_labelled_rows

SYLLABLES = "ба ве го да же зи ко лу ми но пра ру се ти фе ха".split()
NOUNS = "отчёт счёт договор заказ график бюджет ответ список пакет акт образец план".split()
VERBS = "проверить подписать отправить исправить обновить отменить утвердить вернуть".split()
TIME_PHRASES = (
    "сегодня|завтра утром|как можно скорее|после обеда|на этой неделе|до конца месяца".split("|")
)
NAMED = "Нужно проверить отчёт, и это сделает Фезиков до конца месяца."
UNNAMED = "Нужно вернуть пакет, и это сделает наш отдел завтра утром."


def generate_russian(count, seed=0):
    """Yield texts with their entity spans. Half contain a person, and a few a town."""
    rng = random.Random(seed)
    for index in range(count):
        name = "".join(rng.choices(SYLLABLES, k=3)).title()
        before = f"Нужно {rng.choice(VERBS)} {rng.choice(NOUNS)}, и это сделает "
        subject = name + rng.choice(["ков", "ина", "ский"]) if index % 2 else "наш отдел"
        text = f"{before}{subject} {rng.choice(TIME_PHRASES)}."
        spans = [(len(before), len(before + subject), "PER")] * (index % 2)
        if index % 40 == 0:
            spans.append((len(text) + 7, len(text) + 7 + len(name) + 4, "LOC"))
            text += f" Город {name}град ждёт."
        yield text, spans


@pytest.fixture(scope="module")
def ru(tmp_path_factory):
    """Train a small pipeline, and learn a gate from it with `piigate fit`."""
    directory = tmp_path_factory.mktemp("ru")
    spacy.util.fix_random_seed(0)
    nlp = spacy.blank("ru")
    nlp.add_pipe("ner", config={"model": {"tok2vec": {"width": 32, "depth": 2}}})
    examples = [
        Example.from_dict(nlp.make_doc(t), {"entities": e}) for t, e in generate_russian(640, 1)
    ]
    optimizer = nlp.initialize(lambda: examples[:40])
    optimizer.learn_rate = 0.01
    for batch in spacy.util.minibatch(examples, 16):
        nlp.update(batch, sgd=optimizer)
    nlp.to_disk(directory / "ner")
    texts = [text for text, _ in generate_russian(1200)]
    notes_path = write_jsonl(directory / "notes.jsonl", [{"text": text} for text in texts])
    fit = ["fit", notes_path, "--teacher", directory / "ner", "--json"]
    options = [
        "--entities",
        "PERSON",
        "--answers",
        directory / "answers.jsonl",
        "-o",
        directory / "gate",
    ]
    with redirect_stdout(StringIO()) as out:
        assert main(list(map(str, fit + options))) == 0
    report, gate = json.loads(out.getvalue()), Gate.load(directory / "gate")
    return SimpleNamespace(
        directory=directory, nlp=nlp, texts=texts, fit=fit, report=report, gate=gate
    )


@pytest.fixture
def teacher_inputs(ru, monkeypatch):
    """Record the texts passed to any `SpacyTeacher`, and stub training with the `ru` scorer."""
    texts, findings = [], SpacyTeacher.iter_findings
    monkeypatch.setattr(
        SpacyTeacher, "iter_findings", lambda t, new: texts.extend(new) or findings(t, new)
    )
    monkeypatch.setattr(student, "train_scorer", lambda *_: ru.gate.scorer)
    return texts


def test_the_accept_threshold_depends_on_what_the_teacher_confirms(ru, tmp_path):
    assert ru.gate.accept_threshold == ru.report["accept_threshold"] == 0.9
    rows = [
        {"text": text, "spans": [{"start": a, "end": b, "label": "PERSON"} for a, b, _ in spans]}
        for text, spans in generate_russian(400, 3)
    ]
    # This teacher misses half of the names that the gate is confident of.
    for row in rows[1::4]:
        row["spans"] = []
    labelled = list(with_labels(read_records([write_jsonl(tmp_path / "rows.jsonl", rows)])))
    calibrator = Calibrator(replace(ru.gate, calibration=None), labelled, ["PERSON"], 0.95, 0)
    assert calibrator.calibrate(0.1, is_miss_rate=False)[0].accept_threshold == 0.999


def test_a_cyrillic_gate_meets_its_guarantee_on_new_text(ru):
    assert (ru.gate.language, ru.gate.scripts) == ("ru", ("Cyrillic",))
    assert ru.gate.scorer.outputs == ("PII", "PERSON", "FOREIGN")
    gated = spacy.load(ru.directory / "ner")
    settings = {"model": str(ru.directory / "gate"), "entities": ["PERSON"]}
    gated.add_pipe("pii_gate", first=True, config=settings)
    texts = [text for text, spans in generate_russian(400, 2) if all(s[2] == "PER" for s in spans)]
    docs = list(gated.pipe(texts))
    pairs = [
        (get_entity_tuples(a), get_entity_tuples(b))
        for a, b in zip(ru.nlp.pipe(texts), docs, strict=True)
    ]
    assert sum(bool(expected) for expected, _ in pairs) > 190
    assert sum(expected != actual for expected, actual in pairs) <= 2
    skipped = sum(doc._.pii_skipped for doc in docs) / len(docs)
    assert skipped > 0.4
    chosen = ru.report["at_loss_bounds"][0]
    assert chosen["lost_share"] < 0.02
    assert chosen["examined_share"] == ru.report["held_out"][0]["examined_share"] < 0.6
    assert ru.report["held_out"][0]["records"] >= compute_min_records(0.05, 0.95)


@pytest.mark.parametrize("form", FORMS)
def test_names_are_flagged_in_every_form(ru, form):
    named = [
        (text, spans[0][:2])
        for text, spans in generate_russian(200, 2)
        if "ждёт" not in text and spans
    ]
    rows = [transform_text(text, [name], FORMS[form]) for text, name in named]
    assert len(rows) == 100
    decisions = ru.gate.decide([text for text, _ in rows], ["PERSON"])
    assert all(
        overlaps_any(d.ranges, *name) for d, (_, [name]) in zip(decisions, rows, strict=True)
    )
    [reported] = [row for row in ru.report["forms"] if row["form"] == form]
    assert reported["lost_share"] == 0
    if form != "capitals":
        assert ru.gate.decide([FORMS[form](UNNAMED)], ["PERSON"])[0].skip


def test_a_miss_rate_is_stricter_than_the_same_loss_bound():
    rng = random.Random(0)
    scores, records = [rng.random() for _ in range(10_000)], [*range(1000)] * 10
    strict = compute_miss_rate_threshold(scores, records, 0.05, 0.95)
    # The minimum of ten uniform scores is below t with probability 1 - (1 - t) ** 10.
    assert 0.02 < 1 - (1 - strict) ** 10 < 0.05
    assert 5 * strict < compute_loss_bound_threshold(scores, records, 0.05, 0.95) < 0.05


@pytest.mark.parametrize("name", ["loss_bound", "miss_rate"])
def test_the_report_names_the_requested_guarantee(ru, teacher_inputs, piigate, tmp_path, name):
    options = [
        "--entities",
        "PERSON",
        "--answers",
        ru.directory / "answers.jsonl",
        "-o",
        tmp_path / "g",
    ]
    report = json.loads(piigate(*ru.fit, *options, f"--{name.replace('_', '-')}", 0.04)[1])
    assert {key: report[key] for key in {"loss_bound", "miss_rate"} & report.keys()} == {name: 0.04}
    assert name.replace("_", " ") in report["guarantee"]


def test_the_training_stream_has_a_finding_in_every_form():
    span = Span(8, 12, "PERSON", True, "PERSON", True)
    record = Record({"": "soy yo, José, el vecino"}, "", Path(), 1)
    rows = [Labelled(record, None, [span], group) for group in range(20)]
    stream = TrainingStream(rows, ["PII", "PERSON", "FOREIGN"]).iter_examples(
        lambda: "the other one"
    )
    positive_tokens = {
        token
        for example in islice(stream, 1000)
        for token, targets in zip(example.tokens, example.targets, strict=True)
        if targets[1] == POSITIVE
    }
    assert positive_tokens == {" José", " josé", " JOSÉ", " Jose", " jose", " JOSE"}


def test_transform_text_remaps_ranges():
    text, names = "Straße: José Ærø, हिन्दी 한국", [(8, 12), (13, 16)]
    transformed, ranges = transform_text(text, names, FORMS["no accents"])
    assert (transformed, ranges) == ("Strasse: Jose Aero, हिन्दी 한국", [(9, 13), (14, 18)])
    transformed, ranges = transform_text(text, names, FORMS["capitals"])
    assert [transformed[start:end] for start, end in ranges] == ["JOSÉ", "ÆRØ"]


def test_thresholds_cover_names_that_depend_on_capitalization(lite):
    texts = [f"We told Page about step {n} of the plan." for n in range(80)]
    span = Span(8, 12, "PERSON", True, "PERSON", True)
    rows = [Labelled(Record({"": t}, "", Path(), n), None, [span], n) for n, t in enumerate(texts)]
    gate, report = Calibrator(lite, rows, ["PERSON"], 0.95, 0).calibrate(0.05, is_miss_rate=False)
    decisions = gate.decide([text.lower() for text in texts], ["PERSON"])
    assert sum(not overlaps_any(decision.ranges, 8, 12) for decision in decisions) <= 4
    assert max(row["lost_share"] for row in report["forms"]) <= 0.05


@pytest.mark.parametrize(
    "text",
    [
        "Ми не знаємо, чи він вже був там, але вона також буде з нами.",
        "Това е много важно, защото те ще бъдат тук след един час.",
        "ask daniel okafor about it",
        "请把报告发给王小明",
    ],
)
def test_text_in_another_language_runs_the_ner(ru, text):
    [native, foreign] = ru.gate.decide_types([UNNAMED, text], ())
    assert native.skip
    assert foreign.reason == "other_language"


def test_the_gate_and_the_cache_store_no_corpus_words(ru):
    stored_bytes = b"".join(
        p.read_bytes() for p in [*ru.directory.glob("gate/*"), ru.directory / "answers.jsonl"]
    )
    words = {word for text in ru.texts[:100] for word in text.split() if len(word) > 3}
    words |= {word.lower() for word in words}
    # JSON may store Cyrillic as escapes.
    words |= {json.dumps(word)[1:-1] for word in words}
    assert len(words) > 200
    assert len(stored_bytes) > 100_000
    assert [word for word in words if word.encode() in stored_bytes] == []


def test_training_restores_random_state_and_thread_count():
    def get_state():
        generators = random.getstate(), np.random.get_state()[1].tolist()
        return generators, student.torch.get_rng_state().tolist(), student.torch.get_num_threads()

    before = get_state()
    with student._isolate_training_state(seed=7):
        assert get_state() != before
    assert get_state() == before


@pytest.mark.filterwarnings("error:pii_gate")
def test_a_teacher_processes_a_long_text_in_full_and_bypasses_the_gate():
    nlp = spacy.load("en_core_web_sm", enable=["ner"])
    nlp.add_pipe("pii_gate", first=True, config={"threshold": 1.0})
    text = "It is fine. " * 1800 + PERSONAL[3]
    [findings] = SpacyTeacher(nlp).iter_findings([text])
    assert [text[start:end] for start, end, _ in findings] == ["Robert Chen"]
    assert nlp.pipe_names == ["pii_gate", "ner"]


def test_a_private_pipelines_vectors_are_not_listed():
    nlp = spacy.blank("de")
    nlp.vocab.set_vector("Geheimname", np.ones(4, np.float32))
    nlp.meta |= {"author": "Explosion", "name": "core_news_md"}
    assert vocabulary.load_public_words(nlp, "de").words == [""]


def test_a_rare_word_never_trains_the_row_of_its_hash():
    public = vocabulary.PublicWords(["", "common", "rare"], np.eye(3, dtype=np.float32))
    lexicon = vocabulary.TrainingLexicon(public, {"common", "usual"})
    assert len({lexicon["usual"] for _ in range(20)}) == 1 < len({lexicon["x"] for _ in range(20)})
    words = vocabulary.HashedWords(public, lexicon)
    words(student.torch.tensor([1, 2])).sum().backward()
    assert words.hashed.weight.grad[lexicon.hash_to_bucket("common")].any()
    assert not words.hashed.weight.grad[lexicon.hash_to_bucket("rare")].any()


@pytest.fixture(scope="module")
def bilingual_config(ru):
    models = {"en": "en_core_web_sm", "ru": str(ru.directory / "ner")}
    nlp = {
        "nlp_engine_name": "spacy",
        "models": [{"lang_code": code, "model_name": name} for code, name in models.items()],
        "ner_model_configuration": {"labels_to_ignore": ["ORG", "LOC"]},
        "pii_gate": {"model": {"en": "lite", "ru": str(ru.directory / "gate")}},
    }
    path = ru.directory / "analyzer.yaml"
    path.write_text(yaml.dump({"supported_languages": ["en", "ru"], "nlp_configuration": nlp}))
    return path


def test_one_analyzer_takes_a_gate_for_each_language(bilingual_config):
    analyzer = build_analyzer(bilingual_config)
    stock = create_offline_baseline(analyzer)
    for language, named, clean in (("en", PERSONAL[3], CLEAN[0]), ("ru", NAMED, UNNAMED)):
        assert to_tuples(analyzer.analyze(named, language)) == to_tuples(
            stock.analyze(named, language)
        )
        assert analyzer.analyze(named, language)[0].entity_type == "PERSON"
        assert analyzer.analyze(clean, language) == []
    assert analyzer.stats.summarize()["reasons"]["below_threshold"] == 2
    reply = (
        create_app(bilingual_config)
        .test_client()
        .post("/analyze", json={"text": NAMED, "language": "ru"})
    )
    assert [NAMED[hit["start"] : hit["end"]] for hit in reply.json] == ["Фезиков"]


def test_a_learned_gate_runs_the_ner_for_the_pii_type(bilingual_config):
    analyzer = build_analyzer(bilingual_config)
    analyzer.analyze(UNNAMED, "ru", entities=["PII"])
    assert analyzer.stats.summarize()["reasons"] == {"unknown_type": 1}


def test_a_multilingual_teacher_requires_a_language(bilingual_config):
    with pytest.raises(GateError, match="--language"):
        PresidioTeacher(bilingual_config)
    teacher = PresidioTeacher(bilingual_config, "ru")
    assert teacher.labels == {"PERSON"}
    assert list(teacher.iter_findings([NAMED])) == [[(37, 44, "PERSON")]]
    # An IP address is a pattern's finding, which a gate cannot lose.
    assert list(teacher.iter_findings([f"{UNNAMED} 10.0.0.1"])) == [[]]


class BilledRecognizer(EntityRecognizer):
    calls: ClassVar = Counter()

    def __init__(self, supported_language="en", **_):
        super().__init__(["STATIONERY"], "BilledRecognizer", supported_language)

    def load(self):
        pass

    def analyze(self, text, entities, nlp_artifacts=None):
        self.calls[text] += 1
        starts = (start for word in ("invoice", "ticket") if (start := text.find(word)) >= 0)
        return [RecognizerResult("STATIONERY", start, start + 6, 0.9) for start in starts]


def test_a_billed_recognizer_with_a_custom_label_runs_once_per_text(
    piigate, small_config, tmp_path, monkeypatch
):
    # Two fixed words are learned in far fewer steps than the default minimum.
    monkeypatch.setattr(student, "_MIN_STEPS", 120)
    config = yaml.safe_load(small_config.read_text())
    config["nlp_configuration"]["pii_gate"] = {
        "model": str(tmp_path / "gate"),
        "skip": ["BilledRecognizer"],
        "may_miss": ["LOCATION", "DATE_TIME", "NRP"],
    }
    config["recognizer_registry"] = {
        "supported_languages": ["en"],
        "recognizers": [{"name": "BilledRecognizer", "type": "predefined"}],
    }
    (tmp_path / "analyzer.yaml").write_text(yaml.dump(config))
    texts = [row["text"] for row in generate_labelled_rows(1600)]
    notes_path = write_jsonl(tmp_path / "notes.jsonl", [{"text": text} for text in texts * 2])
    status, out, err = piigate(
        "fit", notes_path, "--teacher", tmp_path / "analyzer.yaml", "-o", tmp_path / "gate"
    )
    assert status == 0, err
    assert BilledRecognizer.calls == Counter(texts)
    assert "teacher: 100%" in err
    assert "guaranteed types: PERSON, STATIONERY" in out
    analyzer = build_analyzer(tmp_path / "analyzer.yaml")
    clean = "I need the form team to fix the form."
    BilledRecognizer.calls.clear()
    results = analyzer.analyze("Please ask Sarah Whitcombe to print the ticket.", "en")
    assert {result.entity_type for result in results} == {"PERSON", "STATIONERY"}
    assert analyzer.analyze(clean, "en") == []
    assert clean not in BilledRecognizer.calls


def test_a_type_with_too_few_findings_is_never_skipped(ru, teacher_inputs, piigate, tmp_path):
    status, out, _ = piigate(*ru.fit, "-o", tmp_path / "gate")
    assert status == 0
    assert "LOCATION is in" in json.loads(out)["not_learned"]
    assert sorted(teacher_inputs) == sorted(set(ru.texts))
    gate = Gate.load(tmp_path / "gate")
    assert [gate.decide([UNNAMED], t)[0].skip for t in (["PERSON"], ["LOC"], None)] == [1, 0, 0]
    scan = ["scan", ru.fit[1], "--model", tmp_path / "gate"]
    assert "cannot rule out LOCATION" in piigate(*scan)[2]
    assert piigate(*scan, "--may-miss", "LOCATION")[0] == 0


def test_the_cache_is_reused_after_a_failed_or_interrupted_run(
    ru, teacher_inputs, piigate, tmp_path
):
    fit = [*ru.fit, "-o", tmp_path / "gate", "--answers", answers := tmp_path / "answers.jsonl"]
    status, _, err = piigate(*fit, "--entities", "LOCATION")
    assert status == 2
    assert "characters of such text would do" in err
    assert not (tmp_path / "gate").exists()
    content = answers.read_bytes()
    answers.write_bytes(content[:-10])
    teacher_inputs.clear()
    assert piigate(*fit, "--entities", "PERSON")[0] == 0
    assert len(teacher_inputs) == len(json.loads(content.splitlines()[-1])["findings"])
    teacher_inputs.clear()
    assert piigate(*fit, "--entities", "PERSON")[0] == 0
    assert not teacher_inputs


@pytest.mark.parametrize("characters", [0, 15_000])
def test_a_cache_with_size_and_timing_fields_is_read(
    ru, teacher_inputs, piigate, tmp_path, characters
):
    """Read the extra fields that version 0.3 wrote."""
    lines = read_jsonl((ru.directory / "answers.jsonl").read_text())
    timed = {"characters": characters, "seconds": {"total": 0.1}}
    answers = write_jsonl(tmp_path / "answers.jsonl", [line | timed for line in lines])
    options = ["--entities", "PERSON", "--answers", answers, "-o", tmp_path / "gate"]
    assert piigate(*ru.fit, *options)[0] == 0
    assert not teacher_inputs


def test_a_learned_gate_supports_only_its_learned_types(ru):
    assert ru.gate.decide([UNNAMED], ["PERSON"])[0].skip
    for requested in (None, ["PII"], ["PERSON", "EMAIL_ADDRESS"]):
        [decision] = ru.gate.decide([UNNAMED], requested)
        assert (decision.reason, decision.ranges) == ("unknown_type", ((0, len(UNNAMED)),))
    settings = {"model": str(ru.directory / "gate"), "entities": ["PII"]}
    with pytest.raises(GateError, match="learned only PERSON"):
        spacy.load(ru.directory / "ner").add_pipe("pii_gate", first=True, config=settings)


def test_calibrating_on_whole_texts_adds_no_supported_type(ru, tmp_path):
    rows = [{"text": text, "pii": bool(spans)} for text, spans in generate_russian(200, 3)]
    labelled = with_labels(read_records([write_jsonl(tmp_path / "a.jsonl", rows)]))
    gate = calibrate(ru.gate, labelled, 0.05)
    assert [gate.supports_type(name) for name in ("PERSON", "EMAIL_ADDRESS", "PII")] == [
        True,
        False,
        False,
    ]


def test_false_alarms_do_not_lower_the_threshold(lite):
    texts = [f"We told Sarah Whitcombe about step {n} of the plan." for n in range(100)]
    name, false_alarm = (Span(*s, "PERSON", True, "PERSON", True) for s in [(8, 23), (24, 29)])
    rows = [
        Labelled(Record({"": text}, "", Path(), n), None, [false_alarm if n < 20 else name], n)
        for n, text in enumerate(texts)
    ]
    calibrator = Calibrator(lite, rows, ["PERSON"], 0.95, 20)
    before = calibrator.calibrate(0.05, is_miss_rate=False)[0].thresholds["PERSON"]
    calibrator.run_review(None, lambda contexts: [[] for _ in contexts])
    gate, report = calibrator.calibrate(0.05, is_miss_rate=False)
    assert report["false_alarms"] == 20
    assert gate.thresholds["PERSON"] == pytest.approx(0.5, abs=1e-3)
    assert before < 0.1


def test_fit_reads_the_marks_of_a_review(ru, teacher_inputs, piigate, tmp_path):
    fit = [*ru.fit, "--entities", "PERSON", "-o", tmp_path / "gate"]
    fit += [
        "--answers",
        ru.directory / "answers.jsonl",
        "--review",
        review := tmp_path / "review.csv",
    ]
    assert json.loads(piigate(*fit)[1])["reviewed"] == 0
    rows = list(csv.DictReader(review.read_text().splitlines()))
    review.write_text("real,key\n" + "".join(f"no,{row['key']}\n" for row in rows))
    assert json.loads(piigate(*fit)[1])["false_alarms"] == len(rows) == 50
    assert not teacher_inputs


@pytest.mark.parametrize(
    ("options", "texts", "message"),
    [
        (["--entities", "PERSONS"], None, "Unknown label of this teacher"),
        (["--miss-rate", "0.001"], None, "Learning needs at least"),
        (["--loss-bound", "0"], None, "between 0 and 1"),
        (["--loss-bound", "0.05", "--miss-rate", "0.05"], None, "not both"),
        (["--review", "review.csv"], None, "--answers"),
        (["--answers", "notes.jsonl"], None, "other than this teacher's answers"),
        (["--answers", "gate/answers.jsonl"], None, "beside it"),
        (["--language", "es"], None, "not 'es'"),
        (["--model", "qwen"], None, "for fitting a head"),
        (["-o", "."], None, "other than a gate"),
        (["-o", "notes.jsonl/gate"], None, "notes.jsonl"),
        (["--teacher", "no_such_model"], None, "cannot load"),
        ([], [NAMED] * 1000, "in 1 records"),
        ([], [f"请把第{n}份报告发给王小明，谢谢。" for n in range(1000)], "spaces between words"),
    ],
)
def test_invalid_input_fails_before_the_teacher_runs(
    ru, teacher_inputs, piigate, tmp_path, monkeypatch, options, texts, message
):
    monkeypatch.chdir(tmp_path)
    notes_path = write_jsonl(
        tmp_path / "notes.jsonl", [{"text": text} for text in texts or ru.texts]
    )
    before = notes_path.read_bytes()
    status, _, err = piigate("fit", "notes.jsonl", *ru.fit[2:], "-o", "gate", *options)
    assert status == 2
    assert message in err
    assert not teacher_inputs
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]


def test_records_are_sampled_and_split_whole(tmp_path):
    rows = [{"text": f"text {n} " * 5, "doc": n % 300} for n in range(1500)]
    corpus = Corpus(read_records([write_jsonl(tmp_path / "a.jsonl", rows)]), None, 30_000, 0)
    assert 29_000 < sum(map(len, corpus.texts)) <= 30_000
    training, held_out, _ = corpus.split([], 10)
    docs = [
        Counter(int(r.record.text.split()[1]) % 300 for r in part) for part in (training, held_out)
    ]
    assert not docs[0].keys() & docs[1].keys()
    assert {*docs[0].values(), *docs[1].values()} == {5}


@pytest.mark.parametrize("is_correlated", [False, True])
def test_the_guarantee_holds_for_correlated_findings_in_a_record(is_correlated):
    rng, thresholds = np.random.default_rng(0), []
    for _ in range(300):
        records = np.arange(170).repeat(rng.integers(1, 30, 170))
        scores = rng.random(170)[records] if is_correlated else rng.random(len(records))
        thresholds.append(compute_loss_bound_threshold(scores, records, 0.05, 0.95))
    # Scores are uniform, so a threshold equals its loss ratio.
    assert np.mean(np.array(thresholds) > 0.05) <= 0.05
    assert np.median(thresholds) > (0.005 if is_correlated else 0.025)


def test_too_few_records_give_a_threshold_that_skips_nothing():
    needed = compute_min_records(0.05, 0.95)
    thresholds = [
        compute_loss_bound_threshold([0.9] * n, range(n), 0.05, 0.95) for n in (needed - 1, needed)
    ]
    assert thresholds == [0, pytest.approx(0.9)]


def test_words_in_other_scripts_are_not_split():
    text = "Фезиков знает, हिन्दी भाषा। 한국어 كتاب، Αθήνα"
    words = [token.strip() for token in compile_multiscript_token().findall(text)]
    assert words == "Фезиков знает , हिन्दी भाषा । 한국어 كتاب ، Αθήνα".split()
    assert compile_multiscript_token().findall(PERSONAL[1]) == TOKEN.findall(PERSONAL[1])
