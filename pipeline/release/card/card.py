"""Writes the data set's card from its report."""

import json
import shlex
from collections import Counter
from collections.abc import Iterator
from typing import Any

import yaml

from tracemill.pipeline.config.models import FP8_CACHE, quantisation_in
from tracemill.pipeline.release.card.cleaning import cleaning
from tracemill.pipeline.release.card.credit import credit
from tracemill.pipeline.release.card.imports import how_made, imports, making
from tracemill.pipeline.release.card.markdown import code, escaped, plain, table
from tracemill.pipeline.release.card.questions import new_questions
from tracemill.pipeline.release.card.rows import rows_and_columns
from tracemill.pipeline.release.card.unverified import without_gold
from tracemill.pipeline.release.report import (
    REJECTED_TRACES,
    SET_ASIDE,
    TEMPLATE,
    ModelTally,
    ReleaseReport,
    StudentCheck,
    Tally,
)
from tracemill.pipeline.release.subsets.reasoning_field import TAGS
from tracemill.pipeline.release.tallies import CONFIDENCE
from tracemill.pipeline.store.cut_offs import loops_note
from tracemill.pipeline.store.measures.estimate import FIGURES, headlines
from tracemill.pipeline.terminal import counted

_TITLE = "Verified reasoning traces"
_PURPOSES = {
    "traces": "every trace that was not rejected, with its score, token ids and proof",
    "sft": "verified traces as `messages`, with their reasoning",
    "sft_unverified": "the same for traces whose answers nothing has checked",
    "preference": "a right and a wrong trace of one task: `prompt`, `chosen`, `rejected`",
    "rl": "tasks with their `verification_info`, and each model's average reward",
}
_SOME_PROOFS = "every trace that was not rejected, with its score and any token ids and proof"
_NO_PROOFS = "every finished trace, with its score"
_UNITS = {"preference": "tasks", "rl": "tasks"}
_AUDITS = {
    "passed": "audited, and passed",
    "vouched": "not picked for an audit, from a worker in good standing",
    "unproven": "without a proof, so they cannot be audited",
}
_FAULTS = {
    "drops": ("would drop the reasoning", "without the lines that cut a message at `</think>`"),
    "doubles": (
        "would put empty reasoning before the real one",
        "without the lines that add `</think>`",
    ),
    "misplaces": (
        "would put the reasoning into the answer",
        "that writes the model's own markers in place of the think tags",
    ),
}
_DROPS_TOOLS = "would drop the tool calls", "that writes `tools`, `tool_calls` and their results"
_SIZES = ("1K", "10K", "100K", "1M", "10M", "100M", "1B")
_MOST_BUDGETS = 8
_TALLY = ["Tasks", "Traces", "Tokens", "Pass rate"]


def card(report: ReleaseReport) -> str:
    on_use = _opening, rows_and_columns, _training
    on_making = _origins, _results, _audits, _left_out, credit, _commands
    blocks = [block for section in on_use + on_making for block in section(report)]
    return f"---\n{_metadata(report)}---\n\n" + "\n\n".join(blocks) + "\n"


def _title(report: ReleaseReport) -> str:
    is_verified = not report.votes and "unverified" not in report.statuses
    return str(report.settings.get("title", _TITLE if is_verified else "Reasoning traces"))


def _unproven(report: ReleaseReport) -> int:
    return 0 if report.predates_totals else report.audits.get("unproven", 0)


def _has_proofs(report: ReleaseReport) -> bool:
    return _unproven(report) < report.subsets["traces"].rows()


def _metadata(report: ReleaseReport) -> str:
    rows = sum(subset.rows() for subset in report.subsets.values())
    size = min(max(0, len(str(rows)) - 3), len(_SIZES) - 1)
    configs: list[dict[str, Any]] = [
        {
            "config_name": name,
            "data_files": [{"split": key, "path": s.pattern} for key, s in subset.splits.items()],
        }
        for name, subset in report.subsets.items()
        if subset.splits
    ]
    configs[0]["default"] = True
    values = {
        "pretty_name": " ".join(_title(report).split()),
        "license": report.settings.get("license", "unknown"),
        "task_categories": ["text-generation"],
        "tags": ["synthetic", "reasoning", "tracemill"],
        "size_categories": [f"{_SIZES[size - 1]}<n<{_SIZES[size]}" if size else "n<1K"],
        "configs": configs,
    }
    return yaml.safe_dump(values, sort_keys=False)


