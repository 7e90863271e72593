"""The `release` section of a config."""

from tracemill.verifiers.settings import Section


class ReleaseSettings(Section):
    pass
