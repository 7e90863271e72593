"""What a run has used, and whether a cap or the disk says that it must stop.

Only leasing stops. Traces that are under way are finished, since cutting them would keep the short
ones and waste the rest.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tracemill.pipeline.config.endpoint import EndpointSettings
from tracemill.pipeline.config.models import ModelSettings
from tracemill.pipeline.config.run import Config
from tracemill.pipeline.engines.chat import Overhead, Reply
from tracemill.pipeline.engines.endpoint.reserve import Reserve
from tracemill.pipeline.store.ledger.notes import JUDGE

HOUR = 3600
DISK = "disk"
_BYTES_PER_TOKEN = 20
_SPARE_BYTES = 2**22


@dataclass
class Usage:
    """What a run has used over every resume. A worker costs from the moment that it is placed."""

    hours: float = 0
    gpu_hours: float = 0
    cost: float = 0


class UnderWay(NamedTuple):
    """The work that has begun, and will still use tokens or money."""

    leases: Mapping[str, int]
    between_turns: Mapping[str, int]
    """The traces without a lease that may yet need one."""
    judge_cost: float = 0
    """The most that the judgements which are asked for, or wait, can cost."""

    def traces(self, model: str) -> int:
        return self.leases[model] + self.between_turns.get(model, 0)


class Budget:
    """`models` has each one's settings and `max_tokens`, and `counts` is the ledger's, by key."""

    def __init__(
        self,
        config: Config,
        models: Mapping[str, tuple[ModelSettings, int]],
        counts: Mapping[str, Counter[str]],
        usage: Usage,
        withdrawn_correct: int = 0,
    ) -> None:
        self._caps = config.stop
        self._counts = counts
        self._withdrawn_correct = withdrawn_correct
        self._max_tokens = {key: tokens for key, (_, tokens) in models.items()}
        self._writers = [key for key, (settings, _) in models.items() if settings.writes_data]
        self._prices: dict[str, EndpointSettings | None] = {
            key: settings.endpoint for key, (settings, _) in models.items()
        } | {JUDGE: config.judge_endpoint}
        self._read_at: float | None = None
        self._disk_full = False
        self.usage = usage
        self.used_elsewhere: Mapping[str, float] = {}
        """What the other phase of a run of new questions has used. The caps count it too."""
        self.judge_down = False
        self.reserves = {key: Reserve(self._prices[key], self._max_tokens[key]) for key in models}
        self.capped = any(vars(config.stop).values())

    def tick(self, now: float, gpus: int, hourly_price: float) -> None:
        hours = 0 if self._read_at is None else (now - self._read_at) / HOUR
        self._read_at = now
        self.usage.hours += hours
        self.usage.gpu_hours += hours * gpus
        self.usage.cost += hours * hourly_price

    def charge(self, who: str, bills: Sequence[Reply | Overhead]) -> float:
        """Adds an endpoint's bills, and returns their cost. `who` is a model's key or `JUDGE`."""
        if not (prices := self._prices[who]):
            return 0
        if who != JUDGE:
            self.reserves[who].learn(bills)
        cost = sum(prices.cost_of(each.prompt_tokens, each.tokens) for each in bills)
        self.usage.cost += cost
        return cost

    def note_free_bytes(self, free: int, unflushed: int, under_way: UnderWay) -> None:
        """What is under way needs room in the ledger, and then again in a part."""
        due = _BYTES_PER_TOKEN * self._tokens(under_way) + unflushed
        self._disk_full |= free < 2 * due + _SPARE_BYTES

    @property
    def reached(self) -> str | None:
        """The setting that has stopped the run, `DISK` or `JUDGE`."""
        if self._disk_full:
            return DISK
        if self.judge_down:
            return JUDGE
        return next((f"stop.{name}" for name, share in self.shares().items() if share >= 1), None)

    def shares(self) -> dict[str, float]:
        """Returns how much of each cap is used."""
        return {name: self._used(name) / cap for name, cap in vars(self._caps).items() if cap}

    def allowance(self, key: str, under_way: UnderWay) -> float:
        """Returns how many more leases the model may have, if all that are out use their budget."""
        if self.reached:
            return 0
        caps, limits = self._caps, [math.inf]
        if caps.tokens:
            left = caps.tokens - self._used("tokens") - self._tokens(under_way)
            limits.append(left / self._max_tokens[key])
        if caps.cost and (price := self.reserves[key].most):
            limits.append((self.money_free(under_way) - under_way.judge_cost) / price)
        if caps.cost and self.reserves[key].blind:
            limits.append(1)
        if caps.correct and key in self._writers:
            limits.append(self._attempts_wanted(caps.correct, under_way))
        return min(limits)

    @property
    def money_spent(self) -> bool:
        return self.shares().get("cost", 0) >= 1

    def money_free(self, under_way: UnderWay) -> float:
        """Returns what is left of `stop.cost`, if the leases that are out all use their budget."""
        if not self._caps.cost:
            return math.inf
        out = sum(each.most * under_way.traces(key) for key, each in self.reserves.items())
        return self._caps.cost - self._used("cost") - out

    def _attempts_wanted(self, cap: int, under_way: UnderWay) -> float:
        """Twice what the yield so far suggests, so that the last few do not come one by one."""
        counts = [self._counts[key] for key in self._writers]
        graded = sum(n for each in counts for name, n in each.items() if name.startswith("status:"))
        correct = self._used("correct")
        ungraded = max(0, sum(each["filled"] for each in counts) - graded)
        leased = sum(map(under_way.traces, self._writers))
        wanted = 2 * (cap - correct) * (graded + 1) / (correct + 1)
        # One is always allowed, since a model that has lost its auditors never grades its traces.
        return max(1, wanted - ungraded) - leased

    def _used(self, name: str) -> float:
        if name == "correct":
            correct = sum(self._counts[key]["status:correct"] for key in self._writers)
            return max(0, correct - self._withdrawn_correct)
        elsewhere = self.used_elsewhere.get(name, 0)
        if name == "tokens":
            return elsewhere + sum(self._counts[key]["tokens"] for key in self._max_tokens)
        return elsewhere + float(getattr(self.usage, name))

    def _tokens(self, under_way: UnderWay) -> int:
        return sum(tokens * under_way.traces(key) for key, tokens in self._max_tokens.items())
