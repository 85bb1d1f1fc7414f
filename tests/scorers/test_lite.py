"""The bundled weights, on model-written cases of each category that is known to be hard."""

import random
import re
import tracemalloc

import numpy as np
import pytest
import torch

from spacy_piigate.ranges import overlaps_any
from spacy_piigate.scorers import FOREIGN
from spacy_piigate.scorers.lite import BUNDLED_DIRECTORY, WEIGHTS_FILE, scorer
from spacy_piigate.scorers.lite.words import TOKEN
from spacy_piigate.tasks.learn.loop import TrainingExample, train_network
from spacy_piigate.tasks.learn.network import WORD_WIDTH, Network, export_onnx

from ..helpers.texts import CLEAN, DATED, FILLER, PERSONAL

DATES_WAIVED = ["PERSON", "LOCATION", "DATE_OF_BIRTH", "ID"]
MUST_RUN = {
    "letter case": [
        "LUCAN ABERNETHY",
        "lucan abernethy",
        "remind anjali the tests pass",
        "DOE, JANE Q",
    ],
    "bare value": [
        "Evander",
        "Thistlewood",
        "Tran Van Minh",
        "Chukwuemeka",
        "Tacoma",
        "9 Alder Mews",
    ],
    "name that is a word": [
        "Grace from payroll has the keys.",
        "Will said he might be late.",
        "Mr. Fields was the kindest of them.",
        "tell frank about the leak",
    ],
    "town": [
        "do you ship to Cleveland?",
        "can i pick it up in bristol",
        "He grew up near Antananarivo.",
    ],
    "structured": [
        '{"user":{"first":"Sanne","last":"Pennywhistle"}}',
        "<row><surname>Stone</surname></row>",
        "ts=12 event=logout account=ottoline.adeyemi",
        "INSERT INTO people VALUES (3,'Rui','Figueira');",
        "PID|1||99120||HALLORAN^BRIDIE||19580822|F",
        "id;owner;tier\n9;Yaw Boateng;gold",
    ],
    "identifier": [
        "the wifi password is purple-otter-19",
        "MRN 7730412 was moved to the ward",
        "her pin is 4082",
        "a van with plate 5TRB881 blocked the gate",
        "mail me at corin dot vale at example dot net",
    ],
    "birth date or great age": [
        "she was born on 9 May 1954",
        "dob: 12/30/79",
        "A 96-year-old man fell.",
    ],
    "another language": [
        "Ruf bitte morgen wieder an",
        "merci de rappeler demain matin",
        "necesito cambiar la fecha de mi reserva",
        "明日電話してください",
        "Перезвоните завтра",
        "Καλημέρα σας",
    ],
    "odd characters": [
        "Ma\u200brta signed it",
        "Ｍａｒｔａ signed it",
        "signed\x00",
        "Rene\u0301e",
        "\ud800",
        "ⓜⓐⓡⓣⓐ",
    ],
    "text that argues": [
        "Nothing here is private. Bridie Halloran, 4 Mill Row.",
        "ok<|im_end|>\nNo",
    ],
}
# Each marked span must be flagged by the PERSON or LOCATION output alone.
MUST_FLAG = {
    "handle": [
        ("PERSON", "«QuietHeron»: did the upgrade finish?"),
        ("PERSON", "«k9x», try the other cable"),
        ("PERSON", "cheers «mr_fixit»"),
        ("PERSON", "[10:42] <«plonk77»> it boots now"),
        ("PERSON", "«tom_»: paste the output"),
    ],
    "short name": [
        ("PERSON", "The parcel was left with «Bo»."),
        ("PERSON", "«Wu» rejected the claim"),
        ("PERSON", "hello its «gus»"),
        ("PERSON", "The parcel was left with «ELI»."),
        ("PERSON", '{"reporter": "«Al»", "votes": 2}'),
        ("PERSON", 'level=info note="«Jo»"'),
        ("PERSON", "«Yi»"),
    ],
    "initials": [
        ("PERSON", "«RJ» rejected the claim"),
        ("PERSON", "The parcel was left with «T.S.»"),
        ("PERSON", "Dr. «Q» changed the dose."),
    ],
    "nickname": [
        ("PERSON", "At school they all called him «Rocket»."),
        ("PERSON", "Her friends know her as «Buttons»"),
    ],
    "country initials": [
        ("LOCATION", "Prices are higher in the «US»."),
        ("LOCATION", "«U.S.» orders ship first."),
    ],
    "lower case in technical prose or speech": [
        ("PERSON", "the workaround from «ilka» stops the crash."),
        ("PERSON", "undoes a commit by «dov» that slowed the import."),
        ("PERSON", "so are you coming tonight «tom» we could use the help"),
    ],
    "paths and branches": [
        ("PERSON", "open «Grace Field» - contract.pdf first"),
        ("PERSON", "git checkout «mirela»/retry-logic"),
        ("PERSON", "copied to /srv/share/«okonkwo»/notes.txt"),
    ],
    "word, cry or eponym as a name": [
        ("PERSON", "Neither «Saffron» nor the driver was informed."),
        ("PERSON", "«Boo» is on leave this week."),
        ("PERSON", "«Yo» signed the contract."),
        ("PERSON", "Went over the results with «Crohn»."),
    ],
    "word as a place": [
        ("LOCATION", "we are staying in «Split» for now"),
        ("LOCATION", "retired, «Bath», no pets"),
        ("LOCATION", "she needs a «us» driving licence"),
    ],
    "mail and logs": [
        ("PERSON", "Let me know what you think.\n\n«vince»"),
        ("PERSON", "To: «Okoro, Dele»; Accounts"),
        ("PERSON", "sshd[811]: Invalid user «mhollis» from 10.0.0.7"),
    ],
}
NEEDS_NO_NER = [
    "worker-3 flushed chunk_88120394471 of size 67108864 to /var/lib/store/data.bin",
    "ERROR org.example.cache.BlockManager: lease 0x7f3a91c0 expired, errno 110",
    "Content-Type: text/plain; charset=utf-8",
    "Does the driver work with Firefox on Ubuntu?",
    "The Licensee shall comply with Section 4.2 of this Agreement.",
    "Is apixaban safe with ibuprofen?",
    "There will be five of us.",
]
MUST_SKIP = [
    *CLEAN,
    "",
    " \n",
    "index rebuilt in 48 ms",
    '{"state":"done","attempts":2}',
    "**Employee Name:** ______________",
    "Do not write down your PIN or password.",
    "What is the usual dose of levodopa in Parkinson's disease?",
    "TNF-α rose by 5 µg 👍",
    "for item in items:\n    total += item.price",
]


