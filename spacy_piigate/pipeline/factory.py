"""The entry point. Every `spacy.load` imports this module, so it imports nothing heavy."""

from collections.abc import Callable

from spacy.language import Language
from spacy.tokens import Doc

# At import, so that docs from another process or from disk can be read without a gate at hand.
for _name, _default in {
    "pii_prob": None,
    "pii_skipped": False,
    "pii_reason": None,
    "pii_ranges": None,
    "pii_accepted": (),
}.items():
    Doc.set_extension(_name, default=_default, force=True)


@Language.factory(
    "pii_gate",
    assigns=[
        "doc._.pii_prob",
        "doc._.pii_skipped",
        "doc._.pii_reason",
        "doc._.pii_ranges",
        "doc._.pii_accepted",
    ],
)
def make_pii_gate(
    nlp: Language,
    name: str,
    model: str = "lite",
    threshold: float | None = None,
    device: str | None = None,
    dtype: str | None = None,
    revision: str | None = None,
    base_model: str | None = None,
    entities: list[str] | None = None,
    may_miss: list[str] | None = None,
    types: dict[str, str] | None = None,
    unit: str | None = None,
    accept_threshold: float | None = None,
    skip: list[str] | None = None,
    audit_rate: float | None = None,
    ner_dtype: str | None = None,
) -> Callable[[Doc], Doc]:
    # spaCy checks a config against this signature, so it must name each setting.
    # Their defaults and checks are those of `Settings`.
    arguments = dict(locals())
    from ..gate.settings import Settings
    from .component import PiiGate
    from .language import make_gated

    settings = Settings.from_mapping(
        {key: arguments[key] for key in arguments.keys() & Settings.model_fields}
    )
    make_gated(nlp)
    return PiiGate(settings, nlp.lang)
