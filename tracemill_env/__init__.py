"""A release's `rl` subset as an environment of Prime Intellect's `verifiers`: `tracemill-env`.

That library finds an environment only as a top-level package, and by the classes in `__all__`.
"""

try:
    import verifiers.v1  # noqa: F401
except ModuleNotFoundError as error:
    if error.name not in ("verifiers", "verifiers.v1"):
        raise
    raise ModuleNotFoundError(
        "The verifiers library, 0.4 or later, is not installed. "
        "Install it in the checkout with: pip install '.[verifiers]'",
        name=error.name,
    ) from None

from tracemill_env.taskset import TracemillEnv, TracemillTaskset

__all__ = ["TracemillEnv", "TracemillTaskset"]
