"""`tracemill status`."""

from argparse import ArgumentParser, Namespace
from collections import Counter

from tracemill.pipeline.cli.output import print_measures, print_table
from tracemill.pipeline.store.cut_offs import cut_off_note, loops_note
from tracemill.pipeline.store.status import Status, read_whole_status
from tracemill.pipeline.store.trace_counts import audit_columns
from tracemill.pipeline.terminal import by_cause, dollars, duration, percent, printable
from tracemill.pipeline.trace.group_names import members_of, shared_by_layers

NOTES = """\
It reads what the run last wrote, so it works during a run and after it.

Over 20 workers are summed up, unless you pass --all-workers.

Ray serves Prometheus gauges with the prefix ray_tracemill_ and the label run: traces
(by model and status), tokens and tokens_per_second (by model), workers (by model and
state), queue (by stage), tasks, solved, progress, seconds_left, gpu_hours and cost.

example:
  tracemill status my-run"""
_WORKERS_LISTED = 20
_QUIET_SECONDS = 60


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="the run's folder")
    parser.add_argument(
        "--all-workers", action="store_true", help="list every worker of a large fleet"
    )


def main(args: Namespace) -> int:
    status = read_whole_status(args.run)
    if args.json:
        print(status.model_dump_json())
        return 0
    print_table(_facts(status), text_columns=2)
    print()
    print_table(_models(status))
    print_measures(status.measures or [])
    if status.workers:
        print()
        listed = args.all_workers or len(status.workers) <= _WORKERS_LISTED
        print_table(_workers(status) if listed else _kinds_of_worker(status), text_columns=3)
    if status.reason:
        print(printable(f"\n{status.reason}"))
    return 0


def _facts(status: Status) -> list[list[str]]:
    state = f"{status.state}, {percent(status.progress)} done"
    if status.seconds_left is not None:
        state += f", about {duration(status.seconds_left)} left"
    if status.state == "interrupted":
        state += "; the run's command resumes it"
    elif status.state == "running" and status.age > _QUIET_SECONDS:
        state += f" (as of {duration(status.age)} ago)"
    solved = f"{status.solved:,} of {status.tasks:,} tasks"
    if status.correct_to_solve > 1:
        solved += f" have {status.correct_to_solve} correct traces"
    used = [duration(status.hours * 3600), f"{status.counts.tokens:,} tokens"]
    if status.imported:
        used[-1] = f"about {used[-1]} in imported traces"
    if status.gpu_hours:
        solved += f", {status.solved / status.gpu_hours:,.1f} for each GPU-hour"
        used.append(f"{status.gpu_hours:,.2f} GPU-hours")
    if status.cost:
        used.append(dollars(status.cost))
    facts = [["State", state], ["Solved", solved], ["Used", ", ".join(used)]]
    if status.writing_questions:
        replies = f"{status.counts.filled:,} of {status.counts.slots:,} replies"
        facts[1] = ["Writing questions", f"{replies}, from {status.tasks:,} seeds"]
    if (counts := status.counts).cut_off:
        facts.append(["Cut off", cut_off_note(counts.cut_off, counts.kept, status.cut_off_at)])
    if counts.looped:
        facts.append(["Loops", loops_note(counts.looped, counts.kept)])
    if status.waiting_for:
        facts.append(["Waiting for", "; ".join(status.waiting_for)])
    if any(status.queues.values()):
        waiting = (f"{count:,} for {stage}" for stage, count in status.queues.items() if count)
        facts.append(["Queues", ", ".join(waiting)])
    if status.counts.set_aside:
        facts.append(["Set aside", f"{status.counts.set_aside:,} slots"])
    if status.counts.retried_faults:
        facts.append(["Faults retried", by_cause(status.counts.retried_faults)])
    return facts


def _models(status: Status) -> list[list[str]]:
    made = "imported" if status.imported else "generated"
    audits = audit_columns(status.counts)
    table = [["model", made, *audits, "correct", "yield", "tokens/s"]]
    for label, counts in status.models.items():
        graded = sum(counts.statuses.values())
        share = f"{counts.correct / graded:.0%}" if graded and not status.writing_questions else "-"
        speed = status.speed_of(label) or counts.tokens_per_second
        figures = (f"{getattr(counts, name):,}" for name in ("generated", *audits, "correct"))
        table.append([label, *figures, share, "-" if status.imported else f"{speed:,.0f}"])
    return table


def _workers(status: Status) -> list[list[str]]:
    table = [["worker", "on", "state", "leases", "traces", "tokens/s"]]
    for each in status.workers:
        on = f"{each.gpus} x " * (each.gpus > 1) + (each.accelerator or "-")
        figures = (f"{n:,.0f}" for n in (each.leases, each.traces, each.tokens_per_second))
        members = members_of(each.name)
        name = f"a group of {len(members)}" if members else each.name
        table.append([name, on, each.state, *figures])
        shares = shared_by_layers({each.name: round(each.tokens_per_second)})
        for member in members:
            stage, share = f"  {member.contributor}", f"{shares[member.contributor]:,}"
            table.append([stage, f"layers {member.span}", "", "", "", share])
    return table


def _kinds_of_worker(status: Status) -> list[list[str]]:
    kinds = Counter((each.model, each.accelerator or "-", each.state) for each in status.workers)
    rows = [[*kind, f"{count:,}"] for kind, count in sorted(kinds.items())]
    return [["model", "on", "state", "workers"], *rows]
