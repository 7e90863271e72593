"""The templates that notebooks and the page share. Every value in them is escaped."""

import re
from collections.abc import Iterable
from datetime import timedelta
from functools import cache
from pathlib import Path

import jinja2
from markupsafe import Markup

from tracemill.pipeline.results.gold import as_text
from tracemill.pipeline.results.html.formulas import formula
from tracemill.pipeline.results.html.prose import code, prose, visible
from tracemill.pipeline.results.margins import MEASURES
from tracemill.pipeline.results.sample_counts import is_retry
from tracemill.pipeline.trace.group_names import readable_name

HERE = Path(__file__).parent
_AROUND_A_HIT = 45


def _shown(value: object) -> object:
    if value is None:
        return "–"
    return value if isinstance(value, Markup) else visible(str(value))


def _compact(number: float) -> str:
    for size, letter in ((1e9, "B"), (1e6, "M")):
        if number >= size:
            return f"{number / size:,.1f}{letter}"
    return f"{number:,.0f}"


def _duration(seconds: float) -> str:
    time = timedelta(seconds=round(seconds))
    hours, minutes = time.seconds // 3600, time.seconds // 60 % 60
    if time.days:
        return f"{time.days} d {hours} h"
    if hours:
        return f"{hours} h {minutes} min"
    return f"{minutes} min" if minutes else f"{time.seconds} s"


def _clipped(text: str | None, length: int) -> str:
    text = text or ""
    return text if len(text) <= length else f"{text[:length]}…"


def _percent(share: float) -> str:
    """Only none is 0%, and only all is 100%."""
    rounded = f"{share:.0%}"
    return {"0%": "<1%", "100%": ">99%"}.get(rounded, rounded) if 0 < share < 1 else rounded


def _short_name(model: str | None, among: Iterable[str | None] = ()) -> str:
    """Drops a model's owner, unless it takes the owner to tell two of `among` apart."""
    short = (model or "").rpartition("/")[2]
    is_shared = any(other != model and _short_name(other) == short for other in among)
    return model if model and is_shared else short


def _excerpt(texts: Iterable[str | None], sought: str) -> Markup | None:
    """Marks the first hit, with the words around it."""
    hits = (re.search(re.escape(sought), text or "", re.IGNORECASE) for text in texts)
    if not (hit := next(filter(None, hits), None)):
        return None
    text = hit.string
    start, end = max(0, hit.start() - _AROUND_A_HIT), hit.end() + 2 * _AROUND_A_HIT
    before = "…" * bool(start) + text[start : hit.start()]
    after = text[hit.end() : end] + "…" * (end < len(text))
    return Markup("{}<mark>{}</mark>{}").format(*map(visible, (before, hit[0], after)))


@cache
def templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(HERE / "templates"),
        autoescape=True,
        auto_reload=False,
        finalize=_shown,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {"MEASURES": MEASURES, "is_retry": is_retry}
    environment.filters |= {
        "prose": prose,
        "code": code,
        "as_text": as_text,
        "formula": lambda latex: formula(visible(latex)),
        "count": "{:,.0f}".format,
        "percent": _percent,
        "short_name": _short_name,
        "readable_name": readable_name,
        "compact": _compact,
        "duration": _duration,
        "clipped": _clipped,
        "excerpt": _excerpt,
    }
    return environment


def draw(name: str, *values: object) -> str:
    """Calls the macro that the template of that name is named for."""
    return str(getattr(templates().get_template(f"{name}.html").module, name)(*values))


def in_notebook(name: str, *values: object) -> str:
    style = (HERE / "static" / "content.css").read_text(encoding="utf-8")
    # Jupyter would hand any dollar signs that are left to MathJax, which can make links.
    classes = "tm tex2jax_ignore mathjax_ignore"
    # It would also number these headings, and list them in the notebook's contents.
    html = re.sub(r"<(h[234])>", r'<\1 class="jp-toc-ignore">', draw(name, *values))
    return f'<style>{style}</style><div class="{classes}">{html}</div>'
