"""Finds what makes a correct trace a bad example. Arrow does the scanning wherever it can.

Languages are mixed if the response has Chinese, Japanese, Korean, Cyrillic, Arabic, Hebrew,
Devanagari or Thai letters, and the prompt neither has that script nor names its language.
"""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tracemill.pipeline.config.release import Flaw
from tracemill.pipeline.release.subsets.repetition import SHORTEST, repeats_endlessly
from tracemill.pipeline.release.subsets.tool_chats import all_turns
from tracemill.pipeline.store.parts.arrays import Mask, as_mask
from tracemill.pipeline.trace.trace import CUT_OFF, LOOPED
from tracemill.verifiers.reasoning.formats import CLOSE, OPEN
from tracemill.verifiers.response import Response

# Each script, with the languages whose name in a prompt may be asking for it. Greek is math.
_SCRIPTS = {
    r"\p{Han}\p{Hiragana}\p{Katakana}": "Chinese|Mandarin|Cantonese|Japanese|Korean",
    r"\p{Hangul}": "Korean",
    r"\p{Cyrillic}": "Russian|Ukrainian|Bulgarian|Serbian|Cyrillic",
    r"\p{Arabic}": "Arabic|Persian|Farsi|Urdu",
    r"\p{Hebrew}": "Hebrew|Yiddish",
    r"\p{Devanagari}": "Hindi|Marathi|Nepali|Sanskrit",
    r"\p{Thai}": "Thai",
}


def _cut_off(traces: pa.Table) -> Mask:
    return as_mask(pc.is_in(traces["finish_reason"], pa.array(CUT_OFF)))


def _unclosed_reasoning(traces: pa.Table) -> Mask:
    text, opened = traces["response"], as_mask(traces["reasoning_open"])
    leading = as_mask(pc.starts_with(text, OPEN))
    # Arrow's search for a pattern is several times faster than its search for plain text.
    unclosed = (opened | leading) & ~as_mask(pc.match_substring_regex(text, CLOSE))
    tags = np.asarray(pc.count_substring_regex(text, OPEN).fill_null(0))
    for row in np.flatnonzero(tags > leading):
        response = Response(text[row].as_py(), reasoning_open=opened[row])
        unclosed[row] = response.after_reasoning() is None
    return unclosed


def _repetition(traces: pa.Table) -> Mask:
    text = traces["written"].cast(pa.binary())
    found = as_mask(pc.greater(pc.binary_length(text), SHORTEST))
    found[found] = [repeats_endlessly(each) for each in text.filter(found).to_pylist()]
    return found | as_mask(pc.equal(traces["finish_reason"], LOOPED))


def _mixed_languages(traces: pa.Table) -> Mask:
    """The response has letters of a script that its prompt neither uses nor asks for."""
    found = ~as_mask(pc.string_is_ascii(traces["written"]))
    any_script = f"[{''.join(_SCRIPTS)}]"
    found[found] = as_mask(pc.match_substring_regex(traces["written"].filter(found), any_script))
    if found.any():
        suspects = traces.filter(found)
        foreign = [
            as_mask(pc.match_substring_regex(suspects["written"], f"[{script}]"))
            & ~as_mask(pc.match_substring_regex(suspects["prompt"], f"[{script}]|(?i:{names})"))
            for script, names in _SCRIPTS.items()
        ]
        found[found] = np.any(foreign, axis=0)
    return found


def to_inspect(traces: pa.Table, rows: Mask) -> pa.Table:
    """`written` is all of the model's turns, and `response` the last."""
    table = traces.select(["prompt", "response", "reasoning_open", "finish_reason"]).filter(rows)
    if traces["tool_calls"].null_count == traces["episode"].null_count == len(traces):
        return table.append_column("written", table["response"])
    turns = all_turns(traces.select(["messages", "tool_calls", "episode"]).filter(rows))
    return table.append_column("written", turns)


FLAWS: dict[Flaw, tuple[str, Callable[[pa.Table], Mask]]] = {
    "cut_off": ("cut off at the token budget", _cut_off),
    "unclosed_reasoning": ("unclosed reasoning", _unclosed_reasoning),
    "repetition": ("endless repetition", _repetition),
    "mixed_languages": ("mixed languages", _mixed_languages),
}
