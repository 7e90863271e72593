"""The rules for a run's trainer: which groups are opened, and when they are returned."""

from tracemill.pipeline.config.run import Config
from tracemill.pipeline.contributors.protocol import Refused
from tracemill.pipeline.coordinator.coordinator import Coordinator
from tracemill.pipeline.generate.rollouts import RolloutGroup
from tracemill.pipeline.trace.packed_ids import pack
from tracemill.pipeline.trainers.protocol import (
    EndedGroup,
    GroupOrder,
    GroupsAnswer,
    Rollout,
    RunDetails,
    TaskRow,
    Wanted,
)
from tracemill.pipeline.weights.working_copy import most_bytes
from tracemill.tasks.errors import InputError
from tracemill.tasks.layouts.chat import conversation


class TrainerService:
    def __init__(self, config: Config, coordinator: Coordinator) -> None:
        assert config.rollouts and coordinator.rollouts
        if coordinator.ledger.tasks.allow_tools():
            raise InputError(
                "rollouts are single turns, and some tasks have tools or an environment. "
                "Remove those tasks, or rollouts."
            )
        self.settings, self.versions = config.rollouts, coordinator.versions
        self._coordinator, self._rollouts = coordinator, coordinator.rollouts
        (self._model,) = coordinator.models.values()
        if self._model.footprint.is_quantised:
            raise InputError(
                f"{self._model.label} is quantised, and cannot load a trainer's bf16 weights. "
                "Name the model that is trained."
            )
        self._trust = coordinator.audits[self._model.key].trust
        self.most_bytes = most_bytes(self._model.footprint.file_bytes)
        self._trainer: str | None = None
        self._replaced: set[str | None] = set()
        self._batches: dict[str, int] = {}
        """The last batch at which this trainer had each version."""
        self._batch = 0
        self._note_wait()

    def details(self) -> RunDetails:
        model, tasks = self._model, self._coordinator.ledger.tasks
        withdrawn = tasks.withdrawn()
        keys = (tasks.key(number) for number in range(1, tasks.count() + 1))
        return RunDetails(
            model=model.label,
            sizes=dict(model.sizes),
            vocabulary=model.vocabulary,
            sampling=model.sampling,
            lag=self.settings.lag,
            replace_equal=self.settings.replace_equal,
            tasks=[self._row(key) for key in keys if key not in withdrawn],
        )

    def _row(self, key: str) -> TaskRow:
        stored = self._coordinator.ledger.tasks.get(key)
        messages = conversation(self._model.system, stored.task.history, stored.message)
        return TaskRow(task=key, problem_id=stored.task.problem_id, prompt=messages)

    def want(self, wanted: Wanted) -> None:
        """Opens the groups that are new, and drops those that are not listed or are too old."""
        self._require_sound(wanted)
        rollouts = self._rollouts
        if wanted.trainer != self._trainer:
            self._replaced.add(self._trainer)
            self._trainer = wanted.trainer
            self._batches.clear()  # it may have resumed from an older checkpoint
        self._batch = wanted.batch
        if wanted.version:
            self._batches[wanted.version] = wanted.batch
            rollouts.newest = wanted.version
        rollouts.expects_more = not wanted.ends_run
        rollouts.progress = wanted.progress
        fresh = {order.id: order for order in wanted.groups if not self._is_too_old(order)}
        with self._coordinator.ledger.transaction():
            for name, group in list(rollouts.groups.items()):
                if name not in fresh or fresh[name].version != group.version:
                    rollouts.close(name)
            for order in (each for each in fresh.values() if each.id not in rollouts.groups):
                rollouts.open(order.id, order.version, order.tasks, order.size)

    def answer(self, wanted: Wanted) -> GroupsAnswer:
        """Returns the groups that a request takes, if all have ended. `want` has seen it."""
        self._note_wait()
        self._require_current(wanted)
        orders = {order.id: order for order in wanted.groups}
        groups = [self._rollouts.groups.get(name) for name in wanted.take]
        present = list(filter(None, groups))
        if not all(map(self._is_settled, present)) or self._replace_doubted(present):
            return GroupsAnswer(groups=None)
        ended = [self._ended(orders[name], g) for name, g in zip(wanted.take, groups, strict=True)]
        revoked, self._rollouts.revoked_late = self._rollouts.revoked_late, 0
        return GroupsAnswer(groups=ended, revoked=revoked)

    def _note_wait(self) -> None:
        self._coordinator.waits.pop("trainer", None)
        if self._rollouts.expects_more and all(g.has_ended for g in self._rollouts.groups.values()):
            self._coordinator.waits["trainer"] = "the trainer"

    def _require_current(self, wanted: Wanted) -> None:
        if wanted.trainer in self._replaced:
            raise Refused(409, "Another trainer has taken this run over. Give each its own run.")

    def _require_sound(self, wanted: Wanted) -> None:
        self._require_current(wanted)
        if wanted.version and wanted.version not in self.versions:
            raise Refused(409, f"{wanted.version} was never published. Resume the trainer.")
        if set(wanted.take) - {order.id for order in wanted.groups}:
            raise Refused(422, "take names a group that groups does not. List it there too.")
        tasks = self._coordinator.ledger.tasks
        new = (order for order in wanted.groups if order.id not in self._rollouts.groups)
        if unknown := [key for order in new for key in order.tasks if not tasks.has(key)]:
            raise Refused(422, f'The run has no task "{unknown[0][:40]}". Use its dataset().')

    def _is_too_old(self, order: GroupOrder) -> bool:
        batch = self._batches.get(order.version)
        return batch is None or not 0 <= self._batch - batch <= self.settings.lag

    def _is_settled(self, group: RolloutGroup) -> bool:
        """A rollout waits while its worker is accused, since a ban would revoke it."""
        authors = (self._trust[trace.worker] for trace in group.traces.values())
        return group.has_ended and not any(each.accused and not each.removed for each in authors)

    def _replace_doubted(self, groups: list[RolloutGroup]) -> bool:
        """Has doubted contributors' rollouts written again, and returns whether there were any.

        A cheat near the thresholds passes some audits, long before there is enough for a charge.
        """
        doubted = [
            (group, place)
            for group in groups
            for place, trace in group.traces.items()
            if (author := self._trust[trace.worker]).contributor and not author.fit_for_training
        ]
        with self._coordinator.ledger.transaction():
            for group, place in doubted:
                self._rollouts.write_again(group, place)
        return bool(doubted)

    def _ended(self, order: GroupOrder, group: RolloutGroup | None) -> EndedGroup:
        ended = EndedGroup(id=order.id, version=order.version, too_old=group is None)
        if group is None:
            return ended
        self._rollouts.note_returned(group)
        ended.task = group.task
        ended.replaced = group.tries - 1
        ended.failure = group.failure
        for place in group.places:
            trace = group.traces[place]
            ended.input_ids, output_ids = trace.ids()
            rollout = Rollout(
                trace_id=trace.trace_id,
                output_ids=pack(output_ids),
                logprobs=group.logprobs[place].astype("<f4").tobytes(),
                score=trace.score,
                status=str(trace.status),
            )
            ended.rollouts.append(rollout)
        return ended
