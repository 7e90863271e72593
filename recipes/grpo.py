"""GRPO on audited rollouts: TRL trains SmolLM2-135M on arithmetic, and a run generates for it.

    python recipes/grpo.py --out runs/grpo --steps 30
    python recipes/grpo.py --out runs/grpo-trl --steps 30 --generation trl

The same command resumes from the last checkpoint, and a higher --steps goes on from it.
docs/measurements.md gives the numbers that you should see.

In the folder, rollouts/ is the run, checkpoints/ is the trainer's, and held-out-N/ is the run that
measures step N. On shared cores, set OMP_NUM_THREADS=1.
"""

import argparse
import os
import statistics
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

from arithmetic import TASKS, terms
from expert_iteration import training_setting
from pass_rates import report

import tracemill
from tracemill import InputError, RunFailed
from tracemill.pipeline.cli.arguments import positive
from tracemill.pipeline.config.load import load_config, parse_assignments
from tracemill.pipeline.config.run import Config

CONFIG = Path(__file__).resolve().with_suffix(".yaml")
TRAINING = {
    "num_generations": 4,
    "per_device_train_batch_size": 4,
    "gradient_accumulation_steps": 4,
    # So small a model, with so few steps, hardly moves at TRL's default rate.
    "learning_rate": 2e-5,
    "lr_scheduler_type": "constant",
    "save_steps": 10,
    "save_total_limit": 1,
    "logging_steps": 1,
    "report_to": "none",
}

Rows = list[dict[str, Any]]


def main(args: argparse.Namespace) -> None:
    if find_spec("trl") is None:
        raise InputError("TRL is not installed. In the checkout, run: pip install '.[train]'")
    if args.held_out > TASKS // 2:
        raise InputError(f"--held-out is over half of the {TASKS} tasks. Lower it.")
    out, changes = args.out.expanduser().resolve(), parse_assignments(args.set)
    rows = [{"question": f"What is {term}?", "answer": value} for term, value in terms(*"+-*")]
    held_out, tasks = rows[: args.held_out], rows[args.held_out :]
    checkpoint = out / "checkpoints" / f"checkpoint-{args.steps}"
    if (last := last_checkpoint(checkpoint.parent)) and step_of(last) > args.steps:
        raise InputError(f"{last} is past --steps {args.steps}. Raise it, or choose another --out.")
    if last != checkpoint:
        train(args, out, tasks, changes | with_tasks(tasks), last)
    models = {0: {}, args.steps: {"models.0.name": str(checkpoint), "models.0.revision": "main"}}
    measured = {
        step: measure(out / f"held-out-{step}", changes | with_tasks(held_out) | model)
        for step, model in models.items()
    }
    # A trace without a score was not checked, which is not the same as wrong.
    verdicts = [
        {row["problem_id"]: row["status"] for row in traces if row["score"] is not None}
        for traces in measured.values()
    ]
    print(*report(verdicts), sep="\n")
    for step, traces in measured.items():
        tokens = statistics.mean(len(row["output_ids"]) for row in traces)
        cut_off = sum(row["finish_reason"] != "stop" for row in traces)
        print(f"After {step} steps: {tokens:.1f} tokens an answer, and {cut_off} cut off")
    print(f"Checkpoint: {checkpoint}")


def train(
    args: argparse.Namespace, out: Path, tasks: Rows, changes: dict[str, Any], last: Path | None
) -> None:
    from trl import GRPOTrainer

    config = load_config(CONFIG, changes)
    model, resume = config.models[0].name, last and str(last)
    settings = training_settings(config, out / "checkpoints", args.steps, dict(args.train))
    if args.generation == "trl":
        dataset = as_dataset(config, tasks)
        trainer = GRPOTrainer(model, tracemill.reward, settings, dataset)
        trainer.train(resume_from_checkpoint=resume)
        return
    with tracemill.rollouts(CONFIG, out=out / "rollouts", overrides=changes) as fleet:
        trainer = GRPOTrainer(
            model,
            args=settings,
            train_dataset=fleet.dataset(),
            reward_funcs=fleet.reward,
            rollout_func=fleet.rollout_func,
            callbacks=[fleet.callback],
        )
        trainer.train(resume_from_checkpoint=resume)


def training_settings(config: Config, folder: Path, steps: int, given: dict[str, Any]) -> Any:
    import torch
    from trl import GRPOConfig

    gpu, sampling = torch.cuda.is_available(), config.sampling
    settings = TRAINING | {
        "use_cpu": not gpu,
        "bf16": gpu and torch.cuda.is_bf16_supported(),
        "gradient_checkpointing": gpu,
        "model_init_kwargs": {"dtype": "float32"},
        "temperature": sampling.temperature,
        "top_p": sampling.top_p,
        "max_completion_length": sampling.max_tokens,
    }
    try:
        return GRPOConfig(str(folder), **(settings | given), max_steps=steps)
    except (TypeError, ValueError) as error:
        raise InputError(f"--train: {error}. Use the settings of TRL's GRPOConfig.") from None


def as_dataset(config: Config, tasks: Rows) -> Any:
    """Asks the tasks in the run's words, for TRL's own generation."""
    from datasets import Dataset

    def prompt(row: dict[str, Any]) -> list[dict[str, Any]]:
        asked = f"{row['question']}\n\n{config.prompt.instructions['verifiable_math']}"
        system = {"role": "system", "content": config.prompt.system}
        return [system, {"role": "user", "content": asked}]

    return Dataset.from_list([{"prompt": prompt(row), "answer": row["answer"]} for row in tasks])


def with_tasks(rows: Rows) -> dict[str, Any]:
    return {"tasks": {"source": rows, "remove_duplicates": "none"}}


def measure(folder: Path, changes: dict[str, Any]) -> Rows:
    """Samples each task once, in an ordinary run. Its only worker is our own."""
    plain = {"rollouts": None, "gateway": None, "audit.rate": 0, "store.mirror": None}
    tracemill.run(CONFIG, out=folder, overrides=changes | plain)
    columns = ["problem_id", "status", "score", "output_ids", "finish_reason"]
    return tracemill.open_run(folder).to_arrow(columns).to_pylist()


def last_checkpoint(folder: Path) -> Path | None:
    """The trainer writes its state last, so a checkpoint without it was cut short."""
    whole = (path.parent for path in folder.glob("checkpoint-*/trainer_state.json"))
    return max(whole, key=step_of, default=None)


def step_of(checkpoint: Path) -> int:
    return int(checkpoint.name.removeprefix("checkpoint-"))


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add("--out", metavar="DIR", type=Path, required=True, help="holds the runs and checkpoints")
    add("--steps", metavar="N", type=positive, default=30, help="of 16 rollouts; by default 30")
    add("--generation", choices=["fleet", "trl"], default="fleet", help="trl is for comparison")
    add("--held-out", metavar="N", type=positive, default=200, help="tasks to measure on; 200")
    repeated: dict[str, Any] = {"metavar": "KEY=VALUE", "action": "append", "default": []}
    add("--set", **repeated, help="change a setting of the runs, which are in grpo.yaml")
    add("--train", **repeated, type=training_setting, help="change one of TRL's GRPOConfig")
    return parser.parse_args()


if __name__ == "__main__":
    try:
        main(arguments())
    except (InputError, RunFailed, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(1 if isinstance(error, RunFailed) else 2)
    except KeyboardInterrupt:
        sys.exit("Stopped. The same command resumes.")
