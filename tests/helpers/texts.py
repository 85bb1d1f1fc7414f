"""Model-written texts for the tests. Every detail in them is invented."""

import random

CLEAN = [
    "The export button does nothing when the report is empty.",
    "Can you add a dark theme to the dashboard?",
    "The invoice total is wrong after applying a discount.",
    "How do I turn off the notification emails?",
    "Thanks, that fixed it.",
    "The app crashes when I rotate the screen.",
    "Is there a way to merge duplicate projects?",
    "All such information shall be kept strictly confidential.",
]
PERSONAL = [
    "Please send the replacement to Marta Lindqvist in Sheffield.",
    "Ask Daniel Okafor to call me on 212-555-0147.",
    "My name is Sarah Whitcombe and I live in Denver.",
    "Dr. Robert Chen signed the discharge form.",
]
PATTERNS = [
    "My social security number is 219-09-9999.",
    "219-09-9999",
    "The cards were charged: 4111 1111 1111 1111, twice.",
    "Write to accounts@example.org or visit https://example.org/help.",
    "The drivers had licences like A1234567 and banked with 945456787654.",
    "We called the numbers below, using 212-555-0147 first.",
    "request from ip:192.168.10.4 failed, see setup.py and v2",
    "Savings were moved; the dates are 04/11/2019 and 2020-01-02.",
]
DATED = "The meeting was moved to next Tuesday."
FILLER = " ".join(CLEAN)

_FIRST_NAMES = (
    "Marta Daniel Sarah Robert Amara Felix Ingrid Tomas Leila Hugo Nadia Oscar Ravi".split()
)
_LAST_NAMES = (
    "Lindqvist Okafor Whitcombe Chen Moreau Castillo Novak Haddad Brennan Takeda Osei Varga".split()
)
_NOUNS = (
    "report invoice contract refund ticket laptop schedule draft budget parcel order form".split()
)
_VERBS = "check sign send review fix update cancel approve print return".split()


def generate_labelled_rows(count, seed=0):
    """Return `count` distinct rows with spans. Every second row names a person."""
    rng, rows = random.Random(seed), {}
    while len(rows) < count:
        has_pii = len(rows) % 2 == 0
        subject = f"{rng.choice(_FIRST_NAMES)} {rng.choice(_LAST_NAMES)}"
        if not has_pii:
            subject = f"the {rng.choice(_NOUNS)} team"
        prefix = rng.choice(["Please ask ", "We told ", "I need "])
        text = f"{prefix}{subject} to {rng.choice(_VERBS)} the {rng.choice(_NOUNS)}."
        span = {"start": len(prefix), "end": len(prefix + subject), "label": "first_name"}
        rows.setdefault(
            text, {"id": len(rows), "text": text, "pii": has_pii, "spans": [span] * has_pii}
        )
    return list(rows.values())


def build_long_document(*inserts):
    paragraphs = [FILLER[:300].rsplit(" ", 1)[0] + "."] * 4
    return "\n\n".join([*paragraphs, *(p for insert in inserts for p in (insert, *paragraphs))])
