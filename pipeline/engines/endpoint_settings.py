"""The `endpoint` section of a model."""

from pydantic import Field

from tracemill.pipeline.setting_types import Price, Text, Whole
from tracemill.verifiers.settings import Section


class EndpointSettings(Section):
    url: Text
    """The server's base address, such as `http://127.0.0.1:8000/v1`."""
    key_env: Text | None = None
    """The environment variable that holds the key. By default none is sent."""
    concurrency: Whole = Field(default=64, ge=1, le=4096)
    """Requests that are open at once."""
    input_price: Price = 0
    """What a million prompt tokens cost."""
    output_price: Price = 0
    """What a million generated tokens cost."""
