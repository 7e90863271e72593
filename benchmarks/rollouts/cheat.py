"""An honest and a 4-bit contributor, each a real `tracemill join`, while SmolLM2 is trained."""

from collections import Counter

import tracemill
from benchmarks.audits.cheats import quantise
from benchmarks.rollouts.training import Policy, batches, recipe_config, started
from tests.support.cluster import wait_until
from tests.support.contributor import start_contributor
from tests.support.endpoint import unused_port
from tests.support.runs import stored_rows
from tracemill.pipeline.trace.packed_ids import unpack
from tracemill.pipeline.workers.worker import load_configured_engine


def four_bits(spec):
    """Rounds each version that it is sent, in groups of 32 weights."""
    engine = load_configured_engine(spec)
    reload = engine.reload
    engine.reload = lambda weights: (reload(weights), quantise(engine, 4, 32))
    return engine


def main(args, folder):
    port, run = unused_port(), folder / "run"
    config = recipe_config(
        run,
        gateway={"port": port, "entry": "open"},
        rollouts__share_weights=True,
        models__0__workers={"batch_size": 2},  # which leaves most of the work to contributors
    )
    policy, returned, url = Policy(args.rate), [], f"http://127.0.0.1:{port}"
    loaders, joined = {"honest": load_configured_engine, "cheat": four_bits}, []
    try:
        with started(config) as client:
            for name, load in loaders.items():
                joined.append(start_contributor(folder, name, url, load, "--engine=transformers"))
            client.publish(policy.weights())
            client.cancel_orders()
            wait_until(lambda: len(tracemill.open_run(run).status.workers) == 3, 900)
            for groups in batches(client, policy.weights, args.steps, groups=4, size=4):
                returned += [each.trace_id for group in groups for each in group.rollouts]
                firsts = [(group.input_ids, group.rollouts[0]) for group in groups[:2]]
                policy.step((ids, unpack(e.output_ids).tolist(), e.score) for ids, e in firsts)
    finally:
        for process in joined:
            process.terminate()
            print(process.communicate()[1].splitlines()[-1])
    rows = stored_rows(run) + stored_rows(run, "rejected")
    print(f"{args.steps} steps at {args.rate:g}; revoked after their return: {client.revoked}")
    for worker in sorted({row["worker"] for row in rows}):
        own = [row for row in rows if row["worker"] == worker]
        print(
            f"{worker}: {dict(Counter(row['audit'] for row in own))} over "
            f"{len({row['model_revision'] for row in own})} versions, and "
            f"{sum(row['trace_id'] in returned for row in own)} reached the trainer"
        )
    print((run / "removed.jsonl").read_text())
