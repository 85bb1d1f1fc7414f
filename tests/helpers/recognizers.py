"""Custom and remote recognizers for the tests."""

import time

from presidio_analyzer import EntityRecognizer, RecognizerResult, RemoteRecognizer


class ArtifactRecognizer(EntityRecognizer):
    def __init__(self):
        super().__init__(["THING"])

    def load(self):
        pass

    def analyze(self, text, entities, nlp_artifacts):
        return [
            RecognizerResult("THING", span.start_char, span.end_char, 0.9)
            for span in self.get_spans(nlp_artifacts)
        ]


class LemmaRecognizer(ArtifactRecognizer):
    reads_only_words = True

    def get_spans(self, artifacts):
        return [
            artifacts.tokens[i : i + 1]
            for i, lemma in enumerate(artifacts.lemmas)
            if lemma == "sign"
        ]


class SlowRecognizer(ArtifactRecognizer):
    def get_spans(self, artifacts):
        time.sleep(0.01)
        return []


class MockRemoteRecognizer(RemoteRecognizer):
    def __init__(self, entity="PERSON"):
        super().__init__([entity], "MockRemoteRecognizer", "en", "1")
        self.received_texts = []

    def get_supported_entities(self):
        return self.supported_entities

    def analyze(self, text, entities, nlp_artifacts):
        self.received_texts.append(text)
        start = text.find("Lindqvist")
        return (
            [RecognizerResult(self.supported_entities[0], start, start + 9, 0.99)]
            if start >= 0
            else []
        )
