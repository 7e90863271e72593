"""Finds and loads the tools and environments that a config names."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from inspect import isclass, signature

from tracemill.pipeline.config.run import Config
from tracemill.pipeline.turns.environment import Environment
from tracemill.tasks.errors import InputError
from tracemill.verifiers.families.custom import Plugin, find_plugin, load_plugin, summary_of
from tracemill.verifiers.settings import OpenEnvSettings


@dataclass(frozen=True)
class Plugins:
    """A user's code, as the coordinator's machine has it."""

    tools: dict[str, Plugin]
    environments: dict[str, Plugin | OpenEnvSettings]

    @classmethod
    def of(cls, config: Config, task_types: Collection[str]) -> "Plugins":
        """Takes the environments of these task types. Raises InputError."""
        tools = {
            name: find_plugin(where, "tool", "tools.custom")
            for name, where in config.tools.custom.items()
        }
        environments = {
            name: find_plugin(where, "environment", "verify.environments")
            if isinstance(where, str)
            else where
            for name, where in config.verify.environments.items()
            if name in task_types
        }
        return cls(tools, environments)

    def label(self, task_type: str) -> str:
        """Names an environment in stored rows, without its path or address."""
        source = self.environments[task_type]
        return f"{task_type}@{source.hash if isinstance(source, Plugin) else 'openenv'}"


def load_environment(source: Plugin | OpenEnvSettings, seconds: float) -> Callable[[], Environment]:
    """Returns what makes an instance for each episode. Raises InputError."""
    if isinstance(source, OpenEnvSettings):
        from tracemill.pipeline.turns.openenv import OpenEnvEpisode, action_schema

        return partial(OpenEnvEpisode, source, action_schema(source), seconds)
    try:
        made = load_plugin(source)
        if not (isclass(made) and issubclass(made, Environment)):
            raise TypeError("it is no subclass of tracemill.Environment")
        if made.score is Environment.score:
            raise TypeError("it has no score method")
        signature(made).bind()
    except (Exception, SystemExit) as error:
        raise InputError(
            f"the environment {source.name} cannot be loaded: {summary_of(error)}. It must be a "
            "class that takes no arguments, with its imports installed on every node."
        ) from None
    return made
