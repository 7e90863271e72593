"""What the parts share: the recipe's run, a trainer's loop, and real policy gradients."""

from collections import deque
from contextlib import closing, contextmanager

import torch
from transformers import AutoModelForCausalLM

from recipes.arithmetic import terms
from tests.support.models import SMALL
from tests.support.runs import ROOT
from tracemill.pipeline.config.load import load_config
from tracemill.pipeline.trainers.client import TrainerClient
from tracemill.pipeline.trainers.runs import LocalRun
from tracemill.pipeline.trainers.tensors import checkpoint_tensors

ROWS = [{"question": f"What is {term}?", "answer": value} for term, value in terms(*"+-*")[:200]]


def recipe_config(out, **changes):
    changes = {key.replace("__", "."): value for key, value in changes.items()}
    own = {"out": str(out), "tasks": {"source": ROWS}}
    return load_config(ROOT / "recipes" / "grpo.yaml", own | changes)


@contextmanager
def started(config, load=None):
    """Gives the client of a run in its own process, which finishes on leaving."""
    run = LocalRun(config, load)
    try:
        with closing(TrainerClient(run)) as client:
            yield client
            client.cancel_orders(ends_run=True)
            run.wait()
    finally:
        run.stop()


def batches(client, weights, steps, groups, size):
    """Yields each step's groups. Like the rollout function, it first publishes and orders ahead."""
    keys, ordered = iter([row.task for row in client.details.tasks] * steps), deque()
    for client.batch in range(steps):
        client.publish(weights())
        while len(ordered) <= min(client.details.lag, steps - 1 - client.batch):
            ordered.append([client.order([next(keys)], size) for _ in range(groups)])
        yield client.take(ordered.popleft())


class Policy:
    """SmolLM2-135M in fp32, with AdamW."""

    def __init__(self, rate):
        self.model = AutoModelForCausalLM.from_pretrained(SMALL, dtype="float32")
        self.optimizer = torch.optim.AdamW(
            self.model.parameters(), rate, weight_decay=0, fused=True
        )

    def weights(self):
        return checkpoint_tensors(self.model, self.model.state_dict())

    def step(self, rollouts):
        """Takes the prompt's ids, the response's ids and the score of each."""
        for prompt, response, score in rollouts:
            ids = torch.tensor([prompt + response])
            logits = self.model(ids[:, :-1], logits_to_keep=len(response)).logits[0]
            loss = torch.nn.functional.cross_entropy(logits, ids[0, len(prompt) :])
            ((score - 0.5) * loss).backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
