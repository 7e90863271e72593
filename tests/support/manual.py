"""The examples in the manual."""

import re

import yaml

from tests.support.runs import ROOT


def write_example(folder, name):
    """Writes the file of that name from docs/models.md, and returns the settings that follow it."""
    pattern = rf"```python\n(# {name}\n.*?)```\s+```yaml\n(.*?)```"
    code, settings = re.search(pattern, (ROOT / "docs/models.md").read_text(), re.S).groups()
    (folder / name).write_text(code)
    return yaml.safe_load(settings)
