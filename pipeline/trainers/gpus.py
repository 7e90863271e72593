"""Keeps a run that a trainer starts off that trainer's GPUs."""

import logging
import os

from tracemill.pipeline.config.run import Config
from tracemill.tasks.errors import InputError

_log = logging.getLogger(__name__)
_VISIBLE = "CUDA_VISIBLE_DEVICES"


def gpu_environment(config: Config, devices: str | None) -> dict[str, str]:
    """Returns the variables that give the run these GPUs, and warns if the trainer has one too."""
    if (config.cluster.address or os.environ.get("RAY_ADDRESS") or "local") != "local":
        if devices is not None:
            raise InputError("devices cannot choose the GPUs of a Ray that is up. Remove it.")
        return {}
    if not isinstance(devices, str | None):
        raise InputError(f'devices should be text, as in {_VISIBLE}. Write it as "2,3".')
    visible = _visible()
    # Each of several processes takes one GPU. A single one takes all.
    trainers = visible[: int(os.environ.get("LOCAL_WORLD_SIZE", len(visible)))]
    runs = visible if devices is None else _listed(devices)
    wants_gpus = any(group.gpus != 0 for group in config.models[0].workers)
    if wants_gpus and (shared := [each for each in trainers if each in runs]):
        _log.warning(
            "The trainer and the run both use GPU %s, and may run out of memory. Set %s for the "
            'trainer, and give tracemill.rollouts the others, as in devices="2,3".',
            ",".join(shared),
            _VISIBLE,
        )
    return {} if devices is None else {_VISIBLE: ",".join(runs)}


def _visible() -> list[str]:
    import torch

    count = torch.cuda.device_count()
    return (_listed(os.environ.get(_VISIBLE, "")) or list(map(str, range(count))))[:count]


def _listed(devices: str) -> list[str]:
    return devices.replace(",", " ").split()