def _opening(report: ReleaseReport) -> Iterator[str]:
    traces = report.subsets["traces"].rows()
    tasks = sum(family.tasks for family in report.families)
    audited = f", and {report.audits.get('passed', 0) / traces:.1%} were audited"
    yield f"# {plain(_title(report))}"
    yield (
        f"{traces:,} model-written traces for {tasks:,} tasks, {how_made(report)} tracemill "
        f"{plain(report.tracemill)}. Verifiers found {report.statuses.get('correct', 0):,} of them "
        f"correct{audited if _has_proofs(report) else ''}."
    )
    if report.questions:
        yield "A model also wrote questions of this set: see [New questions](#new-questions)."
    splits = ["train", "test"] if "held_out" in report.settings else ["train"]
    purposes = dict(_PURPOSES)
    if _unproven(report):
        purposes["traces"] = _SOME_PROOFS if _has_proofs(report) else _NO_PROOFS
    rows: list[list[str | int]] = [
        [f"`{name}`", *map(subset.rows, splits), purposes[name]]
        for name, subset in report.subsets.items()
    ]
    yield table(["Subset", *(f"`{split}` rows" for split in splits), "Holds"], rows)
    if "test" in splits:
        yield "No task is in both splits, in any subset."
    if not all(subset.splits for subset in report.subsets.values()):
        yield "A subset without rows cannot be loaded."
    yield from without_gold(report)


def _training(report: ReleaseReport) -> Iterator[str]:
    name, student = json.dumps(report.repository or "path/to/this/release"), report.student
    lines = ["from datasets import load_dataset", ""]
    for subset, held in report.subsets.items():
        if held.splits:
            split = next(iter(held.splits))
            lines.append(f'{subset} = load_dataset({name}, "{subset}", split="{split}")')
    yield "## Training"
    yield _fenced("python", lines)
    lengths = [
        f"`{'DPO' if subset == 'preference' else 'SFT'}Config(max_length={length})` for `{subset}`"
        for subset, held in report.subsets.items()
        if (length := held.max_length)
    ]
    if not lengths:
        return
    basis = (
        f"That fits the longest conversations in the tokens of {code(student.name)}."
        if student
        else "That is estimated from the longest conversation's length. A `--student` counts it."
        if report.imports
        else "That is the longest conversation in its author's tokens, and a quarter more for "
        "another tokenizer."
    )
    yield (
        "TRL's trainers read these columns as they are, but cut at 1,024 tokens by default. "
        f"Use {', and '.join(lengths)}. {basis}"
    )
    if report.with_tools:
        yield from _tool_use(report)
    if not student:
        yield (
            "Some chat templates, such as DeepSeek-R1's, silently drop the text before `</think>`. "
            "Check that yours keeps it: print `tokenizer.apply_chat_template(messages, "
            "tokenize=False)` for one row."
        )
        return
    if student.reasoning_in != TAGS:
        yield (
            f"Each assistant's message has its reasoning in {code(student.reasoning_in)}, where "
            f"the chat template of {code(student.name)} wants it, and its answer in `content`."
        )
    if student.sound:
        yield f"The chat template of {code(student.name)} keeps the reasoning."
    else:
        fault, hint = advice(report, student)
        yield f"**The chat template of {code(student.name)} {fault}.** {hint}"


def _tool_use(report: ReleaseReport) -> Iterator[str]:
    offer = "could call a Python tool. `tools` holds its schema"
    if report.episodes:
        offer = "had tools or an environment. `tools` holds what they could call"
    yield (
        f"{report.with_tools:,} traces {offer}, and their messages its `tool_calls` and results. "
        "Train with a chat template that writes these, and with `assistant_only_loss` if the "
        "results are not to be learnt."
    )
    if report.student and report.student.masks:
        template = f"`{TEMPLATE}`" if TEMPLATE in report.about else "The student's chat template"
        yield f"{template} marks the model's own tokens, as `assistant_only_loss=True` needs."


