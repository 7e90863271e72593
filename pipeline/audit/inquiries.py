"""One model's inquiries: after a group's trace is doubted, which of its stages is to blame."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tracemill.pipeline.audit.signed_rows import SignedRows
from tracemill.pipeline.models.model import Model
from tracemill.pipeline.proofs.blame import Blame, ReplayJob, blame
from tracemill.pipeline.proofs.frames import VALUE_BYTES
from tracemill.pipeline.proofs.measure import Measures
from tracemill.pipeline.proofs.requests import Prefill
from tracemill.pipeline.proofs.thresholds import Thresholds
from tracemill.pipeline.proofs.toploc import CHUNK_BYTES, CHUNK_TOKENS, chunk_count
from tracemill.pipeline.store.folder import RunFolder
from tracemill.pipeline.store.kept_frames import frames_folder, read_frames
from tracemill.pipeline.store.ledger.group_traces import GroupTrace
from tracemill.pipeline.store.ledger.ledger import Ledger
from tracemill.pipeline.store.parts.stored_traces import StoredTraces
from tracemill.pipeline.trace.group_names import members_of
from tracemill.pipeline.trace.outcomes import Outcome, StageCharged, Undecided
from tracemill.pipeline.trace.packed_ids import unpack
from tracemill.pipeline.workers.protocol import ReplayResult
from tracemill.pipeline.workers.state import WorkerState
from tracemill.tasks.errors import InputError, first_line

_TRACES_OF_A_GROUP, _MOST_CRASHES = 3, 2
_TOKENS_PAST_THE_FAULT = 8 * CHUNK_TOKENS
_MOST_ROW_BYTES = 2**30
# Of 16-bit weights, which a replay holds in twice as many.
_WEIGHT_BYTES_AT_ONCE = 2**31


@dataclass
class _Inquiry:
    trace: GroupTrace
    rows: SignedRows | None = None
    crashes: int = 0
    is_whole: bool = True
    """Whether its replay covers all the tokens that are in doubt."""


class Inquiries:
    """The ledger lists the open ones, so they outlast a restart and their groups.

    Honest traces fail by chance too. So if no stage is named, a group is parted only once its
    audits amount to a confirmed charge, which would ban a contributor that works alone.
    """

    def __init__(
        self, model: Model, folder: RunFolder, ledger: Ledger, stored: StoredTraces
    ) -> None:
        self._model, self._folder = model, folder
        self._ledger, self._stored = ledger, stored
        self._waiting = [_Inquiry(each) for each in ledger.group_traces.doubted(model.key)]
        self._running: dict[str, _Inquiry] = {}
        self._found: list[tuple[GroupTrace, Blame]] = []
        self._findings: dict[str, Blame] = {}
        """The weightiest so far of each group."""
        self.charged: set[str] = set()
        """The groups with a confirmed charge that wait for their outcome."""

    def __bool__(self) -> bool:
        return bool(self._waiting or self._running or self._found or self.charged)

    def forget(self, group: str) -> None:
        """Lets a group that is formed again be judged afresh."""
        self._findings.pop(group, None)

    def note_charge(self, worker: str) -> None:
        if members_of(worker):
            self.charged.add(worker)

    def _open_for(self, group: str) -> int:
        inquiries = *self._waiting, *self._running.values()
        traces = [each.trace for each in inquiries] + [trace for trace, _ in self._found]
        return sum(trace.group == group for trace in traces)

    def note(self, number: int, worker: str, lease: str) -> None:
        """Has a new trace's frames kept until it is settled, if a group wrote it."""
        if members_of(worker):
            self._ledger.group_traces.put(GroupTrace(number, self._model.key, worker, lease))

    def open(self, number: int, accuser: str, measures: Measures | str, limits: Thresholds) -> None:
        """Has a trace replayed, if a group wrote it."""
        trace = self._ledger.group_traces.find(number)
        if trace is None or trace.doubted_tokens or self._is_solved(trace.group):
            return
        if self._open_for(trace.group) >= _TRACES_OF_A_GROUP:
            return
        tokens = _first_fault(measures, limits) + _TOKENS_PAST_THE_FAULT
        self._ledger.group_traces.put(
            trace := trace._replace(doubted_tokens=tokens, accuser=accuser)
        )
        self._waiting.append(_Inquiry(trace))

    def jobs_for(
        self, worker: WorkerState, auditors: int, job_ids: Iterator[str]
    ) -> list[ReplayJob]:
        """Gives a worker one replay at a time. Its accuser gets it only as the sole auditor."""
        fitting = (
            each for each in self._waiting if each.trace.accuser != worker.name or auditors < 2
        )
        if worker.replaying or not worker.has_room or not (inquiry := next(fitting, None)):
            return []
        if (found := self._prepare(inquiry, next(job_ids))) is None:
            return []
        self._waiting.remove(inquiry)
        if isinstance(found, Blame):
            self._found.append((inquiry.trace, found))
            return []
        inquiry.rows = None
        self._running[found.id] = inquiry
        worker.replaying.add(found.id)
        return [found]

    def receive(self, worker: WorkerState, result: ReplayResult, thresholds: Thresholds) -> None:
        if result.job not in worker.replaying:
            return
        worker.replaying.remove(result.job)
        inquiry = self._running.pop(result.job)
        if result.replayed:
            found = blame(result.replayed, thresholds)._replace(strikes=inquiry.is_whole)
        else:
            found = _no_evidence("the replay did not run")
        self._found.append((inquiry.trace, found))

    def release(self, worker: WorkerState, crash: str | None) -> None:
        """Queues again the replay that a worker held."""
        for inquiry in map(self._running.pop, worker.replaying):
            inquiry.crashes += bool(crash)
            if inquiry.crashes < _MOST_CRASHES:
                self._waiting.append(inquiry)
            else:
                self._found.append((inquiry.trace, _no_evidence("its replay crashes auditors")))
        worker.replaying.clear()

    def conclude(self) -> list[Outcome]:
        """Closes the inquiries that have their finding, in the caller's transaction."""
        outcomes: list[Outcome] = []
        while self._found:
            outcomes += self._conclude(*self._found.pop())
        for group in [each for each in self.charged if not self._open_for(each)]:
            self.charged.remove(group)
            found = self._findings.get(group, _no_evidence("none of its traces was replayed"))
            if found.place is None:
                outcomes.append(Undecided(group, found.reason, found.strikes))
        return outcomes

    def _prepare(self, inquiry: _Inquiry, name: str) -> ReplayJob | Blame | None:
        """Returns the job, or the finding if it takes no replay. None while frames are read."""
        doubted, sizes = inquiry.trace, self._model.layer_sizes
        if sizes is None or (entry := self._ledger.find(doubted.number)) is None:
            return _no_evidence("its trace has gone")
        if sizes.is_fp8:
            # Honest stages round their activations to FP8, which the replay does not.
            return Blame(None, "a replay cannot judge the stages of an FP8 model")
        try:
            trace = self._stored.load(entry)
        except (InputError, OSError) as error:
            return _no_evidence(f"its trace cannot be read ({first_line(error)})")
        members = members_of(doubted.group)
        segment = trace.segments[-1]
        given, written = segment.split(*trace.ids())
        written = written[: doubted.doubted_tokens]
        tokens = given + written[:-1]
        if inquiry.rows is None:
            frames = read_frames(frames_folder(self._folder.path, doubted.group), doubted.lease)
            inquiry.rows = SignedRows(frames, members, doubted.lease, len(tokens), _MOST_ROW_BYTES)
        if not inquiry.rows.read_more():
            return None
        (signed_tokens, *boundaries), count = inquiry.rows.links, inquiry.rows.count
        if not count or unpack(bytes(signed_tokens)).tolist() != tokens[:count]:
            return _no_evidence("no frames of its trace were kept")
        inquiry.is_whole = count == len(tokens)
        if not inquiry.is_whole:  # a proof covers whole chunks
            written = written[: max(0, count + 1 - len(given)) // CHUNK_TOKENS * CHUNK_TOKENS]
        prefill = Prefill(name, given, written, self._model.sampling, trace.seed)
        dtypes = {size: dtype for dtype, size in VALUE_BYTES.items()}
        return ReplayJob(
            id=name,
            layers=[member.layers for member in members],
            tokens=tokens[:count],
            boundaries=list(map(bytes, boundaries)),
            dtype=dtypes[len(boundaries[0]) // (count * sizes.width)],
            prefill=prefill if written else None,
            proof=segment.proof_in(trace.proof)[: chunk_count(len(written)) * CHUNK_BYTES],
            layers_at_once=max(1, _WEIGHT_BYTES_AT_ONCE // sizes.layer_bytes),
        )

    def _conclude(self, trace: GroupTrace, found: Blame) -> list[Outcome]:
        """A charge of a stage ends its group's inquiries."""
        group = trace.group
        self._ledger.group_traces.settle(trace.number)
        self._findings[group] = max(found, self._findings.get(group, found), key=_weight)
        if found.place is None:
            return []
        for inquiry in [each for each in self._waiting if each.trace.group == group]:
            self._ledger.group_traces.settle(inquiry.trace.number)
            self._waiting.remove(inquiry)
        member = members_of(group)[found.place]
        reason = f"a failed replay (layers {member.span}: {found.reason})"
        return [StageCharged(member.contributor, reason)]

    def _is_solved(self, group: str) -> bool:
        return group in self._findings and self._findings[group].place is not None


def _no_evidence(reason: str) -> Blame:
    return Blame(None, reason, strikes=False)


def _weight(found: Blame) -> tuple[bool, bool]:
    return found.place is not None, found.strikes


def _first_fault(measures: Measures | str, limits: Thresholds) -> int:
    """Returns the first token of the first chunk that is past a limit, or else 0."""
    if isinstance(measures, str):
        return 0
    chunks, tokens = len(measures.mantissas), len(measures.gaps)
    faulty = measures.mantissas > limits.chunk_mantissa.at(chunks)
    faulty |= measures.mismatches > limits.chunk_mismatches.at(chunks)
    faulty[np.flatnonzero(measures.gaps > limits.token_gap.at(tokens)) // CHUNK_TOKENS] = True
    return int(faulty.argmax()) * CHUNK_TOKENS
