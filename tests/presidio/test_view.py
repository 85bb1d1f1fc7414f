"""Values are masked in logs, markup and nested JSON, and the surrounding syntax is unchanged."""

import base64
import html
import json
import random
import re
from email.header import decode_header, make_header
from urllib.parse import quote, quote_plus

import pytest
from presidio_analyzer import AnalyzerEngine, Pattern, PatternRecognizer
from presidio_analyzer.text_normalizers import NormalizedText

from presidio_ext import GatedAnalyzerEngine, SyntaxNormalizer, redact
from presidio_ext.redaction.analysis import analyze_texts
from presidio_ext.redaction.strings import build_masker
from spacy_piigate.data.cells import Cell
from spacy_piigate.ranges import build_loss_predicate

from ..helpers.support import to_tuples
from ..helpers.texts import CLEAN, PERSONAL

LINES = [
    'INFO request {"name":"%s","ok":true}',
    r'{"log":"{\"name\":\"%s\",\"ok\":true}\n"}',
    '{"name":"%s","ok":t',
    'level=warn user="%s" action=login',
    "| %s | open |",
    "7|%s|open",
    "7\t%s\topen",
    "7    %s    open",
    "7;%s;open",
    "7\x01%s\x01open",
    "login by \x1b[1m%s\x1b[0m",
    "INSERT INTO users VALUES (7,'%s','open');",
    "saved {'id': 7, 'name': '%s'}",
]
VALUES = {
    "Robert Chen": "PERSON",
    "ana.ruiz@example.org": "EMAIL_ADDRESS",
    "4111 1111 1111 1111": "CREDIT_CARD",
    "(212) 555-0147": "PHONE_NUMBER",
    "https://example.org/a?b=c&d=e": "URL",
}


@pytest.fixture(scope="module")
def gated(stock):
    return GatedAnalyzerEngine.wrap(stock)


