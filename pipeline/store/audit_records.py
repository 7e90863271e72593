"""The files beside the parts that say how a run was audited: its calibrations."""

from collections.abc import Sequence
from typing import Any

from tracemill.pipeline.config.endpoint import public_body
from tracemill.pipeline.config.run import Config
from tracemill.pipeline.models.model import Model
from tracemill.pipeline.proofs.thresholds import (
    Calibration,
    PairFit,
    read_calibration,
    shipped_calibration,
)
from tracemill.pipeline.store.folder import RunFolder
from tracemill.tasks.paths import user_path


class AuditRecords:
    def __init__(self, folder: RunFolder) -> None:
        self.folder = folder

    def calibration(self, model: Model) -> Calibration:
        path = self.folder.calibration(model.key)
        if path.exists():
            return read_calibration(path, model.key)
        return Calibration(model=model.label, key=model.key)

    def save(self, calibration: Calibration) -> None:
        self.folder.write_text(self.folder.calibration(calibration.key), calibration.to_json())

    def audit_metadata(self, config: Config, models: Sequence[Model]) -> dict[str, Any]:
        """What is needed, beside a part's rows, to audit it."""
        return {
            "seed": config.seed,
            "packages": list(config.verify.code.packages),
            "models": {
                model.label: {
                    "key": model.key,
                    "revision": model.revision,
                    "quantization": model.settings.quantization,
                    "writes_data": model.settings.writes_data,
                    "template": model.template,
                    "template_args": model.settings.template_args,
                    **_own_settings(model),
                    **({"trained": True} if config.rollouts else {}),
                    "tool_format": config.tools.format,
                    "sampling": model.sampling.as_sent(model.settings.endpoint),
                    "calibration": self.calibration(model).model_dump(),
                }
                for model in models
            },
        }


def _own_settings(model: Model) -> dict[str, Any]:
    """Those needed to load or to ask the model as the run did, if they are set."""
    settings = model.settings
    values = {
        "label": settings.label,
        "own_template": bool(settings.chat_template),
        "reasoning": settings.reasoning and settings.reasoning.model_dump(),
        "vllm": settings.auditor_args,
        "context": settings.overrides and model.context,
        "extra_body": settings.endpoint and public_body(settings.endpoint.extra_body),
    }
    return {name: value for name, value in values.items() if value}


def known_fits(model: Model) -> list[PairFit]:
    """What was measured before this run: the config's file, or else what ships with tracemill."""
    if model.settings.calibration:
        return read_calibration(user_path(model.settings.calibration), model.key).fits
    shipped = shipped_calibration(model.key)
    return shipped.fits if shipped else []
