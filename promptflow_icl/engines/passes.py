"""One forward pass of a model, with the arguments that its architecture takes."""

import inspect
from collections.abc import Sequence
from typing import Any

import torch


class Passes:
    def __init__(self, module: Any) -> None:
        self.module, self.device = module, module.device
        parameters = inspect.signature(module.forward).parameters
        # transformers renamed this argument within version 5.
        self.cache_name = next(
            (name for name in ("cache", "cache_params") if name in parameters), "past_key_values"
        )
        self._last_only = {"logits_to_keep": 1} if "logits_to_keep" in parameters else {}
        self._takes_positions = "position_ids" in parameters
        self.takes_tree = self._takes_positions and bool(self._last_only)
        # The length past which Phi's rotary scaling changes, for every token of the whole batch.
        rotary = getattr(module.config.get_text_config(), "rope_parameters", None) or {}
        switches = rotary.get("rope_type") == "longrope"
        self.rotary_switch: int | None = (
            rotary["original_max_position_embeddings"] if switches else None
        )

    def forward(self, tokens: Sequence[Sequence[int]], cache: Any, **inputs: Any) -> Any:
        """The logits after each row's last token, as a NumPy array. It extends `cache`."""
        if not self._takes_positions:
            inputs.pop("position_ids", None)
        inputs["input_ids"] = self.tensor(tokens)
        inputs[self.cache_name] = cache
        output = self.module(**inputs, **self._last_only, use_cache=True)
        return output.logits[:, -1].float().cpu().numpy()

    def branch(
        self,
        tokens: Sequence[int],
        positions: Sequence[int],
        visible: Any,
        cache: Any,
        kept: Sequence[int],
    ) -> Any:
        """Add slots of a tree to `cache`. Gives the logits after those numbered in `kept`."""
        hidden = torch.from_numpy(~visible).to(self.device)
        mask = hidden.to(self.module.dtype) * torch.finfo(self.module.dtype).min
        output = self.module(
            input_ids=self.tensor([tokens]),
            position_ids=self.tensor([positions]),
            attention_mask=mask[None, None],
            logits_to_keep=self.tensor(list(kept)),
            use_cache=True,
            **{self.cache_name: cache},
        )
        return output.logits[0].float()

    def tensor(self, values: Sequence[Any]) -> Any:
        return torch.tensor(values, device=self.device)