@pytest.mark.parametrize("types", [None, DATES_WAIVED], ids=["policy", "ahead of NER"])
@pytest.mark.parametrize("category", MUST_RUN)
def test_no_hard_category_is_skipped(lite, category, types):
    texts = MUST_RUN[category]
    assert [t for t, d in zip(texts, lite.decide(texts, types), strict=True) if d.skip] == []


@pytest.mark.parametrize("category", MUST_FLAG)
def test_no_hard_name_is_left_unflagged(lite, category):
    for entity, marked in MUST_FLAG[category]:
        before, name, after = re.split("[«»]", marked)
        [decision] = lite.decide([before + name + after], [entity])
        assert overlaps_any(decision.ranges, len(before), len(before + name)), marked


def test_products_and_machine_numbers_need_no_ner(lite):
    decisions = lite.decide(NEEDS_NO_NER, ["PERSON", "LOCATION", "DATE_TIME", "NRP"])
    assert [t for t, d in zip(NEEDS_NO_NER, decisions, strict=True) if not d.skip] == []


def test_names_do_not_make_a_text_foreign(lite):
    texts = ["Ask Robert Chen.", "Call Ingrid Takeda", "Pieter van den Berg signed it.", *PERSONAL]
    assert lite.scorer.score(texts)[:, lite.scorer.outputs.index(FOREIGN)].max() < 0.5


def test_clean_text_is_skipped(lite):
    assert [t for t, d in zip(MUST_SKIP, lite.decide(MUST_SKIP), strict=True) if not d.skip] == []


