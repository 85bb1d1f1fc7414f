import random

import phonenumbers
import pytest
from presidio_analyzer.predefined_recognizers import PhoneRecognizer

from presidio_ext.fast_paths.phones import find_candidate_ranges, find_phones, is_supported

from ..helpers.support import to_tuples

RECOGNIZER = PhoneRecognizer()

pytestmark = pytest.mark.fast_paths


def assert_matches_stock(texts):
    actual = [to_tuples(find_phones(RECOGNIZER, t, find_candidate_ranges(t))) for t in texts]
    assert actual == [to_tuples(RECOGNIZER.analyze(text, [])) for text in texts]
    assert any(actual) and not all(actual)


def test_every_short_number_gets_presidios_result():
    numbers = [f"{number:0{width}}" for width in range(1, 5) for number in range(10**width)]
    assert_matches_stock([f"{number} or +{number}" for number in numbers])


def test_the_combined_scan_agrees_with_presidios_eight():
    rng = random.Random(0)
    examples = [
        phonenumbers.format_number(phonenumbers.example_number(region), style)
        for region in (*RECOGNIZER.supported_regions, "JP", "NU")
        for style in range(4)
    ]
    separators = [
        " ",
        "-",
        ".",
        ", ",
        ",",
        "/",
        " (",
        ") ",
        " x",
        " ext. ",
        " +",
        ":",
        " and ",
        "\n",
    ]
    separators += ["%", " $", "b", "é", " xx", " extension ", "#", "٣"]
    texts = [f"Call {number} now" for number in examples]
    digits = ("".join(filter(str.isdigit, number)) for number in examples)
    texts += [
        prefix + number for number in digits for prefix in ("", "0", "00", "011", "1", "9021")
    ]
    texts += [
        "".join(
            f"{rng.randrange(10 ** rng.randint(1, 5)):02}{rng.choice(separators)}" for _ in range(5)
        )
        for _ in range(1500)
    ]
    assert_matches_stock(texts)


def test_numbers_of_every_type_and_prefix_get_presidios_results():
    rng, texts = random.Random(0), []
    for region in (*RECOGNIZER.supported_regions, "JM", "GG", "JE"):
        for number_type in phonenumbers.supported_types_for_region(region):
            number = phonenumbers.example_number_for_type(region, number_type)
            code, digits = number.country_code, phonenumbers.national_significant_number(number)
            for prefix in ("", "0", "1", "11", "015", code, f"{code}0", f"{code}00", f"0{code}"):
                texts += [f"{prefix}{digits}", f"{prefix} {digits[:-1]}{rng.randrange(100)}"]
    assert_matches_stock(texts)


def test_other_settings_fall_back_to_presidio():
    assert is_supported(RECOGNIZER)
    assert not is_supported(PhoneRecognizer(supported_regions=["NU"]))
    assert not is_supported(PhoneRecognizer(leniency=0))
