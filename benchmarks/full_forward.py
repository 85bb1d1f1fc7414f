"""A full forward pass in transformers: a substitute for anyjev, and a float32 reference."""

from typing import Any

import numpy as np
import torch
import transformers

from spacy_piigate.scorers.linear_head import LinearHead


class FullForward:
    def __init__(self, model: str, device: str, dtype: str, batch_size: int) -> None:
        self.model = transformers.AutoModelForCausalLM.from_pretrained(model, dtype=dtype)
        self.model.to(device)
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(model, padding_side="left")
        self.batch_size = batch_size

    def use_float32(self, block: int) -> None:
        """Compute up to `block` in float32, upcasting the weights of one block at a time."""
        body = self.model.model
        # Keep one extra block, or the final norm would apply to the head's input state.
        del body.layers[block + 1 :]
        body.embed_tokens.register_forward_hook(lambda _, __, output: output.float())
        for layer in body.layers:
            _upcast_during_forward(layer)
        self.model.lm_head = torch.nn.Identity()

    @torch.no_grad()
    def predict(self, prompts: list[list[int]], head: dict[str, Any]) -> np.ndarray:
        order = np.argsort([len(ids) for ids in prompts])
        states = np.empty((len(prompts), head["hidden_size"]), np.float32)
        for start in range(0, len(order), self.batch_size):
            indices = order[start : start + self.batch_size]
            batch = self.tokenizer.pad(
                {"input_ids": [prompts[index] for index in indices]}, return_tensors="pt"
            ).to(self.model.device)
            hidden = self.model(
                **batch,
                position_ids=(batch["attention_mask"].cumsum(1) - 1).clamp(min=0),
                logits_to_keep=1,
                output_hidden_states=True,
            ).hidden_states
            states[indices] = hidden[head["layer_abs"]][:, -1].float().cpu().numpy()
        return LinearHead(head).predict(states)


def _upcast_during_forward(layer: torch.nn.Module) -> None:
    original_weights = layer.state_dict()

    def upcast(*_: Any) -> None:
        layer.float()

    def restore(*_: Any) -> None:
        layer.load_state_dict(original_weights, assign=True)

    layer.register_forward_pre_hook(upcast)
    layer.register_forward_hook(restore)
