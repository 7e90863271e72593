"""The `gateway` section of a config."""

import ipaddress
from typing import Literal, Self

from pydantic import Field, model_validator

from tracemill.pipeline.config.types import Number, Text, Whole
from tracemill.verifiers.settings import Section

MOST_LEASES = 512


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class GatewaySettings(Section):
    port: Whole = Field(default=8750, ge=1, le=65535)
    """Where contributors connect."""
    host: Text = "127.0.0.1"
    """The address to listen on. `0.0.0.0` lets other machines in."""
    entry: Literal["invitation", "open"] = "invitation"
    """Whether a new key needs a token from the run's `gateway/invitations.txt`."""
    tls: bool | None = None
    """Whether to speak HTTPS. By default it does beyond loopback, or with a `tls_certificate`."""
    tls_certificate: Text | None = None
    """A PEM file with the certificate chain. By default it makes one, which invitations pin."""
    tls_key: Text | None = None
    """A PEM file with its key, if the certificate's file lacks that."""
    audit_floor: Number = Field(default=0.12, gt=0, le=1)
    """The share audited of the most trusted contributor."""
    max_leases: Whole = Field(default=144, ge=1, le=MOST_LEASES)
    """The most that one contributor holds."""
    min_speed: Number = Field(default=2, gt=0)
    """Tokens a second. A lease ends once its budget would be done, plus `cluster.lease_seconds`."""
    requests_per_second: Number = Field(default=10, ge=2)
    """For each key, with bursts of five times as many."""
    keys_per_hour: Whole = Field(default=32, ge=1)
    """New keys from one address."""
    relay_port: Whole = Field(default=0, ge=0, le=65535)
    """Where the stages of groups connect. By default any free port."""
    relay_mbit: Number = Field(default=500, gt=0)
    """The Mbit/s that the relay takes from all groups together."""
    stage_seconds: Number = Field(default=10, ge=2)
    """A stage that is silent, or holds a step, for this long ends its group."""
    frames_gb: Number = Field(default=100, gt=0)
    """The most disk for the frames of unsettled traces."""

    @model_validator(mode="after")
    def _key_has_certificate(self) -> Self:
        if self.tls_key and not self.tls_certificate:
            raise ValueError("has a tls_key and no tls_certificate. Set both")
        if self.tls is False and self.tls_certificate:
            raise ValueError("has a tls_certificate and tls: false. Remove one")
        if self.relay_port == self.port:
            raise ValueError("has the same port and relay_port. Change one")
        return self

    @property
    def makes_certificate(self) -> bool:
        wanted = not is_loopback(self.host) if self.tls is None else self.tls
        return wanted and not self.tls_certificate

    @property
    def scheme(self) -> str:
        return "https" if self.tls_certificate or self.makes_certificate else "http"