def advice(report: ReleaseReport, student: StudentCheck) -> tuple[str, str]:
    """What is wrong with the student's template, and the fix."""
    faults = [_FAULTS[student.template]] if student.template in _FAULTS else []
    faults += [_DROPS_TOOLS] * student.drops_tools
    fault, change = (", and ".join(texts) for texts in zip(*faults, strict=True))
    if TEMPLATE in report.about:
        return fault, (
            f"Train with the release's `{TEMPLATE}`, which does not: set `tokenizer.chat_template` "
            "to that file's text, and give the tokenizer to the trainer as `processing_class`."
        )
    return fault, f"Before you train, set `tokenizer.chat_template` to a copy {change}."


def _origins(report: ReleaseReport) -> Iterator[str]:
    yield from imports(report)
    yield "## Sources"
    yield table(
        ["Source", "Tasks", "Licence"],
        [
            [code(source.name), source.tasks, plain(source.license or "not stated")]
            for source in report.sources
        ],
    )
    yield "The tasks stay under their sources' licences, and a model's may govern what it wrote."
    yield from cleaning(report)
    yield from new_questions(report)
    yield "## Models"
    yield table(
        ["Model", "Revision", "Sampling"],
        [[code(model.name), _revision(model), _sampling(model)] for model in report.models],
    )
    names = (model.name.partition("@")[0] for model in report.models)
    if any(quantisation_in(name)["kv_cache_dtype"] for name in names):
        yield f"A `{FP8_CACHE}` model kept its keys and values in FP8, which changes its tokens."


def _revision(model: ModelTally) -> str:
    if not model.trained_in:
        return code(model.revision)
    return f"{counted(model.versions, 'version')} from training, named in `model_revision`"


def _sampling(model: ModelTally) -> str:
    stated = {each.get("max_tokens") for each in model.sampling}
    hidden = () if stated >= model.budgets.keys() else ("max_tokens",)
    ways = (
        ", ".join(
            f"{key} {json.dumps(value, ensure_ascii=False)}"
            for key, value in sampling.items()
            if value is not None and key not in hidden
        )
        for sampling in model.sampling
    )
    budgets = [_budgets(model.budgets)] if hidden else []
    return "; ".join([*map(plain, dict.fromkeys(filter(None, ways))), *budgets]) or "not known"


def _budgets(traces: dict[int, int]) -> str:
    """Where prompts leave less of the context than the budget, each has one of its own."""
    common = [budget for budget, _ in Counter(traces).most_common(_MOST_BUDGETS)]
    listed = [f"{budget} for {counted(traces[budget], 'trace')}" for budget in sorted(common)]
    if rest := traces.keys() - common:
        count = counted(sum(traces[budget] for budget in rest), "trace")
        listed.append(f"and from {min(rest)} to {max(rest)} for {count}")
    return f"max_tokens {', '.join(listed)}"


def _results(report: ReleaseReport) -> Iterator[str]:
    yield "## Results"
    heads = ["Tokens, estimated" if h == "Tokens" and report.imports else h for h in _TALLY]
    yield table(["Model", *heads], [_cells(model) for model in report.models])
    yield table(["Task family", *heads], [_cells(family) for family in report.families])
    verdicts = ", ".join(f"{count:,} {code(name)}" for name, count in report.statuses.items())
    yield (
        f"Verdicts: {verdicts}. Pass rates and average rewards count planned samples only, since "
        "retries stop at a success. A trace that could not be verified is not counted as wrong."
    )
    yield from _totals(report)
    if report.judges:
        scores = ", ".join(f"{count:,} by {code(name)}" for name, count in report.judges.items())
        yield f"Scores that a judge gave: {scores}. A judge can be wrong."
    yield from _measures(report)
    for path, words in (("pass-rates", "Tasks by pass rate"), ("lengths", "Traces by length")):
        if f"about/{path}.svg" in report.about:
            yield f"![{words}](about/{path}.svg)"


def _totals(report: ReleaseReport) -> Iterator[str]:
    if not (totals := report.totals):
        return
    wanted = counted(totals.correct_to_solve, "correct trace")
    yield f"{totals.solved:,} of {totals.tasks:,} tasks are solved, with at least {wanted} each."
    if totals.cut_off:
        limits = " or ".join(map(plain, totals.cut_off_at))
        yield (
            f"{totals.cut_off:,} of {report.subsets['traces'].rows():,} traces were cut off"
            f"{limits and f' at {limits}'}. Those without an answer count as wrong in pass rates."
        )
    if totals.looped:
        yield loops_note(totals.looped, report.subsets["traces"].rows())


