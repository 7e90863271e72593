"""Makes a run's tasks of its writer's replies: parsed, without duplicates, and decontaminated."""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from typing import Any, NamedTuple

from tracemill.pipeline.config.run import Config
from tracemill.pipeline.ingest.admitted import Admitted
from tracemill.pipeline.ingest.cleaning import Cleaner, Report
from tracemill.pipeline.ingest.load import fingerprint
from tracemill.pipeline.ingest.withdrawal import DUPLICATE, REMOVED, withdraw
from tracemill.pipeline.store.folder import RunFolder, stamp_of
from tracemill.pipeline.store.ledger.tasks import TaskTable
from tracemill.pipeline.store.question_yield import QuestionYield, with_reasons
from tracemill.pipeline.store.writer_run import accepted_replies, active_seeds
from tracemill.pipeline.trace.slot import Slot
from tracemill.tasks.cleaning.findings import RowFinding
from tracemill.tasks.cleaning.spool import Spool
from tracemill.tasks.errors import BadTask, InputError, LeftOut
from tracemill.tasks.layouts.read import task_from_row
from tracemill.tasks.questions.copies import Copies
from tracemill.tasks.questions.provenance import WRITTEN_FROM, question_id, writing_trace
from tracemill.tasks.questions.replies import UnreadableReply, questions_in, without_own_answer
from tracemill.tasks.questions.seeds import LICENSE, TEXTS
from tracemill.tasks.sources.find import OWN_LICENSES
from tracemill.tasks.task import Task, digest
from tracemill.verifiers.response import Response

_REPLY = ("response", "finish_reason", "reasoning_open")
_REVOKED = "the trace that wrote it was rejected, or its seed withdrawn"
_NOT_READ = "it is no longer read from its reply"
_REASONS = REMOVED | {
    "duplicate": DUPLICATE,
    "near_duplicate": DUPLICATE,
    "copied_seed": "it repeats a seed or the template",
    "own_answer": "it gives its own answer",
    "over_limit": "it is past questions.per_reply",
    "needs_picture": "it shows a picture",
}
_UNFIT = "its verifier cannot grade it"


class _Seed(NamedTuple):
    number: int
    problem_id: str
    source: str
    origin: str
    license: str | None
    extra: dict[str, Any]


class _Question(NamedTuple):
    seed: _Seed
    trace_id: str
    number: int
    text: str

    @property
    def problem_id(self) -> str:
        return question_id(self.seed.problem_id, self.trace_id, self.number)

    @property
    def place(self) -> str:
        return f"the writer's trace {self.trace_id}, question {self.number}"


def questions_fingerprint(config: Config, folder: RunFolder) -> str | None:
    """While this stays the same, reading the replies again would give the same tasks."""
    assert config.questions is not None
    sources, writer = fingerprint(config.tasks, config.verify), folder.writer
    stamps = [stamp_of(path.stat()) for path in (writer.tasks, *writer.parts())]
    return sources and digest(sources, config.questions.model_dump(mode="json"), stamps)


def require_gradable(config: Config) -> None:
    """Refuses settings under which no question, however good, could become a task."""
    try:
        task = _task_of(config, "What is 1 + 1?\nA. 2\nB. 3", {})
        config.verifiers().check(task)
    except BadTask as error:
        cause = f"As {config.tasks.task_type}: {error} " * bool(config.tasks.task_type)
        raise InputError(
            f"New questions have no gold answers. {cause}Set tasks.answers: vote for math or "
            "multiple choice, or tasks.task_type: no_verification to keep the traces unchecked."
        ) from None


def _task_of(config: Config, text: str, columns: dict[str, Any]) -> Task:
    """Raises BadTask. The text goes in as a message, so that it is never read as a list of them."""
    settings = config.tasks
    row = {"prompt": [{"role": "user", "content": text}], "task_type": settings.task_type}
    task = task_from_row(row | columns, vote=settings.answers == "vote")
    return replace(task, tools=sorted(set(settings.tools or ())))


