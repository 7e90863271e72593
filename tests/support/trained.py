"""GRPO on a tiny random model, whose reward is 1 for a response of even length.

Usage: python -m tests.support.trained FOLDER STEPS [STEP_AT_WHICH_TO_HANG]
"""

import json
import os
import sys
import time
from pathlib import Path

import tracemill
from tests.support.tiny_models import write_model

TEMPERATURE, TOKENS = 0.8, 12


def is_even(task, answer):
    return len(answer) % 2 == 0


def write_policy(folder):
    """It has many end tokens, or hardly a response would end and be graded."""
    ends = {"eos_token_id": [1, *range(400, 480)]}
    (write_model(folder / "model") / "generation_config.json").write_text(json.dumps(ends))


def config_in(folder):
    return {
        "tasks": {"source": [{"prompt": f"Say {word}."} for word in "abcdefgh"]},
        "models": [{"name": str(folder / "model"), "engine": "transformers"}],
        "sampling": {"temperature": TEMPERATURE, "top_p": 1, "max_tokens": TOKENS},
        "verify": {"custom": is_even},
        "audit": {"calibration_traces": 4},
    }


def fleet_in(folder, **overrides):
    return tracemill.rollouts(config_in(folder), out=folder / "rollouts", overrides=overrides)


def trainer_for(fleet, folder, steps, rewards=(), **changes):
    from trl import GRPOConfig, GRPOTrainer

    settings = {
        "output_dir": str(folder / "checkpoints"),
        "max_steps": steps,
        "num_generations": 4,
        "per_device_train_batch_size": 4,
        "gradient_accumulation_steps": 2,
        "temperature": TEMPERATURE,
        "max_completion_length": TOKENS,
        "learning_rate": 1e-3,
        "save_steps": 2,
        "logging_steps": 1,
        "gradient_checkpointing": False,
        "report_to": "none",
        "use_cpu": True,
        "bf16": False,
    }
    return GRPOTrainer(
        str(folder / "model"),
        args=GRPOConfig(**settings | changes),
        train_dataset=fleet.dataset(),
        reward_funcs=[fleet.reward, *rewards],
        rollout_func=fleet.rollout_func,
        callbacks=[fleet.callback],
    )


def main(folder, steps, hang_at=None):
    def hang(trainer_state, trace_id, **_):
        with (folder / f"seen-{os.environ.get('RANK', 0)}").open("a") as seen:
            print(*trace_id, sep="\n", file=seen)
        if trainer_state.global_step == hang_at:
            (folder / "hanging").touch()
            time.sleep(3600)
        return [0.0] * len(trace_id)

    with fleet_in(folder) as fleet:
        resumes = any(folder.glob("checkpoints/checkpoint-*"))
        trainer_for(fleet, folder, steps, [hang]).train(resume_from_checkpoint=resumes)


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
