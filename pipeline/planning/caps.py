"""Shows a simulated run to the real meter, which says when `stop` ends its leasing."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import cast

from tracemill.pipeline.config import ModelSettings, Sampling
from tracemill.pipeline.engines.chat import Reply
from tracemill.pipeline.intake.models import Model
from tracemill.pipeline.planning.crew import Crew
from tracemill.pipeline.planning.scenario import Scenario
from tracemill.pipeline.scheduling.member import Member, Roster
from tracemill.pipeline.scheduling.meter import Meter
from tracemill.pipeline.store.database import open_database
from tracemill.pipeline.store.ledger import Ledger


class _CrewRoster(Roster):
    """A whole crew is one member."""

    def __init__(self, crews: dict[str, Crew]) -> None:
        super().__init__()
        self._crews = crews
        for key, crew in crews.items():
            self.add(Member(key, key, crew.capacity, False, crew.gpus, crew.price))

    def leases(self, model: str) -> int:
        return self._crews[model].held


@dataclass(frozen=True)
class _Metered:
    """All that the meter reads of a model. A plan resolves none, so that it needs no network."""

    key: str
    settings: ModelSettings
    sampling: Sampling


class Caps:
    def __init__(self, scenario: Scenario, crews: Sequence[Crew], ledger: Ledger) -> None:
        config = scenario.config
        used = [config.models[crew.model] for crew in crews]
        models = [_Metered(str(n), each, config.sampling_for(each)) for n, each in enumerate(used)]
        self._keys = [model.key for model in models]
        self._roster = _CrewRoster(dict(zip(self._keys, crews, strict=True)))
        self._counts, self._prompt_tokens = ledger.counts, scenario.plan.prompt_tokens
        self.meter = Meter(config.stop, cast(list[Model], models), ledger, self._roster)
        self.meter.tick(0)

    def allowance(self, model: int) -> float:
        return self.meter.allowance(self._keys[model])

    def store(self, model: int, correct: bool, tokens: int) -> None:
        counts = self._counts[self._keys[model]]
        counts["filled"] += 1
        counts["tokens"] += tokens
        counts["status:correct" if correct else "status:incorrect"] += 1
        self.meter.charge(self._keys[model], [Reply("", "", "", self._prompt_tokens, tokens, 0)])

    def let_go(self, model: int, now: float) -> None:
        self.meter.tick(now)
        self._roster.remove(self._keys[model])


@contextmanager
def caps_of(scenario: Scenario, crews: Sequence[Crew]) -> Iterator[Caps | None]:
    if not any(vars(scenario.config.stop).values()):
        yield None
        return
    with TemporaryDirectory() as folder, open_database(Path(folder) / "ledger") as database:
        database.execute("PRAGMA synchronous = OFF")
        yield Caps(scenario, crews, Ledger(database))