class NewQuestions:
    """One reading of the writer's run. `report` hears of each reply and question left out."""

    def __init__(self, config: Config, folder: RunFolder, tasks: TaskTable, report: Report) -> None:
        assert config.questions is not None
        self._config, self._settings = config, config.questions
        self._writer, self._tasks, self._report = folder.writer, tasks, report
        [(self._model, self._pins)] = self._writer.manifest()["models"].items()
        self._seeds: dict[str, _Seed] = {}
        self._replies, self._admitted = set[str](), set[str]()
        self._unread, self._removed = Counter[str](), Counter[str]()
        self._had = {key: tasks.get(key).task.problem_id for key in tasks.keys()}  # noqa: SIM118
        self._why_gone = dict.fromkeys(self._had.values(), _NOT_READ)

    def __iter__(self) -> Iterator[Admitted]:
        """Yields the tasks. Raises InputError if there is none."""
        settings, verifiers = self._config.tasks, self._config.verifiers()
        with ExitStack() as stack:
            cleaner = stack.enter_context(closing(Cleaner(settings, verifiers, self._report, "")))
            copies = Copies(settings.remove_duplicates, settings.similarity)
            self._read_seeds(stack.enter_context(closing(copies)))
            for question in self._in_order(stack.enter_context(closing(Spool[_Question]()))):
                outcome = self._cleaned(question, cleaner, copies)
                if isinstance(outcome, Admitted):
                    self._admitted.add(outcome.task.key)
                    yield outcome
                else:
                    self._note_removed(question, outcome)
        if not self._admitted:
            raise self._nothing_usable()

    def withdraw_others(self) -> None:
        """Withdraws the run's other tasks. A revocation needs no confirming. Raises InputError."""
        reasons = {
            key: self._why_gone[name] if writing_trace(name) in self._replies else _REVOKED
            for key, name in self._had.items()
            if key not in self._admitted
        }
        confirmed = self._config.tasks.confirm_withdrawal
        withdraw(self._tasks, reasons, len(self._had), confirmed, certain=_REVOKED)

    def counted(self) -> QuestionYield:
        seeds = self._seeds.values()
        stated: dict[str, set[str]] = {}
        for seed in seeds:
            if seed.license:
                stated.setdefault(seed.source, set()).add(seed.license)
        return QuestionYield(
            writer=self._model,
            revision=self._pins["revision"],
            seeds=dict(Counter(seed.source for seed in seeds).most_common()),
            licenses={source: ", ".join(sorted(names)) for source, names in stated.items()},
            replies=len(self._replies),
            unread=_most_first(self._unread),
            removed=_most_first(self._removed),
            tasks=len(self._admitted),
        )

    def _read_seeds(self, copies: Copies) -> None:
        settings = self._settings
        # A weak writer hands back the template's example, or the words that stand for a question.
        for prompt in (settings.template, settings.system or ""):
            with suppress(UnreadableReply):
                for example in questions_in(prompt, settings.format, settings.field):
                    copies.add_example(example)
        for number, row in enumerate(active_seeds(self._writer)):
            metadata, source = json.loads(row["metadata"]), row["source"] or row["origin"]
            stated = metadata.get(LICENSE) or OWN_LICENSES.get(source)
            extra = json.loads(row["extra"] or "{}")
            seed = _Seed(number, row["problem_id"], source, row["origin"], stated, extra)
            self._seeds[row["key"]] = seed
            copies.add_seed(seed.problem_id, metadata.get(TEXTS, {}))

    def _in_order(self, spool: Spool[_Question]) -> Iterator[_Question]:
        """Orders the questions by slot, since traces finish in any order.

        Those that the run has come first, so that a later duplicate never displaces a solved one.
        """
        active = {self._had[key] for key in self._had.keys() - self._tasks.withdrawn().keys()}
        order = []
        for row in accepted_replies(self._writer, _REPLY):
            slot = Slot.of_trace(row["trace_id"])
            if seed := self._seeds.get(slot.task):
                for number, text in enumerate(self._questions_of(row), 1):
                    question = _Question(seed, row["trace_id"], number, text)
                    is_new = question.problem_id not in active
                    order.append((is_new, slot.sample, seed.number, number, spool.add(question)))
        return (spool.get(entry[-1]) for entry in sorted(order))

    def _questions_of(self, row: dict[str, Any]) -> list[str]:
        self._replies.add(row["trace_id"])
        reply = Response(row["response"] or "", row["finish_reason"], bool(row["reasoning_open"]))
        try:
            return questions_in(
                _after_reasoning(reply), self._settings.format, self._settings.field
            )
        except UnreadableReply as reason:
            self._unread[str(reason)] += 1
            place = f"the writer's trace {row['trace_id']}"
            self._report(RowFinding(place, "unread_reply", f"{reason}."))
            return []

    def _cleaned(
        self, question: _Question, cleaner: Cleaner, copies: Copies
    ) -> Admitted | RowFinding:
        place, problem_id, most = question.place, question.problem_id, self._settings.per_reply
        if most and question.number > most:
            return RowFinding(place, "over_limit", f"{_REASONS['over_limit']}.", problem_id)
        if (text := without_own_answer(question.text)) is None:
            return RowFinding(place, "own_answer", f"{_REASONS['own_answer']}.", problem_id)
        try:
            task = _task_of(self._config, text, self._provenance(question))
            admitted = cleaner.checked(task, question.seed.origin, place)
        except BadTask as error:
            kind = error.kind if isinstance(error, LeftOut) else "bad_row"
            return RowFinding(place, kind, str(error), problem_id)
        return cleaner.unfit(admitted) or copies.check(task, place) or admitted

    def _provenance(self, question: _Question) -> dict[str, Any]:
        seed = question.seed
        metadata = {
            "seed_id": seed.problem_id,
            "seed_source": seed.source,
            "writer": self._model,
            "writer_trace_id": question.trace_id,
        }
        return {
            "problem_id": question.problem_id,
            "source": WRITTEN_FROM + seed.source,
            "metadata": metadata | ({LICENSE: seed.license} if seed.license else {}),
            "extra": seed.extra,
        }

    def _note_removed(self, question: _Question, finding: RowFinding) -> None:
        reason = _REASONS.get(finding.kind, _UNFIT)
        self._removed[reason] += 1
        if question.problem_id in self._why_gone:
            self._why_gone[question.problem_id] = reason
        self._report(finding)

    def _nothing_usable(self) -> InputError:
        causes = with_reasons(_most_first(self._unread + self._removed))
        return InputError(
            f"The writer's {len(self._replies):,} replies hold no usable question"
            f"{causes and f' ({causes})'}. Read them with: tracemill view {self._writer.path}. "
            "A resume may change questions.format and questions.field, and raise "
            "questions.samples and questions.sampling.max_tokens. A new template needs a new --out."
        )


def _after_reasoning(reply: Response) -> str:
    """A reply that was cut off is not read, since it may be a draft or unmarked reasoning."""
    if reply.cut_off:
        raise UnreadableReply("it was cut off")
    if reply.fault:
        raise UnreadableReply("its server broke it off")
    if (text := reply.after_reasoning()) is None:
        raise UnreadableReply("its reasoning never ended")
    return text


def _most_first(counts: Counter[str]) -> dict[str, int]:
    return dict(sorted(counts.items(), key=lambda item: (-item[1], item[0])))
