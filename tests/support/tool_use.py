"""A scripted model that multiplies with the Python tool, and tasks for it."""

import json
import re

import pyarrow as pa
import pyarrow.parquet as pq

from tests.support.doubles import ScriptedEngine, certain_shortlist, scripted_peaks
from tests.support.harness import Harness
from tests.support.models import resolved
from tests.support.runs import small_config, stored_rows, write_rows
from tracemill.pipeline.audit.offline.claims import Claims, contradiction
from tracemill.pipeline.audit.offline.reruns import reruns_with
from tracemill.pipeline.audit.offline.source import ModelFacts
from tracemill.pipeline.proofs.requests import Finished, Generate


def products(count):
    return [
        {
            "id": f"t{n}",
            "question": f"What is {n + 3} * 1009?",
            "answer": str((n + 3) * 1009),
            "tools": "python",
        }
        for n in range(count)
    ]


def tool_config(folder, tasks=2, **overrides):
    source = write_rows(folder / "products.jsonl", products(tasks))
    settings = {"tasks__source": str(source), "sampling__max_tokens": 200, "samples": 1}
    return small_config(folder, **settings | overrides)


def next_turn(prompt, calls=1):
    """It calls the tool so many times, and then repeats the last result."""
    results = re.findall(r"<output>\n(.*?)\n</output>", prompt, re.DOTALL)
    if len(results) >= calls:
        return f"It is \\boxed{{{results[-1]}}}."
    product = re.findall(r"What is (.*?)\?", prompt)
    return f"Try {len(results) + 1}.\n<python>\nprint({product[-1] if product else 1})\n</python>"


def in_tokens(write, **more):
    """Turns a function from prompt to turn into one from lease to token ids."""

    def script(lease):
        tokenizer = resolved().chat.backend
        text = write(tokenizer.decode(lease.input_ids, skip_special_tokens=False), **more)
        ids = tokenizer.encode(f"{text}<|im_end|>", add_special_tokens=False).ids
        return ids[: lease.sampling.max_tokens]

    return script


def finished(config, write=next_turn, **more):
    with Harness(config, script=in_tokens(write, **more)) as harness:
        harness.finish()
    return stored_rows(config.out)


def one_turn(harness, author, auditor="owner"):
    """Has a turn written, audited and answered, and returns its lease."""
    lease = written_turn(harness, author, auditor)
    harness.grade()
    return lease


def written_turn(harness, author, auditor="owner"):
    if not (leases := harness.work(author)):
        harness.grade()  # its episode starts
        leases = harness.work(author)
    (lease,), coordinator = leases, harness.coordinator
    worker = coordinator.workers.by_name[auditor]
    while jobs := coordinator.audits[harness.key].jobs_for(worker, coordinator._job_ids):
        harness.answer(auditor, jobs)
    return lease


def objection(row, model=None):
    """What an outside audit finds in a row, without its proof."""
    claims, model = Claims.model_validate(row), model or resolved()
    if found := contradiction(claims, model, ModelFacts(), 0):
        return found
    return reruns_with(None).check(claims.as_row, model.tool_formats.of(row["episode"])).forged


def subset(out, name):
    rows = pa.concat_tables(map(pq.read_table, (out / name).glob("*"))).to_pylist()
    for row in rows:
        for column in row.keys() & {"messages", "prompt", "chosen", "rejected"}:
            row[column] = list(map(json.loads, row[column]))
    return sorted(rows, key=lambda row: row["problem_id"])


class ToolUser(ScriptedEngine):
    """The class is its own loader."""

    def __init__(self, spec):
        super().__init__()

    def step(self):
        request = self.queue.pop(0)
        ids = in_tokens(next_turn)(request) if isinstance(request, Generate) else request.output_ids
        peaks = scripted_peaks(request.input_ids, ids)
        return [Finished(request.id, ids, peaks, certain_shortlist(ids))]
