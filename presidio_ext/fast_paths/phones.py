"""Finds the few ranges of a text that hold a phone number, and scans only those by region."""

import re
from collections.abc import Sequence
from functools import cache
from typing import Any

from phonenumbers import Leniency, PhoneMetadata, PhoneNumberMatcher, region_codes_for_country_code
from presidio_analyzer import RecognizerResult
from presidio_analyzer.predefined_recognizers import PhoneRecognizer

from spacy_piigate.ranges import Range

from .. import _compat

_REGIONS = PhoneRecognizer.DEFAULT_SUPPORTED_REGIONS
_METADATA: list[Any] = [PhoneMetadata.metadata_for_region(region) for region in _REGIONS]
_MIN_DIGITS = min(min(metadata.general_desc.possible_length) for metadata in _METADATA)
# No number crosses a line end, or a letter that is in no word for "extension".
_CANDIDATE = re.compile(rf"[^\nb-df-hj-mp-ru-wyzB-DF-HJ-MP-RU-WYZ]{{{_MIN_DIGITS},}}")
_DIGIT = re.compile(r"\d")
_PLAIN = re.compile(r"[\d ().:/-]*", re.ASCII)
_NUMBER_TYPES = """fixed_line mobile toll_free premium_rate shared_cost personal_number voip
    pager uan voicemail""".split()


@cache
def _compile_digits_pattern(region: str) -> re.Pattern[str]:
    """Match the digits of an international number, or of a valid one after any prefixes."""
    metadata: Any = PhoneMetadata.metadata_for_region(region)
    # A number is valid in any region that shares its country code.
    shared = map(
        PhoneMetadata.metadata_for_region, region_codes_for_country_code(metadata.country_code)
    )
    number_types = (getattr(other, name) for other in shared for name in _NUMBER_TYPES)
    valid = "|".join(
        dict.fromkeys(
            k.national_number_pattern for k in number_types if k and k.national_number_pattern
        )
    )
    trunk = metadata.national_prefix_for_parsing
    # Such a rule rewrites the digits after the trunk prefix.
    rewritten = rf"|(?=\d{{5}})(?:{trunk})" if metadata.national_prefix_transform_rule else ""
    return re.compile(
        rf"(?:{metadata.international_prefix})\d{{5}}"
        rf"|(?:{metadata.country_code})?(?:(?:{trunk}){{0,2}}(?:{valid})${rewritten})"
    )


class _FastMatcher(PhoneNumberMatcher):
    """Up to its first match, a matcher tries the same candidates whatever its region."""

    def __init__(self, text: str, regions: Sequence[str]) -> None:
        super().__init__(text, None)
        self._regions = regions

    def _parse_and_verify(self, candidate: str, offset: int) -> Any:
        # Parsing is slow, and most candidates are dates and amounts.
        digits = _PLAIN.fullmatch(candidate) and "".join(_DIGIT.findall(candidate))
        for region in self._regions:
            if not digits or _compile_digits_pattern(region).match(digits):
                self.preferred_region = region
                if match := super()._parse_and_verify(candidate, offset):
                    return match
        return None


def is_supported(recognizer: Any) -> bool:
    """Return whether `find_phones` gives the results of `recognizer`."""
    return (
        _compat.is_verified()
        and type(recognizer) is PhoneRecognizer
        and "analyze" not in vars(recognizer)
        and recognizer.leniency == Leniency.VALID
        and set(recognizer.supported_regions) <= set(_REGIONS)
        and _has_private_hook()
    )


@cache
def _has_private_hook() -> bool:
    """Return whether phonenumbers still calls the private method that `_FastMatcher` overrides."""
    try:
        return bool(_FastMatcher("Call 020 7946 0958.", ["US", "GB"]).has_next())
    except TypeError, AttributeError:
        return False


def find_candidate_ranges(text: str) -> list[Range]:
    """Each range includes the character on either side, which the matcher looks at."""
    ranges = []
    for match in _CANDIDATE.finditer(text) if _DIGIT.search(text) else ():
        start, end = max(match.start() - 1, 0), match.end() + 1
        # Three x's can be read as the digits of a keypad.
        digit_count = len(_DIGIT.findall(match[0]))
        is_candidate = digit_count >= _MIN_DIGITS or (
            digit_count and match[0].lower().count("x") > 2
        )
        if is_candidate and _FastMatcher(text[start:end], _REGIONS).has_next():
            ranges.append((start, end))
    return ranges


def find_phones(recognizer: Any, text: str, ranges: list[Range]) -> list[RecognizerResult]:
    """Return what `recognizer.analyze` would, but for the region that its explanations name."""
    results = []
    for start, end in ranges:
        by_region = [
            _compat.create_phone_result(recognizer, match, text[start:end], region)
            for region in recognizer.supported_regions
            for match in _FastMatcher(text[start:end], [region])
        ]
        for result in recognizer.remove_duplicates(by_region):
            result.start, result.end = result.start + start, result.end + start
            results.append(result)
    return results
