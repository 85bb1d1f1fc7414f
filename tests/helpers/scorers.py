import numpy as np


class FaultyScorer:
    """Raises, quoting the texts, if one contains "throw". Scores NaN if one contains "nan"."""

    def __init__(self, scorer):
        self._scorer = scorer

    def __getattr__(self, name):
        return getattr(self._scorer, name)

    def score(self, texts, *arguments):
        if any("throw" in text for text in texts):
            raise RuntimeError(texts)
        scores = self._scorer.score(texts, *arguments)
        scores[["nan" in text for text in texts], 2] = np.nan
        return scores
