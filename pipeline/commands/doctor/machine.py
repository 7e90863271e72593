"""Finds out what works on this machine."""

import platform
import shutil
from importlib import metadata
from pathlib import Path

from packaging.specifiers import SpecifierSet

from tracemill.pipeline.commands.doctor.check import Check
from tracemill.pipeline.engines.load import INSTALL_VLLM, VLLM_VERSIONS

_LOW_DISK_GB = 5
# Each extra, with the package that shows it to be there and what it is for.
_EXTRAS = {
    "gym": ("reasoning-gym", "Reasoning Gym's tasks"),
    "notebooks": ("jupyterlab", "the notebooks"),
    "openenv": ("openenv", "OpenEnv's servers, in a Python without vLLM"),
    "train": ("trl", "training with TRL"),
    "verifiers": ("verifiers", "a release as an environment of that library"),
}


def check_machine() -> list[Check]:
    from tracemill.verifiers.code.survey import survey

    checks = [Check("python", "ok", f"{platform.python_version()} on {platform.system()}")]
    for package in ("ray", "torch", "transformers", "datasets", "pyarrow"):
        if version := _version(package):
            checks.append(Check(package, "ok", version))
        else:
            checks.append(Check(package, "fail", f"missing. Run: pip install {package}"))
    checks += [_check_vllm(), *map(_check_extra, _EXTRAS), _check_gpus(), _check_model_disk()]
    return checks + [Check(name, "ok" if works else "note", text) for name, works, text in survey()]


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _check_vllm() -> Check:
    builds = metadata.packages_distributions().get("vllm")
    if not builds:
        return Check("vllm", "note", f"missing, so the transformers engine is used. {INSTALL_VLLM}")
    version = metadata.version(builds[0])
    if SpecifierSet(VLLM_VERSIONS).contains(version, prereleases=True):
        return Check("vllm", "ok", version)
    return Check("vllm", "note", f"{version} is outside {VLLM_VERSIONS}. {INSTALL_VLLM}")


def _check_extra(extra: str) -> Check:
    package, purpose = _EXTRAS[extra]
    if version := _version(package):
        return Check(package, "ok", version)
    return Check(package, "note", f"missing. For {purpose}, run: pip install '.[{extra}]'")


def _check_gpus() -> Check:
    if _version("torch"):
        import torch

        if names := [torch.cuda.get_device_name(n) for n in range(torch.cuda.device_count())]:
            return Check("gpus", "ok", ", ".join(names))
    if shutil.which("nvidia-smi"):
        return Check("gpus", "note", "torch sees none. Check nvidia-smi and torch's CUDA build.")
    return Check("gpus", "note", "none here, so small models run on the CPU")


def _check_model_disk() -> Check:
    from huggingface_hub.constants import HF_HUB_CACHE

    cache = Path(HF_HUB_CACHE).absolute()
    existing = next(path for path in (cache, *cache.parents) if path.exists())
    free = shutil.disk_usage(existing).free / 1e9
    if free < _LOW_DISK_GB:
        detail = f"{free:.1f} GB free in {cache}. Set HF_HOME to a larger disk."
        return Check("disk", "note", detail)
    return Check("disk", "ok", f"{free:,.0f} GB free for models in {cache}")