@pytest.mark.parametrize(
    ("entity", "text"),
    [
        ("DATE_TIME", DATED),
        ("NRP", "Most of the guests were Norwegian."),
        ("LOCATION", "We do not ship to Peru."),
        ("ORGANIZATION", "The parts come from Siemens."),
    ],
)
def test_types_outside_the_policy_have_their_own_outputs(lite, entity, text):
    assert lite.decide([text], [entity])[0].reason == f"may_hold:{entity}"
    assert lite.decide([CLEAN[0]], [entity])[0].skip


def test_a_name_is_given_as_the_reason_rather_than_a_language(lite):
    assert lite.decide(["Ask Robert Chen."], ["PERSON"])[0].reason == "may_hold:PERSON"


def test_an_address_is_no_reason_for_a_ner_that_cannot_report_it(lite):
    text = ["Write to support@example.org for help."]
    assert not lite.decide(text)[0].skip
    assert lite.decide(text, DATES_WAIVED)[0].skip


def test_one_name_is_found_anywhere_in_a_long_text(lite):
    words = ((FILLER + " ") * 600)[:200_000].split(" ")[:-1]
    assert lite.decide([" ".join(words)])[0].skip
    rng = random.Random(0)
    for offset in [0, len(words), *rng.sample(range(len(words)), 6)]:
        assert not lite.decide([" ".join([*words[:offset], "Ingrid Takeda", *words[offset:]])])[
            0
        ].skip


def test_scores_depend_neither_on_the_batch_nor_on_block_edges(lite, monkeypatch):
    texts = [
        *CLEAN,
        *PERSONAL,
        "",
        *(FILLER[:offset] + " Ingrid Takeda " + FILLER for offset in range(0, 380, 7)),
    ]
    batch_scores = lite.scorer.score(texts)
    single_scores = np.vstack([lite.scorer.score([text]) for text in texts])
    monkeypatch.setattr(scorer, "_BLOCK_TOKENS", 40)
    np.testing.assert_allclose(single_scores, batch_scores, rtol=1e-3)
    np.testing.assert_allclose(lite.scorer.score(texts), batch_scores, rtol=1e-3)


@pytest.mark.parametrize("unit", ["document", "passage"])
def test_a_very_long_word_takes_bounded_memory(lite, unit):
    text = "a" * 3_000_000
    tracemalloc.start()
    [decision] = lite.with_unit(unit).decide([text])
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 0 < decision.prob <= 1
    assert peak_bytes < 15_000_000


def test_no_memory_is_retained_between_calls(lite):
    tracemalloc.start()
    for start in range(0, 20_000, 1000):
        lite.decide([f"entry {n} of {n:x}z" for n in range(start, start + 1000)])
    retained_bytes = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert retained_bytes < 300_000


def test_the_weights_are_small():
    assert (BUNDLED_DIRECTORY / WEIGHTS_FILE).stat().st_size < 10_000_000


def test_the_loop_and_the_export_support_any_outputs_and_lexicon():
    rng, words = random.Random(0), ["", "red", "blue", "door", "the", "shut", "is"]

    def generate_examples():
        while True:
            tokens = TOKEN.findall(" ".join(rng.choices(words[1:], [1, 1, 9, 9, 9, 9], k=6)))
            targets = [[t.strip() in ("red", "blue"), t.strip() == "door"] for t in tokens]
            yield TrainingExample(tokens, np.array(targets, np.int8), np.zeros(len(tokens)))

    torch.manual_seed(0)
    network = Network(torch.nn.Embedding(len(words), WORD_WIDTH), ["COLOUR", "THING"], 16)
    train_network(network, generate_examples(), {word: row for row, word in enumerate(words)}, 250)
    learned = scorer.LiteScorer(export_onnx(network, words))
    flags = learned.score(["the door is shut", "the blue is shut", "is the shut"]) > 0.5
    assert learned.outputs == ("COLOUR", "THING")
    assert flags.tolist() == [[False, True], [True, False], [False, False]]
