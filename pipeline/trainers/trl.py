"""The `rollout_func`, reward and callback for TRL's `GRPOTrainer`.

To run ahead, the rollout function takes its tasks from the trainer's data set itself, in TRL's own
order. It also wraps two of the trainer's methods, for what TRL has no setting for: the loss gets
the audits' log-probabilities, and other rewards get the rows that were really used.
"""

import logging
import math
import random
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from accelerate.utils import broadcast_object_list, gather_object
from transformers import TrainerCallback

from tracemill.pipeline.errors import RunFailed
from tracemill.pipeline.trace.packed_ids import unpack
from tracemill.pipeline.trainers.client import TrainerClient
from tracemill.pipeline.trainers.protocol import EndedGroup, RunDetails
from tracemill.pipeline.trainers.tensors import checkpoint_tensors
from tracemill.tasks.errors import InputError

_log = logging.getLogger(__name__)
_SCORE = "tracemill_score"
_TASKS_FOR_A_GROUP = 5


def reward(**columns: Any) -> list[float | None]:
    """Returns the run's scores. A rollout that could not be graded has None."""
    if _SCORE not in columns:
        raise InputError("This reward needs the fleet's rollouts. Also pass its rollout_func.")
    return list(columns[_SCORE])


class TaskOrder:
    """Says which rows each batch takes. It depends on the seed alone, so a resume keeps it."""

    def __init__(self, keys: Sequence[str], groups: int, shuffle: bool, seed: int) -> None:
        self._keys, self._groups, self._seed = keys, groups, seed
        self._generator = torch.Generator().manual_seed(seed) if shuffle else None
        self._rows: Sequence[int] = range(len(keys))
        self._epoch = -1

    def tasks(self, batch: int) -> list[str]:
        """Call it with rising numbers."""
        epoch, place = divmod(batch, len(self._keys) // self._groups)
        while self._generator is not None and self._epoch < epoch:
            self._rows = torch.randperm(len(self._keys), generator=self._generator).tolist()
            self._epoch += 1
        rows = self._rows[place * self._groups : (place + 1) * self._groups]
        return [self._keys[row] for row in rows]

    def spares(self, count: int, *place: object) -> list[str]:
        return random.Random(str((self._seed, *place))).choices(self._keys, k=count)


class TrlRollouts:
    """The rollout function. Of a trainer's several processes, only the first talks to the run."""

    def __init__(self, client: TrainerClient) -> None:
        self._client = client
        self._trainer: Any = None
        self._order: TaskOrder | None = None
        self._row_of: dict[str, int] = {}
        self._ordered: dict[int, list[str]] = {}
        self._batch: int | None = None
        self._published_at: int | None = None
        self._sent = 0
        self._rows: list[dict[str, Any]] | None = None
        self._has_begun = False

    def begin(self) -> None:
        """Starts afresh from the trainer's state, which may be that of any checkpoint."""
        self._has_begun = True
        self._order = self._batch = self._published_at = None
        self._ordered.clear()
        self._client.begin()

    def end(self) -> None:
        if self._trainer and self._trainer.accelerator.is_main_process:
            self._client.progress = 1
            self._client.cancel_orders()

    def publish(self) -> None:
        if (trainer := self._trainer) is None:
            return
        # An evaluation may be of a checkpoint that was loaded, which leaves the step as it is.
        if trainer.model.training and self._published_at == trainer.state.global_step:
            return
        self._published_at = trainer.state.global_step
        state = trainer.accelerator.get_state_dict(trainer.model_wrapped)  # it gathers any shards
        if trainer.accelerator.is_main_process:
            model = trainer.accelerator.unwrap_model(trainer.model)
            self._sent = self._client.publish(checkpoint_tensors(model, state))

    def __call__(self, prompts: list[Any], trainer: Any) -> dict[str, Any]:
        if trainer is not self._trainer:
            _require_fit(trainer, self._client.details)
            self._attach(trainer)
        self.publish()
        is_training, accelerator = trainer.model.training, trainer.accelerator
        order = self._task_order() if is_training else None
        asked = gather_object(prompts)
        shared: list[Any] = [None]
        if accelerator.is_main_process:
            groups = self._next_batch(order) if order else self._evaluate(asked)
            shared = [(groups, self._figures(groups))]
        groups, figures = broadcast_object_list(shared)[0]
        for name, value in figures.items():
            trainer._log_metric(f"tracemill/{name}", value)
        start = accelerator.process_index * len(prompts)
        own = [(group, each) for group in groups for each in group.rollouts][start:][: len(prompts)]
        self._rows = None
        if is_training:
            self._rows = [trainer.train_dataset[self._row_of[group.task]] for group, _ in own]
        return {
            "prompt_ids": [group.input_ids for group, _ in own],
            "completion_ids": [unpack(each.output_ids).tolist() for _, each in own],
            "logprobs": [np.frombuffer(each.logprobs, "<f4").tolist() for _, each in own],
            _SCORE: [each.score for _, each in own],
            "trace_id": [each.trace_id for _, each in own],
        }

    def _attach(self, trainer: Any) -> None:
        self._trainer, self._published_at = trainer, None
        compute_loss, calculate_rewards = trainer.compute_loss, trainer._calculate_rewards

        def with_audited_logprobs(model: Any, inputs: Any, *args: Any, **named: Any) -> Any:
            # Without use_vllm, TRL would take every rollout for one of its current weights.
            inputs = inputs | {"old_per_token_logps": inputs["sampling_per_token_logps"]}
            return compute_loss(model, inputs, *args, **named)

        def with_used_rows(inputs: list[Any], prompts: list[Any], *args: Any) -> torch.Tensor:
            if self._rows is not None:
                inputs = [given | row for given, row in zip(inputs, self._rows, strict=True)]
                prompts[:] = [row["prompt"] for row in self._rows]  # TRL goes on to log these
            rewards: torch.Tensor = calculate_rewards(inputs, prompts, *args)
            # Beside other rewards, TRL would count a missing score as 0. A trainer that does
            # not use the run's scores lacks no reward.
            unscored = rewards.new_tensor(gather_object([row[_SCORE] is None for row in inputs]))
            rewards[unscored.bool() & rewards.isnan().any(dim=1)] = torch.nan
            return rewards

        trainer.compute_loss, trainer._calculate_rewards = with_audited_logprobs, with_used_rows

    def _task_order(self) -> TaskOrder:
        """Reads the trainer's data set, once for each training."""
        if self._order is None:
            trainer, args = self._trainer, self._trainer.args
            keys = list(trainer.train_dataset["task"])
            self._row_of = {key: row for row, key in enumerate(keys)}
            groups = args.generation_batch_size // args.num_generations
            self._order = TaskOrder(keys, groups, trainer.shuffle_dataset, args.seed)
        return self._order

    def _next_batch(self, order: TaskOrder) -> list[EndedGroup]:
        if not self._has_begun:
            raise InputError("The fleet's callback is missing. Pass callbacks=[fleet.callback].")
        client, args, state = self._client, self._trainer.args, self._trainer.state
        size = args.num_generations
        uses = args.steps_per_generation * args.num_iterations
        accumulated = args.gradient_accumulation_steps
        first = state.global_step * accumulated // uses
        self._batch = client.batch = batch = first if self._batch is None else self._batch + 1
        client.progress = min(1, state.global_step / state.max_steps)
        last = max(batch, math.ceil(state.max_steps * accumulated / uses) - 1)
        for ahead in range(batch, min(batch + client.details.lag, last) + 1):
            if ahead not in self._ordered:
                self._ordered[ahead] = [
                    client.order(
                        [key, *order.spares(client.details.replace_equal, ahead, at)], size
                    )
                    for at, key in enumerate(order.tasks(ahead))
                ]
        groups = client.take(self._ordered.pop(batch))
        return [self._whole(group, order, batch, at) for at, group in enumerate(groups)]

    def _whole(self, group: EndedGroup, order: TaskOrder, *place: int) -> EndedGroup:
        """Puts another task in the place of one that could not be generated."""
        spares = order.spares(_TASKS_FOR_A_GROUP, "failed", *place)
        while group.failure and spares:
            _log.warning("A task is replaced, since %s", group.failure)
            name = self._client.order([spares.pop()], self._trainer.args.num_generations)
            (group,) = self._client.take([name])
        return _require_whole(group)

    def _evaluate(self, prompts: list[Any]) -> list[EndedGroup]:
        """Samples the given prompts with the current weights, and replaces none."""
        size = self._trainer.num_generations_eval
        keys = {str(_turns(row.prompt)): row.task for row in self._client.details.tasks}
        tasks = [keys.get(str(_turns(prompt))) for prompt in prompts[::size]]
        if None in tasks:
            raise InputError("eval_dataset has other prompts than the run. Use fleet.dataset().")
        names = [self._client.order([str(task)], size) for task in tasks]
        return list(map(_require_whole, self._client.take(names)))

    def _figures(self, groups: Sequence[EndedGroup]) -> dict[str, float]:
        statuses = [each.status for group in groups for each in group.rollouts]
        shares = {s: statuses.count(s) / len(statuses) for s in ("correct", "no_answer", "error")}
        return shares | {
            "replaced_groups": sum(group.replaced for group in groups),
            "revoked": self._client.revoked,
            "published_mb": self._sent / 1e6,
        }


class FleetCallback(TrainerCallback):  # type: ignore[misc]
    """Tells the rollout function when training begins and ends, and publishes each checkpoint."""

    def __init__(self, rollouts: TrlRollouts) -> None:
        self._rollouts = rollouts

    def on_train_begin(self, *_: Any, **__: Any) -> None:
        self._rollouts.begin()

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        # A resume from this checkpoint then sends no snapshot.
        if control.should_save or control.should_training_stop:
            self._rollouts.publish()

    def on_train_end(self, *_: Any, **__: Any) -> None:
        self._rollouts.end()


def _turns(prompt: Any) -> object:
    return [(turn["role"], turn["content"]) for turn in prompt] if isinstance(prompt, list) else ()


def _require_whole(group: EndedGroup) -> EndedGroup:
    if group.failure:
        raise RunFailed(f"A group could not be generated: {group.failure}")
    return group


def _require_fit(trainer: Any, run: RunDetails) -> None:
    """Refuses a trainer whose gradients would be wrong with this run's rollouts."""
    args, sampling, dataset = trainer.args, run.sampling, trainer.train_dataset
    model = trainer.accelerator.unwrap_model(trainer.model)
    config = model.config.get_text_config()
    other_sizes = [name for name, size in run.sizes.items() if getattr(config, name, size) != size]
    has_keys = hasattr(dataset, "__len__") and "task" in dataset.column_names
    faults = {
        "The fleet generates in place of vLLM. Set use_vllm=False.": args.use_vllm,
        "The fleet writes single turns. Remove the trainer's tools or environment.": trainer.tools,
        "The fleet takes whole weights, not an adapter. Remove peft_config.": hasattr(
            model, "peft_config"
        ),
        f"The trainer has another vocabulary than the run's model, {run.model}. Train that one.": (
            config.vocab_size != run.vocabulary
        ),
        f"The trainer's model differs from the run's, {run.model}, in {', '.join(other_sizes)}. "
        "Train that one.": other_sizes,
        f"The trainer's temperature is {args.temperature:g}, and the run's sampling.temperature is "
        f"{sampling.temperature:g}. Give both the same.": args.temperature != sampling.temperature,
        "train_dataset lacks the run's task keys. Use fleet.dataset(), or a selection of it.": (
            trainer.model.training and not has_keys
        ),
    }
    if fault := next(filter(faults.get, faults), None):
        raise InputError(fault)
    ours = sampling.max_tokens, sampling.top_p, sampling.top_k or 0
    if (args.max_completion_length, args.top_p, args.top_k or 0) != ours:
        _log.warning(
            "Rollouts follow the run's sampling, not the trainer's: max_tokens %d, top_p %g, "
            "top_k %d.",
            *ours,
        )
