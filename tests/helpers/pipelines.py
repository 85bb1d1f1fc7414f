from functools import cache

import spacy


@cache
def load_shared_pipeline(name):
    """Load the model `name` once for each process. Callers must leave it unchanged."""
    return spacy.util.load_model(name)


def load_gated_pipeline(**config):
    nlp = spacy.load("en_core_web_sm")
    nlp.add_pipe("pii_gate", first=True, config=config)
    return nlp