@pytest.mark.parametrize("value", VALUES)
def test_only_the_value_is_masked(gated, value):
    # A URL or an address may hold some separators, so its pattern reads on past them.
    separators = {"URL": "s[;|\x01]", "EMAIL_ADDRESS": r"\|%"}.get(VALUES[value], "$^")
    lines = [line for line in LINES if not re.search(separators, line)]
    masked = redact([line % value for line in lines], analyzer=gated)
    assert masked == [line % f"<{VALUES[value]}>" for line in lines]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("GET /find?name=Robert+Chen&page=2", "GET /find?name=<PERSON>&page=2"),
        ("[INFO][Robert Chen] **Robert Chen**", "[INFO][<PERSON>] **<PERSON>**"),
        ("GET /?to=maria%2540example.org", "GET /?to=<EMAIL_ADDRESS>"),
        ("GET /?card=4111+1111+1111+1111", "GET /?card=<CREDIT_CARD>"),
        ("to=ana+news=x.org@example.org", "to=<EMAIL_ADDRESS>"),
        ("LIKE '%4111111111111111%'", "LIKE '<CREDIT_CARD>%'"),
        (r'{"url":"https:\/\/example.org\/a?b=c"}', '{"url":"<URL>"}'),
        (r'"Hi\nana@example.org\n"', r'"Hi\n<EMAIL_ADDRESS>\n"'),
        (r'"See example.org/a\nok"', r'"See <URL>\n<URL>"'),
        (
            "7|ana@example.org|ok user=bo@example.org",
            "<EMAIL_ADDRESS>|<EMAIL_ADDRESS>|ok user=<EMAIL_ADDRESS>",
        ),
        ("[4111 1111 1111 1111] [536-90-4399]", "[<CREDIT_CARD>] [<US_SSN>]"),
        ("[4111 1111 1111 1111]", "[<CREDIT_CARD>]"),
        ('got {"to":12125550123,"id":12125550123}', 'got {"to":"<PHONE_NUMBER>","id":12125550123}'),
        ('got {"a":[{"b":1},4111111111111111]}', 'got {"a":[{"b":1},"<CREDIT_CARD>"]}'),
        ('7,"{""fax"":2125550147}"', '7,"{""fax"":""<PHONE_NUMBER>""}"'),
        ("q=%7B%22fax%22%3A2125550147%7D", "q=%7B%22fax%22%3A%22<PHONE_NUMBER>%22%7D"),
        (
            r'{"a@example.org":"x\ny","b@example.org":2}',
            r'{"<EMAIL_ADDRESS>":"x\ny","<EMAIL_ADDRESS> 2":2}',
        ),
        (
            '<html><p>Ask <Robert Chen>, Maria Garcia = "x"</p>',
            '<html><p>Ask <&lt;PERSON&gt;>, &lt;PERSON&gt; = "x"</p>',
        ),
        ("[09:10] <Jesse> is the build green?", "[09:10] <<PERSON>> is the build green?"),
        (
            "Me: \u200e<attached: 0012-Kurt Gilmartin.vcf>",
            "Me: \u200e<attached: 0012-<PERSON>.vcf>",
        ),
        ("Ask Jos=C3=A9 Ru=\niz about it.", "Ask <PERSON> about it."),
        (
            f"NOTE:{'so ' * 20}call 415-33\r\n 8-3941 now",
            f"NOTE:{'so ' * 20}call <PHONE_NUMBER> now",
        ),
        ("<to>ana&#64;example.org</to>", "<to>&lt;EMAIL_ADDRESS&gt;</to>"),
        ('<user name="Robert&nbsp;Chen"/>', '<user name="&lt;PERSON&gt;"/>'),
        ("<p>\nAsk Robert Chen.\n</p>", "<p>\nAsk &lt;PERSON&gt;.\n</p>"),
        ("Add <!DOCTYPE html for ana@example.org", "Add <!DOCTYPE html for &lt;EMAIL_ADDRESS&gt;"),
        ("<b>ok</b>\nAsk Robert Chen.", "<b>ok</b>\nAsk <PERSON>."),
        ("Ask Robert Chen <rc@example.org>", "Ask <PERSON> <<EMAIL_ADDRESS>>"),
        (
            'got {"a@example.org":1,"b@example.org":2}',
            'got {"<EMAIL_ADDRESS>":1,"<EMAIL_ADDRESS> 2":2}',
        ),
        ('got {"a":[1], "fax":2125550147}', 'got {"a":[1], "fax":"<PHONE_NUMBER>"}'),
        ('got {"phones":[2125550147,7]}', 'got {"phones":["<PHONE_NUMBER>",7]}'),
    ],
)
def test_escapes_and_markup(gated, text, expected):
    assert redact([text], analyzer=gated) == [expected]


@pytest.mark.parametrize(
    ("text", "view"),
    [
        (r"Jos\\\\u00e9 \ud83d\ude00", "José 😀"),
        (r"Jos\xc3\xa9, Jos%C3%A9, Jos%E9", "José, José, José"),
        ("Jos&amp;eacute; Jos&#xe9; Jose\u0301", "José José José"),
        (r"Jos\u0026eacute; O''Brien", "José O'Brien"),
        ("<marta> a &notary; b", "<marta> a &notary; b"),
    ],
)
def test_what_is_decoded(text, view):
    assert SyntaxNormalizer().normalize(text, "en").text == view


@pytest.mark.parametrize("line_ending", ["\r\n", "\r"])
def test_line_endings_change_no_replacement(gated, line_ending):
    texts = [
        f"{CLEAN[0]}\nSend it to Marta Lindqvist, 27 Quarry Lane, Sheffield.\n{CLEAN[1]}\n",
        f"BEGIN:VCARD\nNOTE:{'so ' * 20}call 415-33\n 8-3941 now\n",
        "Ask Jos=C3=A9 Ru=\niz about it.",
        "Body:\n" + base64.encodebytes(f"{CLEAN[0]} Ask José Ruiz. ".encode() * 4).decode(),
    ]
    expected = [text.replace("\n", line_ending) for text in redact(texts, analyzer=gated)]
    assert redact([text.replace("\n", line_ending) for text in texts], analyzer=gated) == expected


def test_prose_is_its_own_view():
    texts = [
        *CLEAN,
        *PERSONAL,
        'He said, "Call O\'Brien (the boss) at 10:30," and left; AT&T paid $1,234.',
        "> Is x = 5?  It's 100% sure [sic], said \"Bob\", 'Al'.",
    ]
    assert [SyntaxNormalizer().normalize(text, "en").text for text in texts] == texts


