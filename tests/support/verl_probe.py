"""Has verl itself read tasks and score responses. It runs in verl's own environment.

Arguments: a tokenizer's folder, the responses as JSON, and overrides of verl's config.
"""

import json
import sys

import torch
from hydra import compose, initialize_config_module
from transformers import AutoTokenizer
from verl import DataProto
from verl.trainer.ppo.reward import load_reward_manager
from verl.utils.dataset.rl_dataset import RLHFDataset, collate_fn

folder, responses, *overrides = sys.argv[1:]
with initialize_config_module("verl.trainer.config", version_base=None):
    config = compose("ppo_trainer", overrides)
tokenizer = AutoTokenizer.from_pretrained(folder)
tasks = RLHFDataset(config.data.train_files, tokenizer, config.data)
manager = load_reward_manager(config, tokenizer)


def score(row, response):
    ids = torch.tensor(tokenizer.encode(response + tokenizer.eos_token))
    row |= {"responses": ids, "attention_mask": torch.ones_like(ids), "__num_turns__": 2}
    batch = DataProto.from_single_dict(collate_fn([row]))
    return manager.loop.run_until_complete(manager.run_single(batch))["reward_score"]


pairs = enumerate(json.loads(responses))
print(json.dumps([[score(tasks[at], each) for each in texts] for at, texts in pairs]))
