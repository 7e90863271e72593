"""Expert iteration: generate, verify, release, fine-tune on what was right, and generate again.

    python recipes/expert_iteration.py --out runs/arithmetic
    python recipes/expert_iteration.py --out runs/mine --config my.yaml --rounds 3

The same command resumes. docs/measurements.md gives the numbers that you should see.

A higher --rounds goes on from the last checkpoint. Other tasks, --held-out or --train settings than
a checkpoint had are refused. By default there are 600 sums, differences and products of numbers up
to 24, of which 200 are held out, and training is one epoch with the loss on answers only. No
release is pushed.

held-out-N/ holds the run that measures round N. On shared cores, set OMP_NUM_THREADS=1.

To measure greedy decoding, run recipes/arithmetic.yaml on tasks/held-out.jsonl with --set samples=1
--set sampling.temperature=0.
"""

import argparse
import filecmp
import json
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TextIO

import yaml
from arithmetic import terms
from pass_rates import Verdicts, report

import tracemill
from tracemill import InputError
from tracemill.pipeline.cli.arguments import positive
from tracemill.pipeline.config.load import parse_yaml
from tracemill.tasks.sources.text import read_text

HERE = Path(__file__).resolve().parent
# So small a model, with so few steps, hardly moves at TRL's default rate.
ARITHMETIC_TRAINING = {"learning_rate": 1e-4}


def main(args: argparse.Namespace) -> None:
    if find_spec("trl") is None:
        raise InputError("TRL is not installed. In the checkout, run: pip install '.[train]'")
    training = dict(args.train) if args.config else ARITHMETIC_TRAINING | dict(args.train)
    loop = Loop(args.out.expanduser().resolve(), args.config or HERE / "arithmetic.yaml", args.set)
    source = args.tasks or (None if args.config else loop.write_arithmetic())
    loop.split_tasks(source, args.held_out)
    verdicts, model = [loop.measure(0, None)], None
    for number in range(1, args.rounds + 1):
        checkpoint = loop.out / "checkpoints" / f"round-{number}"
        note = checkpoint.with_suffix(".json")
        if not checkpoint.exists():
            note.parent.mkdir(exist_ok=True)
            note.write_text(json.dumps(training))
            fine_tune(loop.generate(number, model), checkpoint, training)
        elif note.exists() and json.loads(note.read_bytes()) != training:
            raise InputError(
                f"{checkpoint} was trained with {note.read_text()}. "
                "Change --train back to resume, or choose another --out."
            )
        model = checkpoint
        verdicts.append(loop.measure(number, model))
    print(*report(verdicts), f"Checkpoint: {model}", sep="\n")


class Loop:
    """The steps that are tracemill commands. A `model` of None is the config's own."""

    def __init__(self, out: Path, config: Path, assignments: list[str]) -> None:
        self.out, self._config, self._assignments = out, config, assignments
        self._base = only_model(config)["name"]
        for assignment in assignments:
            if assignment.startswith("models.0.name="):
                self._base = assignment.partition("=")[2]
        out.mkdir(parents=True, exist_ok=True)

    def write_arithmetic(self) -> str:
        path = self.out / "arithmetic.jsonl"
        with path.open("w") as file:
            for term, value in terms("plus", "minus", "times"):
                print(json.dumps({"question": f"What is {term}?", "answer": value}), file=file)
        return str(path)

    def split_tasks(self, source: str | None, held_out: int) -> None:
        """Splits off the held-out tasks, and removes them and their copies from training."""
        kept, draft = self.out / "tasks", self.out / "tasks.draft"
        draft.mkdir(exist_ok=True)
        every, test, train = (draft / f"{name}.jsonl" for name in ("all", "held-out", "train"))
        given = [each for each in self._assignments if each.startswith(("tasks.", "verify."))]
        steps: dict[Path, dict[str, Any]] = {
            every: {"tasks.source": source} if source else {},
            test: {"tasks": {"source": every, "shuffle": True, "limit": held_out}},
            train: {"tasks": {"source": every, "decontaminate": test}},
        }
        for path, changes in steps.items():
            files = "--out", path, "--report", path.with_suffix(".removed")
            command("tasks", self._config, *files, *as_flags(given, changes))
        if not train.stat().st_size:
            raise InputError(f"--held-out {held_out} leaves no task to train on. Lower it.")
        if not kept.exists():
            draft.rename(kept)
            return
        same = all(filecmp.cmp(path, kept / path.name, shallow=False) for path in (test, train))
        shutil.rmtree(draft)
        if not same:
            raise InputError(
                f"The tasks or --held-out differ from those in {kept}. "
                "Change them back to resume, or choose another --out."
            )

    def generate(self, number: int, model: Path | None) -> Path:
        """Samples the training tasks. The run releases itself, as its `release` section says."""
        release: dict[str, Any] = {"out": None, "push": None, "tag": None, "held_out": 0}
        release |= {"student": model or self._base}
        changes = {f"release.{key}": value for key, value in release.items()}
        return self._run(f"round-{number}", "train", model, changes)

    def measure(self, number: int, model: Path | None) -> Verdicts:
        changes: dict[str, Any] = {"samples": 1, "goal": None, "stop": {}, "release": None}
        run = self._run(f"held-out-{number}", "held-out", model, changes)
        rows = tracemill.open_run(run).to_arrow(["trace_id", "status", "score"]).to_pylist()
        # A trace without a score was not checked, which is not the same as wrong.
        scored = [row for row in rows if row["score"] is not None]
        if not scored:
            raise InputError(f"No trace in {run} has a score. Use tasks that can be checked.")
        return {row["trace_id"].partition("-")[0]: row["status"] for row in scored}

    def _run(self, name: str, tasks: str, model: Path | None, changes: dict[str, Any]) -> Path:
        print(f"\n== {name}", file=sys.stderr)
        source = {"source": self.out / "tasks" / f"{tasks}.jsonl"}
        changes = changes | {"tasks": source, "store.mirror": None}
        if model:
            changes |= {"models.0.name": model, "models.0.revision": "main"}
            changes |= {"models.0.calibration": None}
        flags = as_flags(self._assignments, changes)
        command("run", self._config, "--out", self.out / name, *flags)
        return self.out / name


