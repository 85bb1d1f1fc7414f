import random

import pytest

from spacy_piigate.ranges import Excerpt, expand_ranges, iter_passages, iter_windows

SEEDS = range(40)


def generate_text(rng):
    parts = ["word", "x" * 500, " ", " ", "\n", "\n\n", ". ", "><", ",", "\r\n\r\n"]
    return "".join(rng.choices(parts, [30, 0.3, 20, 20, 2, 1, 2, 1, 2, 1], k=rng.randrange(900)))


@pytest.mark.parametrize("seed", SEEDS)
def test_some_window_contains_each_short_run(seed):
    rng = random.Random(seed)
    length, size = rng.randrange(300), rng.randrange(2, 60)
    overlap = rng.randrange(1, size)
    windows = list(iter_windows(length, size, overlap))
    assert all(end - start <= size for start, end in windows)
    for offset in range(length):
        assert any(
            start <= offset and min(offset + overlap, length) <= end for start, end in windows
        )


@pytest.mark.parametrize("seed", SEEDS)
def test_passages_cover_every_character_in_bounded_pieces(seed):
    text = generate_text(random.Random(seed))
    covered_end = 0
    for start, end in iter_passages(text):
        assert start <= covered_end <= end <= start + 400
        covered_end = end
    assert covered_end == len(text)


def test_a_label_stays_with_its_value():
    text = "Date of birth:\n\n1961-03-04 is what the form says, in blue ink.\n\nMore."
    assert text[slice(*next(iter_passages(text)))].startswith("Date of birth:\n\n1961")


@pytest.mark.parametrize("seed", SEEDS)
def test_an_excerpt_maps_spans_back_exactly(seed):
    rng = random.Random(seed)
    text = generate_text(rng) + "end"
    selected = [span for span in iter_passages(text) if rng.random() < 0.3] or [(0, 1)]
    ranges = expand_ranges(text, selected)
    assert all(any(a <= start and end <= b for a, b in ranges) for start, end in selected)
    excerpt = Excerpt(text, ranges)
    assert list(excerpt.locate(0, len(excerpt.text))) == ranges
    for _ in range(50):
        start, end = sorted(rng.sample(range(len(excerpt.text) + 1), 2))
        located = "\n\n".join(text[a:b] for a, b in excerpt.locate(start, end))
        assert located.strip("\n") == excerpt.text[start:end].strip("\n")
