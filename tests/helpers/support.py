import json
import multiprocessing
from contextlib import contextmanager
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
_forked_functions = []


def to_tuples(results):
    return sorted((r.start, r.end, r.entity_type, round(float(r.score), 4)) for r in results)


def anonymize_with_stock(text, results):
    """Return `text` as presidio-anonymizer masks it for `results`."""
    from presidio_anonymizer import AnonymizerEngine

    return AnonymizerEngine().anonymize(text, results).text


def run_in_fork(function):
    """Call `function`, which is inherited instead of pickled, in a forked process."""
    with multiprocessing.get_context("fork").Pool(1, _forked_functions.append, [function]) as pool:
        return pool.apply_async(_call_forked_function).get(timeout=60)


def _call_forked_function():
    return _forked_functions[-1]()


def get_entity_tuples(doc):
    return [(e.start_char, e.end_char, e.label_) for e in doc.ents]


def write_jsonl(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def read_jsonl(text):
    return [json.loads(line) for line in text.splitlines()]


@contextmanager
def record_model_inputs(component):
    """Record the texts that the model of `component` runs on, in spaCy or in our own kernels."""
    from spacy_piigate.ner.embedder import Embedder
    from spacy_piigate.ner.vectorized import VectorizedNer

    texts, layers = [], list(component.model.walk())
    forward, embed, predict = component.model._func, Embedder.pipe, VectorizedNer.predict

    def record_forward(model, docs, is_train):
        texts.extend(doc.text for doc in docs)
        return forward(model, docs, is_train)

    def record_embed(embedder, docs, **options):
        texts.extend(doc.text for doc in docs if embedder._tables[0] in layers)
        return embed(embedder, docs, **options)

    def record_predict(ner, jobs):
        for tokens, runs in jobs if ner._lower in layers else ():
            texts.append("".join(tokens.doc[start:end].text_with_ws for start, end in runs))
        return predict(ner, jobs)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(component.model, "_func", record_forward)
        patch.setattr(Embedder, "pipe", record_embed)
        patch.setattr(VectorizedNer, "predict", record_predict)
        yield texts


@contextmanager
def record_forward_calls(module):
    calls = []
    hook = module.register_forward_hook(lambda *_: calls.append(1))
    try:
        yield calls
    finally:
        hook.remove()
