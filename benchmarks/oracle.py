"""anyjev 0.2.0: the oracle in tests and the baseline in benchmarks."""

from pathlib import Path
from typing import Any

import numpy as np
from anyjev import Question
from anyjev.backends.hf import HFBackend
from anyjev.heads import LinearHead
from anyjev.readout import build_prompt, render_chat

Fields = dict[str, Any]


class Oracle:
    def __init__(
        self, model: str | Path, device: str = "cpu", dtype: str = "float32", batch_size: int = 16
    ) -> None:
        self.backend = HFBackend(str(model), device=device, dtype=dtype, batch_size=batch_size)

    def render_prompts(self, texts: list[str], head: Fields) -> list[str]:
        question = Question.noul(head["text"])
        specs = (build_prompt(text, question, [0, 1]) for text in texts)
        return [render_chat(self.backend.tokenizer, spec) for spec in specs]

    def run_full_forward(self, texts: list[str], head: Fields) -> np.ndarray:
        states = self.backend.hidden_states(self.render_prompts(texts, head), [head["layer_abs"]])[
            0
        ]
        return _predict(states, head)

    def run_early_exit(self, texts: list[str], head: Fields) -> np.ndarray:
        """Run a Llama-type model up to the head's block. Unequal lengths crash it on Qwen3.5."""
        block = head["layer_abs"]
        states = self.backend.hidden_states_to(
            self.render_prompts(texts, head), [block], None, None, max_layer=block
        )[0]
        return _predict(states, head)


def _predict(states: np.ndarray, head: Fields) -> np.ndarray:
    return LinearHead.from_dict(head).probs(np.asarray(states)[:, 0])[:, 0]
