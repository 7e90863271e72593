"""Prints docs/config.md from the settings models."""

import json

from tracemill.pipeline.config_file import sections

HEAD = """\
# Config reference

A config is a YAML file. `--set key=value` changes any key for one command, with dots for depth and
numbers for list entries: `--set models.0.engine=vllm`. A task file is looked for beside the config,
then in the working directory. [Running](running.md#resuming) lists the keys that a resume may not
change.

This page is generated: `python scripts/config_reference.py > docs/config.md`."""


def default_of(field):
    if field.is_required():
        return "required"
    value = field.get_default(call_default_factory=True)
    return f"`{json.dumps(value)}`" if isinstance(value, int | float | str) else ""


print(HEAD)
for prefix, section in sorted(sections(), key=lambda found: found[0]):
    title = f"`{prefix.rstrip('.').replace('.0', '[]')}`" if prefix else "Top level"
    print(f"\n## {title}\n\n| key | default | meaning |\n|---|---|---|")
    for name, field in section.model_fields.items():
        print(f"| `{name}` | {default_of(field)} | {' '.join(field.description.split())} |")