def test_a_users_pattern_still_spans_syntax(fresh_stock):
    pattern = Pattern("key", r"(?<=api_key=)\w+&\w+", 0.9)
    fresh_stock.registry.add_recognizer(PatternRecognizer("KEY", patterns=[pattern]))
    before = list(fresh_stock.registry.recognizers)
    gated = GatedAnalyzerEngine.wrap(fresh_stock)
    for analyzer in (fresh_stock, gated):
        assert redact(["sent api_key=ab&cd ok"], analyzer=analyzer) == ["sent api_key=<KEY> ok"]
    assert (gated.stats.texts, gated.registry.recognizers) == (1, before)


def test_an_inserted_value_is_masked_in_any_nesting(fresh_stock):
    """A deny list replaces the NER, so that the expected output is known."""
    names = ["José Ruiz", "Zoë O'Brien", "Ana Li"]
    fresh_stock.registry.add_recognizer(PatternRecognizer("NAME", deny_list=names))
    gated = GatedAnalyzerEngine.wrap(fresh_stock, entities=["NAME", "EMAIL_ADDRESS"])
    wrappers = [
        lambda text: json.dumps({"body": text, "n": 1234567}, separators=(",", ":")),
        lambda text: json.dumps(["ok", f"one\n{text}\ttwo"], ensure_ascii=False),
        lambda text: f"GET /find?q={quote(text, safe='')}&page=2",
        lambda text: f"GET /find?q={quote_plus(text)}&page=2",
        lambda text: f"\x1b[31m{text}\x1b[0m",
        lambda text: f"| 7 | {text} |",
        lambda text: f'<p class="a">{html.escape(text)}</p>',
    ]
    rng, texts, expected = random.Random(0), [], []
    for _ in range(400):
        value = rng.choice([*names, "ana+x@example.org"])
        text, template = value, "MASK"
        nesting = rng.choices(wrappers, k=rng.randint(1, 4))
        for wrap in nesting:
            text, template = wrap(text), wrap(template)
        mask = "<NAME>" if value in names else "<EMAIL_ADDRESS>"
        texts.append(text)
        expected.append(
            template.replace("MASK", html.escape(mask) if wrappers[-1] in nesting else mask)
        )
    assert redact(texts, analyzer=gated) == expected


def _build_value(rng):
    return rng.choice(
        [
            *(value for value, entity in VALUES.items() if entity != "PERSON"),
            *("536-90-4399", "192.168.10.42", "2125550123", "4111111111111111", "example.org/a"),
            str(rng.randrange(10**5, 10**12)),
        ]
    )


def test_whatever_stocks_patterns_find_in_the_raw_text_is_masked(gated, stock):
    rng = random.Random(0)
    syntax = [*"\"'|=&?,;:<>(){}[] \t\n", "</b>", "\\\\", "%", "+", ", ", '{"a":', "=\n", "<a b="]
    texts = [
        "".join([*rng.choices(syntax, k=3), _build_value(rng), *rng.choices(syntax, k=3)])
        for _ in range(600)
    ]
    masker, checked_count = build_masker(gated, add_gate_entities=False), 0
    masked_texts = masker.mask_records(list(map(Cell, texts)))
    for text, results, masked in zip(
        texts, analyze_texts(stock, texts, "en"), masked_texts, strict=True
    ):
        # The letters of the fillers are syntax.
        blanked = re.sub(r"</b>|<a b=", lambda match: " " * len(match[0]), text)
        is_unmasked = build_loss_predicate(blanked, (finding[:2] for finding in masked.findings))
        for result in results:
            if result.recognition_metadata["recognizer_name"] != "SpacyRecognizer":
                checked_count += 1
                assert not is_unmasked(result.start, result.end), (text, masked.text)
    assert checked_count > 600


