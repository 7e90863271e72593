"""Fetches only the weight files that a range of layers needs."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from tracemill.pipeline.engines.base import EngineSpec
from tracemill.pipeline.engines.device import weights_folder
from tracemill.pipeline.models.download import download_weights
from tracemill.pipeline.models.layer_sizes import holds_weight

_INDEX, _CONFIG = "model.safetensors.index.json", "config.json"


@contextmanager
def range_folder(spec: EngineSpec, layers: range) -> Iterator[str]:
    """Yields a model's folder whose index lists only the files that hold these layers."""
    is_local = Path(spec.name).is_absolute()
    source = Path(spec.name if is_local else download_weights(spec.name, spec.revision, only=[]))
    if not (source / _INDEX).exists():
        yield weights_folder(spec)
        return
    config, index = (json.loads((source / name).read_bytes()) for name in (_CONFIG, _INDEX))
    places = {
        name: file
        for name, file in index["weight_map"].items()
        if holds_weight(name, layers, config)
    }
    # The index is a stranger's, and must not name a file outside the model.
    files = sorted({Path(file).name for file in places.values() if file.endswith(".safetensors")})
    if not is_local:
        download_weights(spec.name, spec.revision, only=files)
    with TemporaryDirectory(prefix="tracemill-layers-") as folder:
        for name in (_CONFIG, *files):
            Path(folder, name).symlink_to(source / name)
        listed = {name: file for name, file in places.items() if file in files}
        Path(folder, _INDEX).write_text(json.dumps({"metadata": {}, "weight_map": listed}))
        yield folder
