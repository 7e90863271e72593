"""What a run has used, and whether a cap or the disk says that it must stop.

Only leasing stops. Traces that are under way are finished, since cutting them would keep the short
ones and waste the rest.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass

from tracemill.pipeline.config import StopSettings
from tracemill.pipeline.engines.chat import Reply
from tracemill.pipeline.engines.endpoint_settings import EndpointSettings
from tracemill.pipeline.intake.models import Model
from tracemill.pipeline.scheduling.member import Roster
from tracemill.pipeline.store.ledger import Ledger

HOUR, MILLION = 3600, 1e6
DISK = "disk"
_SAVE_SECONDS = 5
_BYTES_PER_TOKEN, _SPARE_BYTES = 20, 2**22


@dataclass
class Usage:
    """Over every resume. A worker costs from the moment that it is placed."""

    hours: float = 0
    gpu_hours: float = 0
    cost: float = 0


class Meter:
    def __init__(
        self,
        caps: StopSettings,
        models: Sequence[Model],
        ledger: Ledger,
        roster: Roster,
        between_turns: Callable[[str], int] = lambda _: 0,
    ) -> None:
        self._between_turns = between_turns
        self._caps, self._ledger, self._roster = caps, ledger, roster
        self._models = {model.key: model for model in models}
        self._writers = [model.key for model in models if model.settings.writes_data]
        self.usage = Usage(**ledger.notes.get("usage", {}))
        self._read_at: float | None = None
        self._saved_at, self._disk_full = -math.inf, False

    def tick(self, now: float) -> None:
        hours, self._read_at = (now - (now if self._read_at is None else self._read_at)) / HOUR, now
        members = self._roster.by_name.values()
        self.usage.hours += hours
        self.usage.gpu_hours += hours * sum(member.gpus for member in members)
        self.usage.cost += hours * sum(member.price for member in members)
        if now - self._saved_at >= _SAVE_SECONDS:
            self._saved_at = now
            self.save()

    def save(self) -> None:
        with self._ledger.transaction():
            self._ledger.notes.set("usage", asdict(self.usage))

    def charge(self, model: str, replies: Sequence[Reply]) -> None:
        """Called in the transaction that stores the replies."""
        self.charge_at(self._models[model].settings.endpoint, replies)

    def charge_at(self, prices: EndpointSettings | None, replies: Sequence[Reply]) -> None:
        if replies and prices:
            spent = (
                each.prompt_tokens * prices.input_price + each.tokens * prices.output_price
                for each in replies
            )
            self.usage.cost += sum(spent) / MILLION
            self._ledger.notes.set("usage", asdict(self.usage))

    def note_free_bytes(self, free: int) -> None:
        """What is under way needs room in the ledger, and then again in a part."""
        due = _BYTES_PER_TOKEN * self._tokens_leased() + self._ledger.bytes_at.total()
        self._disk_full |= free < 2 * due + _SPARE_BYTES

    @property
    def reached(self) -> str | None:
        """The setting that has stopped the run, or `DISK`."""
        if self._disk_full:
            return DISK
        return next((f"stop.{name}" for name, share in self.shares().items() if share >= 1), None)

    def shares(self) -> dict[str, float]:
        """How much of each cap is used."""
        return {name: self._used(name) / cap for name, cap in vars(self._caps).items() if cap}

    def allowance(self, key: str) -> float:
        """How many more leases the model may have, if those that are out all use their budget."""
        if self.reached:
            return 0
        caps, model, limits = self._caps, self._models[key], [math.inf]
        if caps.tokens:
            left = caps.tokens - self._used("tokens") - self._tokens_leased()
            limits.append(left / model.sampling.max_tokens)
        if caps.cost and (price := _most_for_a_lease(model)):
            out = sum(_most_for_a_lease(m) * self._under_way(k) for k, m in self._models.items())
            limits.append((caps.cost - self.usage.cost - out) / price)
        if caps.correct and key in self._writers:
            limits.append(self._attempts_wanted(caps.correct))
        return min(limits)

    def _attempts_wanted(self, cap: int) -> float:
        """Twice what the yield so far suggests, so that the last few do not come one by one."""
        counts = [self._ledger.counts[key] for key in self._writers]
        graded = sum(n for each in counts for name, n in each.items() if name.startswith("status:"))
        correct = self._used("correct")
        ungraded = max(0, sum(each["filled"] for each in counts) - graded)
        leased = sum(map(self._roster.leases, self._writers))
        wanted = 2 * (cap - correct) * (graded + 1) / (correct + 1)
        # One is always allowed, since a model that has lost its auditors never grades its traces.
        return max(1, wanted - ungraded) - leased

    def _used(self, name: str) -> float:
        if name == "correct":
            return sum(self._ledger.counts[key]["status:correct"] for key in self._writers)
        if name == "tokens":
            return sum(self._ledger.counts[key]["tokens"] for key in self._models)
        return float(getattr(self.usage, name))

    def _tokens_leased(self) -> int:
        return sum(m.sampling.max_tokens * self._under_way(k) for k, m in self._models.items())

    def _under_way(self, key: str) -> int:
        return self._roster.leases(key) + self._between_turns(key)


def _most_for_a_lease(model: Model) -> float:
    endpoint = model.settings.endpoint
    return model.sampling.max_tokens * endpoint.output_price / MILLION if endpoint else 0