def _build_json(rng, depth):
    def build_text():
        return rng.choice(
            [_build_value(rng), "Robert Chen", 'a"b', "c\\", "[1, 2125550123]", "x\ny", "{", ""]
        )

    kind = rng.randrange(6 if depth else 3)
    if kind == 0:
        return rng.choice([True, None, 7, 0.123456789, 2125550123, 4111111111111111])
    if kind < 3:
        return " ".join(build_text() for _ in range(kind))
    if kind == 3:
        return [_build_json(rng, depth - 1) for _ in range(rng.randrange(4))]
    members = {build_text(): _build_json(rng, depth - 1) for _ in range(rng.randrange(1, 4))}
    return members if kind == 4 else {"inner": json.dumps(members, separators=(",", ":"))}


def _get_shape(value):
    if isinstance(value, dict):
        return [
            _get_shape(json.loads(item) if key == "inner" else item) for key, item in value.items()
        ]
    return tuple(map(_get_shape, value)) if isinstance(value, list) else None


@pytest.mark.parametrize("operators", ["replace", "redact", lambda text: 'a "b" \\'])
def test_json_that_parsed_still_parses_with_as_many_keys(gated, operators):
    rng = random.Random(0)
    values = [[_build_json(rng, 4)] for _ in range(200)]
    texts = [f"INFO [ok] {json.dumps(value, indent=rng.choice([None, 1]))}" for value in values]
    masked = redact(texts, analyzer=gated, operators=operators, allow=["INFO", "ok", "inner"])
    for value, text in zip(values, masked, strict=True):
        assert _get_shape(json.loads(text.split("] ", 1)[1])) == _get_shape(value)
        assert not re.search("2125550123|1111|ana.ruiz", text)


def test_text_in_base64_and_encoded_words_is_masked_and_encoded_again(gated):
    text, expected = f"{CLEAN[0]} " * 4 + "Ask José Ruiz", f"{CLEAN[0]} " * 4 + "Ask <PERSON>"
    encoders = [
        lambda content: base64.b64encode(content.encode()).decode(),
        lambda content: "Body:\n" + base64.encodebytes(content.encode()).decode() + "\nBye",
        lambda content: json.dumps(
            {"data": base64.b64encode(base64.b64encode(content.encode())).decode()}
        ),
    ]
    assert redact([encode(text) for encode in encoders], analyzer=gated) == [
        encode(expected) for encode in encoders
    ]
    [header] = redact(["=?UTF-8?q?Ask_Jos=C3?=\n =?UTF-8?q?=A9_Ruiz?="], analyzer=gated)
    assert str(make_header(decode_header(header))) == "Ask <PERSON>"


def test_binary_base64_is_left_intact_but_not_a_name_after_it(gated):
    rng = random.Random(0)
    blobs = [base64.encodebytes(rng.randbytes(57 * rng.randint(4, 60))).decode() for _ in range(20)]
    texts = [*(f"{blob}Robert\n" for blob in blobs), *(json.dumps({"png": blob}) for blob in blobs)]
    assert redact(texts, analyzer=gated) == [
        text.replace("\nRobert\n", "\n<PERSON>\n") for text in texts
    ]


def test_any_analyzer_can_use_the_normalizer(stock):
    analyzer = AnalyzerEngine(nlp_engine=stock.nlp_engine, text_normalizer=SyntaxNormalizer())
    text = r'{"name":"Jos\u00e9 Ruiz","to":"ana%40example.org"}'
    results = analyzer.analyze(text, "en", ["PERSON", "EMAIL_ADDRESS"])
    assert {text[r.start : r.end] for r in results} == {r"Jos\u00e9 Ruiz", "ana%40example.org"}
    gated = GatedAnalyzerEngine.wrap(analyzer)
    assert to_tuples(gated.analyze(text, "en", ["PERSON", "EMAIL_ADDRESS"])) == to_tuples(results)


def test_the_view_is_a_valid_alignment():
    rng = random.Random(0)
    pieces = [
        *"\"'|=&\\%+<> \t\n\u200e",
        "%C3%A9",
        "&amp;",
        "=C3=A9",
        "<b>",
        "Ana_Ruiz",
        "QXNrIFJvYmVydCBDaGVu",
    ]
    for _ in range(500):
        view = SyntaxNormalizer().normalize(text := "".join(rng.choices(pieces, k=12)), "en")
        assert (
            NormalizedText(text, view.text, view.starts, view.ends).original_text
            == view.original_text
        )
