"""What the soak knows of a run without believing the run's own books."""

import json
from collections import Counter, defaultdict
from dataclasses import dataclass, field

import pyarrow.parquet as pq

from benchmarks.soak.script import marks_in


@dataclass
class Record:
    problems: list[str]
    models: list[str]
    samples: int
    acknowledged: dict[str, str] = field(default_factory=dict)
    """By mark, who acknowledged the trace."""
    seen: set[tuple[str, str]] = field(default_factory=set)
    """The id and each mark of each row that was ever in traces/."""
    seen_doubled: set[tuple[str, str, int]] = field(default_factory=set)


class Recorder:
    """Follows the witnesses' notes and the run's parts, as they grow."""

    def __init__(self, record, notes, traces):
        self.record, self._notes, self._traces = record, notes, traces
        self.filled = defaultdict(set)
        """By model, the slots for which a trace has come."""
        self._read_bytes, self._parts, self._doubted = 0, {}, set()

    def read_notes(self):
        with self._notes.open("rb") as file:
            file.seek(self._read_bytes)
            lines = file.read().split(b"\n")[:-1]
        self._read_bytes += sum(len(line) + 1 for line in lines)
        for note in map(json.loads, lines):
            if "slot" in note:
                self.filled[note["model"]].add(note["slot"])
                # The gateway answers "stored" for the losing copy of a hedged slot, too.
                if not note["kept"]:
                    self._doubted.add(note["mark"])
            if note["kept"] and note["mark"] not in self._doubted:
                self.record.acknowledged[note["mark"]] = note["by"]

    def read_parts(self):
        parts = {}
        for path in sorted(self._traces.glob("*")):
            try:
                version = path.name, path.stat().st_mtime_ns
                parts[version] = self._parts.get(version) or self._slots_in(path)
            except FileNotFoundError:  # all its rows were revoked just now
                continue
        self._parts = parts
        held = Counter(slot for slots in parts.values() for slot in slots)
        self.record.seen_doubled |= {slot for slot, count in held.items() if count > 1}

    def _slots_in(self, path):
        columns = ["trace_id", "response", "messages", "problem_id", "model", "sample"]
        with path.open("rb") as file:
            rows = pq.read_table(file, columns=columns).to_pylist()
        for row in rows:
            self.record.seen |= {(row["trace_id"], mark) for mark in marks_of(row)}
        return list(map(slot_of, rows))


def turns_of(row):
    earlier = (each["content"] for each in row["messages"][:-1] if each["role"] == "assistant")
    return [*earlier, row["response"]]


def marks_of(row):
    """One for each turn."""
    return ["".join(marks_in(turn)) for turn in turns_of(row)]


def slot_of(row):
    return row["problem_id"], row["model"], row["sample"]
