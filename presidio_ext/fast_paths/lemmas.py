"""Lemmas for less than tagging a whole text: bounds for any tag, and tags for a few tokens."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from spacy.lang.en.lemmatizer import EnglishLemmatizer
from spacy.pipeline import AttributeRuler, DependencyParser
from spacy.pipeline.edit_tree_lemmatizer import EditTreeLemmatizer
from spacy.pipeline.lemmatizer import Lemmatizer
from spacy.tokens import Doc

from spacy_piigate.batching import iter_batches
from spacy_piigate.ner.embedder import vectorize_tok2vec
from spacy_piigate.ner.pipeline_info import Component, get_receptive_field
from spacy_piigate.ner.tokens import DocExcerpt, Tokens
from spacy_piigate.pipeline.language import with_components
from spacy_piigate.ranges import Range, get_length

# A convolutional tagger sees four tokens on each side, but the parser sees further.
_PARSER_MARGIN_TOKENS = 12
_BATCH_TOKENS = 2048
_PARTS_OF_SPEECH = ("noun", "verb", "adj", "adv", "punct")


class LemmaBounds:
    """Every lemma that spaCy's English pipelines could give a word, whatever its tag."""

    def __init__(self, lemmatizer: Any, assigned: Iterable[tuple[Any, str]]) -> None:
        """Pair, in `assigned`, each attribute rule's test of a word with the lemma that it sets."""
        rules, exceptions = (
            lemmatizer.lookups.get_table(name, {}) for name in ("lemma_rules", "lemma_exc")
        )
        self._rules = {tuple(rule) for part in _PARTS_OF_SPEECH for rule in rules.get(part, ())}
        self._endings = tuple(old for old, _ in self._rules)
        self._irregular: dict[str, set[str]] = {}
        irregular = [
            (word, lemma)
            for p in _PARTS_OF_SPEECH
            for word, lemmas in exceptions.get(p, {}).items()
            for lemma in lemmas
        ]
        self._by_pattern: list[tuple[re.Pattern[str], str]] = []
        for test, lemma in (*irregular, *assigned):
            if isinstance(test, str) or "IN" in test:
                for word in [test] if isinstance(test, str) else test["IN"]:
                    self._irregular.setdefault(word, set()).add(lemma.lower())
            else:
                # A test of another kind may pass for any word.
                pattern = test.get("REGEX")
                self._by_pattern.append(
                    (re.compile(pattern if isinstance(pattern, str) else ""), lemma.lower())
                )

    @classmethod
    def from_components(cls, components: Sequence[Component]) -> LemmaBounds | None:
        """Return None unless lemmas come from the English rule lemmatizer and attribute rules."""
        lemmatizers = [c for _, c in components if isinstance(c, Lemmatizer | EditTreeLemmatizer)]
        if [(type(c), getattr(c, "mode", 0)) for c in lemmatizers] != [(EnglishLemmatizer, "rule")]:
            return None
        assigned = [
            (pattern[rule["index"]].get("LOWER", {}), rule["attrs"]["LEMMA"])
            for rule in _list_attribute_rules(components)
            for pattern in rule["patterns"]
            if "LEMMA" in rule["attrs"]
        ]
        return cls(lemmatizers[0], assigned)

    def get_lemmas(self, word: str) -> set[str]:
        """Return a superset of the lemmas of a lower-case `word`."""
        rules = self._rules if word.endswith(self._endings) else ()
        forms = {word.removesuffix(old) + new for old, new in rules if word.endswith(old)}
        forms.update(lemma for pattern, lemma in self._by_pattern if pattern.search(word))
        return {word, *forms, *self._irregular.get(word, ())} - {""}


class SparseTagger(NamedTuple):
    """`nlp` gives stock's lemmas, letter case aside, from `margin` tokens on each side.

    It is None for a tagger, such as a transformer's, that must see the whole text.
    """

    bounds: LemmaBounds | None
    nlp: Any = None
    margin: int = 0

    @classmethod
    def from_components(cls, nlp: Any, components: Sequence[Component]) -> SparseTagger | None:
        bounds, rules = LemmaBounds.from_components(components), _list_attribute_rules(components)
        if (models := _select_models(components)) and not get_receptive_field(nlp, models):
            return cls(bounds) if bounds else None
        tests = "".join(str(rule["patterns"]) for rule in rules if set(rule["attrs"]) != {"DEP"})
        margin = _PARSER_MARGIN_TOKENS
        if "DEP" not in tests.upper() and "SENT_START" not in tests.upper():
            components = [pair for pair in components if not isinstance(pair[1], DependencyParser)]
            # An attribute rule may test a few adjacent words.
            length = max(
                (len(pattern) for rule in rules for pattern in rule["patterns"]), default=1
            )
            margin = (get_receptive_field(nlp, _select_models(components)) or 0) + length - 1
        return cls(
            bounds, with_components(nlp, [(n, vectorize_tok2vec(c)) for n, c in components]), margin
        )

    def lemmatize(self, doc: Doc, runs: list[Range]) -> dict[int, str]:
        """Return the lemma of each token in `runs`, by its index."""
        tokens, lemmas = Tokens(doc), dict[int, str]()
        windows = tokens.merge_runs(
            (first - self.margin, last + self.margin) for first, last in runs
        )
        for batch in iter_batches(windows, _BATCH_TOKENS, get_length, _BATCH_TOKENS):
            excerpt = DocExcerpt(tokens, batch)
            predicted = (token.lemma_ for token in self.nlp(excerpt.doc))
            lemmas.update(zip(excerpt.token_indices.tolist(), predicted, strict=True))
        return {index: lemmas[index] for run in runs for index in range(*run)}


def _list_attribute_rules(components: Sequence[Component]) -> list[Any]:
    return [rule for _, c in components if isinstance(c, AttributeRuler) for rule in c.patterns]


def _select_models(components: Sequence[Component]) -> list[Component]:
    return [pair for pair in components if getattr(pair[1], "model", None)]