def fine_tune(run: Path, checkpoint: Path, settings: dict[str, Any]) -> None:
    """Trains the model that wrote the run, at the revision that the run had pinned."""
    if not any(run.glob("release/sft/*.parquet")):
        raise InputError(
            f"{run} has no verified trace to train on. "
            "Raise samples or sampling.max_tokens, or choose easier tasks and another --out."
        )
    print(f"\n== training {checkpoint.name}", file=sys.stderr)
    model = only_model(run / "config.yaml")
    folder = Path(model["name"]).expanduser()
    origin = [folder] if folder.is_dir() else [model["name"], "--revision", model["revision"]]
    flags = "--train", json.dumps(settings)
    python(HERE / "fine_tune.py", *origin, run / "release", checkpoint, *flags)


def only_model(config: Path) -> dict[str, Any]:
    try:
        values = parse_yaml(read_text(config, 2**20))
    except (OSError, yaml.YAMLError) as error:
        raise InputError(f"{config} cannot be read: {error}. Name a YAML file.") from None
    match values:
        case {"models": [{"name": str()} as model]} if not model.get("endpoint"):
            return dict(model)
    raise InputError(f"{config} must list one model, the one to train, and not at an endpoint.")


def as_flags(assignments: list[str], changes: dict[str, Any]) -> list[str]:
    """Returns `--set` flags for the user's settings, and the recipe's, which replace them."""
    kept = [each for each in assignments if each.partition("=")[0] not in changes]
    own = [
        f"{key}={json.dumps(value, default=str, ensure_ascii=False)}"
        for key, value in changes.items()
    ]
    return [f"--set={each}" for each in kept + own]


def command(*words: object) -> None:
    python("-m", "tracemill", *words, output=subprocess.DEVNULL)


def python(*words: object, output: TextIO | int = sys.stderr) -> None:
    """Runs a step, and exits if it fails. Standard output is kept for the pass rates."""
    if status := subprocess.call([sys.executable, *map(str, words)], stdout=output):
        sys.exit(2 if status == 2 else 1)


def training_setting(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} should be KEY=VALUE, as in learning_rate=1e-5")
    try:
        return key, json.loads(value)
    except ValueError:
        return key, {"True": True, "False": False}.get(value, value)


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add("--out", metavar="DIR", type=Path, required=True, help="holds the runs and checkpoints")
    add("--config", metavar="FILE", type=Path, help="a run's config; by default arithmetic.yaml")
    add("--tasks", metavar="SOURCE", help="by default the config's, or generated arithmetic")
    add("--rounds", metavar="N", type=positive, default=1, help="by default 1")
    add("--held-out", metavar="N", type=positive, default=200, help="tasks to measure on; 200")
    repeated: dict[str, Any] = {"metavar": "KEY=VALUE", "action": "append", "default": []}
    add("--set", **repeated, help="change a setting of every run")
    add("--train", **repeated, type=training_setting, help="change one of TRL's SFTConfig")
    return parser.parse_args()


if __name__ == "__main__":
    try:
        main(arguments())
    except (InputError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit("Stopped. The same command resumes.")
