"""`tracemill.rollouts`: a run, as the parts that TRL's `GRPOTrainer` takes."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from datasets import Dataset

from tracemill.pipeline.config.load import load_config
from tracemill.pipeline.trainers.client import TrainerClient
from tracemill.pipeline.trainers.ranks import Ranks
from tracemill.pipeline.trainers.runs import LocalRun, RemoteRun
from tracemill.pipeline.trainers.trl import FleetCallback, TrlRollouts, reward
from tracemill.tasks.errors import InputError


def rollouts(
    config: str | Path | Mapping[str, Any] | None = None,
    *,
    out: str | Path | None = None,
    overrides: Mapping[str, Any] | None = None,
    devices: str | None = None,
    url: str | None = None,
    token: str | None = None,
) -> "RolloutFleet":
    """Starts or resumes a run that serves a trainer, or connects to the one that is up.

    The first three arguments are those of `tracemill.run`, and `devices` is the run's
    CUDA_VISIBLE_DEVICES. In their place, `url` and `token` name a run on another machine. The token
    may also be in TRACEMILL_TOKEN.
    """
    if url and not (config or out or overrides or devices):
        return RolloutFleet(RemoteRun(url, token or os.environ.get("TRACEMILL_TOKEN")))
    if config is None or url or token:
        raise InputError("Give tracemill.rollouts either a config, or a url and a token.")
    changes = {**(overrides or {}), **({"out": str(out)} if out else {})}
    if (loaded := load_config(config, changes)).rollouts is None:
        loaded = load_config(config, {"rollouts": {}} | changes)
    return RolloutFleet(LocalRun(loaded, devices=devices))


class RolloutFleet:
    """Use it in a `with`, which ends a run that it has started."""

    def __init__(self, run: LocalRun | RemoteRun) -> None:
        self._run = run
        self._ranks = Ranks()
        try:
            self._client = TrainerClient(run, self._ranks.details)
        except BaseException:
            run.stop()
            raise
        self.rollout_func = TrlRollouts(self._client)
        self.callback = FleetCallback(self.rollout_func)
        self.reward = reward

    def dataset(self) -> Dataset:
        """Returns the run's tasks, with `prompt`, `problem_id`, and the key in `task`."""
        return Dataset.from_list([row.model_dump() for row in self._client.details.tasks])

    def close(self) -> None:
        """Lets a run that it has started finish. Any other stays up."""
        try:
            if isinstance(self._run, LocalRun) and self._run.process:
                self._client.cancel_orders(ends_run=True)
                self._run.wait()
        finally:
            self._leave()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, where: object) -> None:
        if error:
            self._leave()
        else:
            self.close()

    def _leave(self) -> None:
        self._client.close()
        self._run.stop()
