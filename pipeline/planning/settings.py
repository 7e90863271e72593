"""The `plan` section of a config."""

from tracemill.verifiers.settings import Section


class PlanSettings(Section):
    pass
