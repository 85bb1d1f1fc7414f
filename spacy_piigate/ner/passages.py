"""The backend for any other component. It reads whole docs, unless the unit is `passage`."""

from spacy.tokens import Doc

from ..ranges import Range
from .caller import ComponentCaller
from .doc_state import get_gated_text
from .tokens import DocExcerpt, Tokens


def annotate(docs: list[Doc], caller: ComponentCaller) -> list[list[Range] | None]:
    excerpts, examined = [], list[list[Range] | None]()
    for doc in docs if caller.options.unit == "passage" else ():
        tokens = Tokens(doc)
        if runs := tokens.to_runs(get_gated_text(doc).flags or ()):
            excerpts.append(DocExcerpt(tokens, runs))
        examined.append([tokens.to_characters(*run) for run in runs] or None)
    for excerpt, result in zip(excerpts, caller.run_on_excerpts(excerpts), strict=True):
        excerpt.copy_back(result)
    return examined or [None] * len(docs)
