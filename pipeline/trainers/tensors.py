"""Reads a trainer's weights in the form that engines load."""

from collections.abc import Mapping
from typing import Any

import torch
from transformers.core_model_loading import revert_weight_conversion


def checkpoint_tensors(model: Any, state: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Returns a transformers model's state as a checkpoint holds it: no ties, no fused experts."""
    tied = model.all_tied_weights_keys
    own = {name: each for name, each in state.items() if each.is_floating_point()}
    return dict(revert_weight_conversion(model, {n: own[n] for n in own if n not in tied}))
