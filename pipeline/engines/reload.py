"""Loads new weights into a transformers model, in place."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import torch

from tracemill.pipeline.weights.snapshot import BadWeights


@torch.no_grad()
def load_into(model: Any, tensors: Mapping[str, torch.Tensor]) -> None:
    """Takes tensors by their names in a checkpoint. Raises BadWeights if a weight gets none."""
    own = model.state_dict()
    if tensors.keys() - own.keys():
        tensors = _as_in_memory(model, tensors)
    fitting = {name: each for name, each in tensors.items() if each.shape == own[name].shape}
    filled = {own[name].data_ptr() for name in fitting}  # tied weights share their memory
    unfilled = (name for name, each in model.named_parameters() if each.data_ptr() not in filled)
    if name := next(unfilled, None):
        raise BadWeights(f"it is for another model, since it has no {name} of the right shape")
    for name, tensor in fitting.items():
        own[name].copy_(tensor)


def _as_in_memory(model: Any, tensors: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Has transformers rename the tensors and fuse the experts, as it does for a checkpoint."""
    converted, report = type(model).from_pretrained(
        None,
        config=deepcopy(model.config),
        state_dict=dict(tensors),
        dtype=torch.bfloat16,
        ignore_mismatched_sizes=True,
        output_loading_info=True,
    )
    lacking = {*report["missing_keys"], *(name for name, *_ in report["mismatched_keys"])}
    return {name: each for name, each in converted.state_dict().items() if name not in lacking}
