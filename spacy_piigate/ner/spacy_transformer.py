"""The backend for spaCy's NER on a transformer that no other component uses."""

from collections.abc import Sequence

from spacy.tokens import Doc

from ..gate.decision import EntitySpan
from ..ranges import Range
from . import curated, windows
from .caller import ComponentCaller
from .doc_state import add_notes, get_gated_text
from .tokens import DocExcerpt, Tokens, TokenSpan

# The rest of an entity that contains a range, and the tokens from which the NER decides on it.
_CONTEXT_MARGIN_TOKENS = 4


def annotate(docs: list[Doc], caller: ComponentCaller) -> list[list[Range] | None]:
    tokens, label_filter = list(map(Tokens, docs)), caller.options.label_filter

    def to_entities(index: int, spans: list[TokenSpan]) -> list[EntitySpan]:
        return [EntitySpan(*tokens[index].to_characters(s.start, s.end), s.label) for s in spans]

    def predict(packs: Sequence[windows.Pack]) -> list[list[EntitySpan]]:
        spans = caller.predict([(tokens[i], tokens[i].to_runs(ranges)) for i, ranges in packs])
        return list(map(to_entities, (index for index, _ in packs), spans, strict=True))

    def predict_in_context(index: int, ranges: list[Range]) -> list[EntitySpan]:
        excerpt = DocExcerpt(tokens[index], [(0, len(docs[index]))])
        excerpt.doc.user_data[curated.NEEDED] = tokens[index].to_runs(
            ranges, _CONTEXT_MARGIN_TOKENS
        )
        return to_entities(index, excerpt.get_entities(*caller.run_on_excerpts([excerpt])))

    is_curated = any(curated.is_curated(embedder) for _, embedder in caller.target.embedders)
    ner = windows.Transformer(
        caller.target.labels, predict, False, predict_in_context if is_curated else None
    )
    results = windows.run_on_windows(list(map(get_gated_text, docs)), label_filter, ner)
    for doc_tokens, result in zip(tokens, results, strict=True):
        if result:
            entities = windows.align_entities(doc_tokens, result.entities, label_filter)
            spans = [TokenSpan(*doc_tokens.to_tokens(e.start, e.end), e.label) for e in entities]
            doc_tokens.annotate(spans, doc_tokens.to_runs(result.examined))
            add_notes(doc_tokens.doc, "accepted", *windows.get_accepted(entities))
    return [result and result.examined for result in results]
