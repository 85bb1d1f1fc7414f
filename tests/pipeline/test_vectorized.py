"""Our decoder and embedder give spaCy's results, and fall back to spaCy for other architectures."""

import random

import numpy as np
import pytest
import spacy
from spacy.training import Example

from spacy_piigate.ner.embedder import Embedder
from spacy_piigate.ner.tokens import Tokens
from spacy_piigate.ner.vectorized import VectorizedNer

from ..helpers.support import get_entity_tuples
from ..helpers.texts import CLEAN, DATED, PATTERNS, PERSONAL

STOCK_MODELS = [name for name in spacy.util.get_installed_models() if not name.endswith("trf")]
WORDS = [
    *" ".join([*CLEAN[:2], *PERSONAL * 2, *PATTERNS[:3], DATED]).split(),
    "\n",
    "  ",
    "林",
    "Inc.",
]


def generate_docs(nlp, count):
    rng = random.Random(0)
    for _ in range(count):
        words = []
        for _ in range(rng.choice([1, 2, 6, 20])):
            start = rng.randrange(len(WORDS))
            words += WORDS[start : start + rng.randint(1, 6)]
        doc = nlp.make_doc(" ".join(words))
        for token in doc[1:]:
            token.is_sent_start = rng.choice([True, False, *[None] * 10])
        yield doc
    yield nlp.make_doc("The " + "Royal National United American " * 30 + "Society met.")


@pytest.mark.parametrize("name", sorted(STOCK_MODELS))
def test_entities_and_vectors_are_spacys(name):
    nlp = spacy.load(name, enable=["tok2vec", "ner"])
    ner, tok2vec, docs = nlp.get_pipe("ner"), nlp.get_pipe("tok2vec"), list(generate_docs(nlp, 120))
    actual = VectorizedNer.from_component(ner).predict(
        [(Tokens(doc), [(0, len(doc))]) for doc in docs]
    )
    assert actual == [[(e.start, e.end, e.label_) for e in doc.ents] for doc in ner.pipe(docs)]
    assert sum(map(len, actual)) > 100
    embedder = Embedder.from_model(tok2vec.model, nlp.vocab)
    for doc in docs[:10]:
        assert np.allclose(embedder(doc.copy()).tensor, tok2vec(doc).tensor, atol=1e-3)


def train_pipeline(**model):
    spacy.util.fix_random_seed(0)
    nlp = spacy.blank("en")
    nlp.add_pipe("ner", config={"model": {**spacy.pipeline.ner.DEFAULT_NER_MODEL, **model}})
    gold = {"entities": [(4, 15, "PERSON")]}
    examples = [Example.from_dict(nlp.make_doc(PERSONAL[3]), gold)]
    nlp.initialize(lambda: examples)
    for _ in range(25):
        nlp.update(examples)
    return nlp


@pytest.mark.parametrize("model", [{}, {"use_upper": False}, {"extra_state_tokens": True}])
def test_other_architectures_fall_back_to_spacy_and_are_unchanged(model, tmp_path):
    nlp = train_pipeline(**model)
    assert bool(VectorizedNer.from_component(nlp.get_pipe("ner"))) == (not model)
    expected = get_entity_tuples(nlp(PERSONAL[3]))
    weights = nlp.get_pipe("ner").to_bytes(exclude=["vocab"])
    nlp.add_pipe("pii_gate", first=True)
    assert get_entity_tuples(nlp(PERSONAL[3])) == expected != []
    assert nlp.get_pipe("ner").to_bytes(exclude=["vocab"]) == weights
    nlp.to_disk(tmp_path)
    assert get_entity_tuples(spacy.load(tmp_path)(PERSONAL[3])) == expected


def test_new_weights_are_used_immediately():
    nlp = train_pipeline()
    nlp.add_pipe("pii_gate", first=True)
    assert nlp(PERSONAL[3]).ents
    model = nlp.get_pipe("ner").model
    weights = model.to_bytes()
    for _ in range(30):
        nlp.update([Example.from_dict(nlp.make_doc(PERSONAL[3]), {"entities": []})])
    assert not nlp(PERSONAL[3]).ents
    model.from_bytes(weights)
    assert nlp(PERSONAL[3]).ents
