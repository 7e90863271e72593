"""Compares our verdicts on GPT-4's IFEval responses with the reference scorer's strict ones.

python -m benchmarks.ifeval_agreement FOLDER [--show]
"""

import gzip
import json
import time
from argparse import ArgumentParser
from pathlib import Path

import tracemill


def rows(path):
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8") as file:
        return [json.loads(line) for line in file]


def follows(names, arguments, response):
    info = {"instruction_id_list": names, "kwargs": arguments}
    verdict = tracemill.verify({"task_type": "ifeval", "verification_info": info}, response)
    assert verdict.status != "error", verdict.reason
    return verdict.status == "correct"


def share(hits):
    return f"{sum(hits)} of {len(hits)} ({sum(hits) / len(hits):.2%})"


def main():
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--show", action="store_true", help="list each disagreement")
    args = parser.parse_args()
    tasks = {row["prompt"]: row for row in rows(args.folder / "input_data.jsonl")}
    ours, prompts, instructions, seconds = [], [], [], 0.0
    for stored in rows(args.folder / "eval_results_strict.jsonl.gz"):
        task, response = tasks[stored["prompt"]], stored["response"]
        names, arguments = task["instruction_id_list"], task["kwargs"]
        started = time.process_time()
        ours.append(follows(names, arguments, response))
        seconds += time.process_time() - started
        prompts.append(ours[-1] == stored["follow_all_instructions"])
        for name, given, theirs in zip(
            names, arguments, stored["follow_instruction_list"], strict=True
        ):
            instructions.append(follows([name], [given], response) == theirs)
            if args.show and not instructions[-1]:
                print(task["key"], name, given, f"stored {theirs}")
    print(f"prompts that agree:      {share(prompts)}")
    print(f"instructions that agree: {share(instructions)}")
    print(f"strict accuracy:         {share(ours)}; the paper has 76.89%")
    print(f"CPU time:                {seconds:.1f} s")


if __name__ == "__main__":
    main()
