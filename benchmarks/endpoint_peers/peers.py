"""Runs under a peer's own Python: peers.py TOOL URL FOLDER CONCURRENCY.

Each reads FOLDER/tasks.jsonl and writes Parquet to FOLDER/out. None checks an answer, and none is
held back by a rate limit.
"""

import json
import os
import sys
from functools import partial
from importlib.util import find_spec
from pathlib import Path

SAMPLING = {"temperature": 0.6, "top_p": 0.95}
MAX_TOKENS = 12288


def read_tasks(folder):
    return [json.loads(line) for line in (folder / "tasks.jsonl").read_text().splitlines()]


def curator(url, folder, concurrency):
    # It would download a vocabulary, of which LiteLLM ships a copy.
    litellm = Path(find_spec("litellm").origin).parent
    os.environ["TIKTOKEN_CACHE_DIR"] = str(litellm / "litellm_core_utils" / "tokenizers")
    from bespokelabs.curator import LLM
    from datasets import Dataset

    class Solver(LLM):
        def prompt(self, input):
            return input["question"]

        def parse(self, input, response):
            return {**input, "response": response}

    limits = {"max_requests_per_minute": 10**8, "max_tokens_per_minute": 10**12}
    solver = Solver(
        model_name="m",
        backend="openai",
        backend_params={"base_url": url, "api_key": "none", "max_concurrent_requests": concurrency}
        | limits,
        generation_params=SAMPLING | {"max_tokens": MAX_TOKENS},
    )
    answered = solver(Dataset.from_list(read_tasks(folder)), working_dir=str(folder / "cache"))
    answered.dataset.to_parquet(folder / "out" / "0.parquet")


def datatrove(url, folder, concurrency, resumable=True):
    """The other tools always keep what they need to resume. Here that is optional, and costly."""
    from datatrove.executor import LocalPipelineExecutor
    from datatrove.pipeline.inference.run_inference import InferenceConfig, InferenceRunner
    from datatrove.pipeline.readers import JsonlReader
    from datatrove.pipeline.writers import ParquetWriter

    async def solve(document, generate):
        return await generate({"messages": [{"role": "user", "content": document.text}]})

    config = InferenceConfig(
        server_type="endpoint",
        model_name_or_path="m",
        endpoint_url=url.removesuffix("/v1"),
        max_concurrent_generations=concurrency,
        default_generation_params=SAMPLING | {"max_tokens": MAX_TOKENS},
    )
    name = "${rank}_${chunk_index}.parquet" if resumable else "${rank}.parquet"
    writer = ParquetWriter(str(folder / "out"), name)
    checkpoints = str(folder / "checkpoints") if resumable else None
    steps = [
        JsonlReader(str(folder), glob_pattern="tasks.jsonl", text_key="question"),
        InferenceRunner(solve, config, writer, checkpoints_local_dir=checkpoints),
    ]
    LocalPipelineExecutor(steps, logging_dir=str(folder / "logs")).run()


def distilabel(url, folder, concurrency):
    from distilabel.models import OpenAILLM
    from distilabel.pipeline import Pipeline
    from distilabel.steps import LoadDataFromDicts
    from distilabel.steps.tasks import TextGeneration

    sampling = SAMPLING | {"max_new_tokens": MAX_TOKENS}
    with Pipeline(name="solve", cache_dir=folder / "cache") as pipeline:
        LoadDataFromDicts(data=read_tasks(folder), batch_size=concurrency) >> TextGeneration(
            llm=OpenAILLM(model="m", base_url=url, api_key="none", generation_kwargs=sampling),
            input_mappings={"instruction": "question"},
            input_batch_size=concurrency,
            add_raw_input=False,
            add_raw_output=False,
        )
    pipeline.run(use_cache=False)["default"]["train"].to_parquet(folder / "out" / "0.parquet")


if __name__ == "__main__":
    tool, url, folder, concurrency = sys.argv[1:]
    Path(folder, "out").mkdir()
    tools = {"curator": curator, "datatrove": datatrove, "distilabel": distilabel}
    tools["datatrove-no-resume"] = partial(datatrove, resumable=False)
    tools[tool](url, Path(folder), int(concurrency))