def _measures(report: ReleaseReport) -> Iterator[str]:
    rows = [
        [code(line.model), "all" if line.source is None else code(line.source), *line.cells()]
        for line in headlines(report.measures or [])
    ]
    if rows:
        yield table(["Model", "Source", "Tasks", *FIGURES[1:]], rows)
        yield (
            "pass@k is the chance that k samples include a correct one. maj@k, for math and "
            "multiple choice only, is the chance that their commonest answer is correct. A row is "
            "over the tasks that have k samples that count in a pass rate. In brackets is the 95% "
            "interval over tasks. `release.json` also has smaller k."
        )


def _cells(tally: Tally) -> list[str | int]:
    rate = "none" if tally.pass_rate is None else f"{tally.pass_rate:.1%}"
    return [code(tally.name), tally.tasks, tally.traces, tally.tokens, rate]


def _audits(report: ReleaseReport) -> Iterator[str]:
    total = sum(report.audits.values())
    yield "## Audits"
    if not _has_proofs(report):
        yield "None. These traces have no proofs, so nothing checks which model wrote them."
        return
    yield (
        "An audit runs the model over a trace again. It checks the trace's TOPLOC proof, and that "
        "its tokens came from its seed. Traces that failed, or were revoked, are in no subset."
    )
    rows: list[list[str | int]] = [
        [code(name), count, f"{count / total:.1%}", _AUDITS.get(name, "")]
        for name, count in report.audits.items()
    ]
    yield table(["`audit`", "Traces", "Share", "Meaning"], rows)
    if report.totals and (rejected := report.subsets["traces"].left_out.get(REJECTED_TRACES)):
        failed = report.totals.failed
        yield (
            f"In all, {report.audits.get('passed', 0) + failed:,} traces were audited, and "
            f"{failed:,} of them failed. {rejected - failed:,} others were revoked."
        )
    if vouched := report.audits.get("vouched"):
        yield (
            f"Spot checks cannot catch everything: **up to {report.could_be_bad:,} of the "
            f"{vouched:,} vouched traces could be bad**. That counts, for each worker, the most "
            f"that it could forge with a {1 - CONFIDENCE:.0%} chance that no audit met one. "
            "`tracemill release --audit-all` leaves none unaudited."
        )


def _left_out(report: ReleaseReport) -> Iterator[str]:
    rows: list[list[str | int]] = [
        [f"`{name}`", count, _UNITS.get(name, "traces"), plain(reason)]
        for name, subset in report.subsets.items()
        for reason, count in subset.left_out.items()
    ]
    yield "## What was left out"
    yield table(["From", "Count", "Of", "First reason"], rows) if rows else "Nothing."
    aside = report.subsets["traces"].left_out.get(SET_ASIDE, 0)
    yield f"Slots set aside after faults: {aside:,}." + " No pass rate counts them." * bool(aside)
    if report.renumbered:
        yield (
            f"{report.renumbered:,} traces had the id of another run's trace. They are kept, "
            "with millions added to the last number of their ids."
        )


def _commands(report: ReleaseReport) -> Iterator[str]:
    runs = [f"run-{number}" for number in range(1, report.runs + 1)]
    fetch = f"hf download {report.repository} --repo-type dataset --local-dir release && cd release"
    trained = sorted({number for model in report.models for number in model.trained_in})
    if _has_proofs(report):
        yield "## Audit it again"
        if trained:
            yield "This takes the trained weights, which only each run's own folder has."
        audit = " ".join(["tracemill audit .", *(f"--model RUN_{number}" for number in trained)])
        yield _fenced("bash", [*([fetch] if report.repository else []), audit])
    if trained:  # without its trainer, such a run would wait for ever
        return
    yield "## Reproduce it"
    yield (
        "The configs give task files and local models by their bare names, and leave out "
        "endpoints' addresses and the hardware. Other hardware may write other traces."
    )
    settings = report.settings | ({"student": report.student.name} if report.student else {})
    words = [" ".join(["tracemill release", *runs, "--out again"])]
    for key, value in settings.items():
        text = escaped(json.dumps(value, ensure_ascii=False))
        words.append(f"--set {shlex.quote(f'{key}={text}')}")
    commands = [line for number, run in enumerate(runs, 1) for line in making(report, number, run)]
    yield _fenced("bash", [*commands, " \\\n  ".join(words)])


def _fenced(language: str, lines: list[str]) -> str:
    return "\n".join([f"```{language}", *lines, "```"])
