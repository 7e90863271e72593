"""Episodes in a release, and templates that mark the model's tokens in them."""

import json
from itertools import compress
from pathlib import Path

import pytest
from transformers import AutoTokenizer

from tests.support.episodes import call, game_config, in_order, shop_config
from tests.support.families import FAMILIES
from tests.support.models import SMALL, resolved
from tests.support.runs import write_rows
from tests.support.students import KEEPS
from tests.support.tool_use import finished, subset, tool_config
from tests.support.written_parts import release
from tracemill.pipeline.release.subsets.student import Student


def taught(tokenizer, template, row):
    """Returns all of a row's tokens, and the text of those that are marked as the model's."""
    tools = json.loads(row["tools"] or "null")
    options = {"chat_template": template, "return_assistant_tokens_mask": True}
    encoded = tokenizer.apply_chat_template(row["messages"], tools, **options)
    ids = encoded["input_ids"]
    return ids, tokenizer.decode(list(compress(ids, encoded["assistant_masks"])))


@pytest.mark.parametrize(
    ("make_config", "turns"),
    [
        (shop_config, [f"Hm.\n{call('price', item='thé', count=2)}", "It is \\boxed{6}."]),
        (game_config, ["Add 1", "Add 2"]),
        (lambda folder: game_config(folder, game="Stairs"), [call("climb", floors=2)] * 2),
    ],
)
def test_a_student_is_taught_the_very_tokens_that_the_model_wrote(tmp_path, make_config, turns):
    (trace,) = finished(make_config(tmp_path), in_order(*turns))
    out = release(tmp_path / "out", tmp_path / "run", student=SMALL).folder
    (row,) = subset(out, "sft")
    assert not any("<tool_call>" in message["content"] for message in row["messages"])
    ids, own = taught(resolved().tokenizer, (out / "about/chat_template.jinja").read_text(), row)
    assert ids[:-1] == trace["input_ids"] + trace["output_ids"]
    assert own == "".join(f"{turn}<|im_end|>" for turn in turns)
    assert "chat_template.jinja` marks the model's own tokens" in (out / "README.md").read_text()


@pytest.mark.parametrize(
    ("make_config", "turns"),
    [
        (shop_config, [call("price", item="tea", count=2), "It is \\boxed{6}."]),
        (tool_config, ["<python>\nprint(3 * 1009)\n</python>", "It is \\boxed{3027}."]),
        (tool_config, ["It is \\boxed{3027}."]),
    ],
)
def test_a_tasks_history_is_shown_to_the_student_and_not_taught(tmp_path, make_config, turns):
    source = Path((config := make_config(tmp_path, tasks=1)).tasks.source[0])
    history = [{"role": "user", "content": "Hello."}, {"role": "assistant", "content": "Hi."}]
    write_rows(source, [json.loads(source.read_text()) | {"history": history}])
    (trace,) = finished(config, in_order("Hi.", *turns))
    out = release(tmp_path / "out", config.out, student=SMALL).folder
    (row,) = subset(out, "sft")
    ids, own = taught(resolved().tokenizer, (out / "about/chat_template.jinja").read_text(), row)
    assert ids[:-1] == trace["input_ids"] + trace["output_ids"]
    assert own == "".join(f"{turn}<|im_end|>" for turn in turns)


def test_a_student_with_marks_of_its_own_is_not_taught_the_history(tmp_path):
    own_marks = "{% generation %}{{ turn.content }}{% endgeneration %}"
    either = "{% if turn.role != 'assistant' %}{{ turn.content }}{% else %}"
    either += own_marks + "{% endif %}"
    tokenizer = AutoTokenizer.from_pretrained(SMALL)
    tokenizer.chat_template = KEEPS.replace("{{ turn.content }}", either)
    tokenizer.save_pretrained(tmp_path)
    (student := Student(str(tmp_path))).check_turns(has_episodes=True)
    turns = [
        {"role": "user", "content": "Hello."},
        {"role": "assistant", "content": "Hi.", "weight": 0},
        {"role": "user", "content": "Guess."},
        {"role": "assistant", "content": "50"},
    ]
    _, own = taught(tokenizer, student.fixed_template, {"messages": turns, "tools": None})
    assert own == "50<|im_end|>"


def test_episodes_that_began_differently_are_no_pair(tmp_path):
    config, game = game_config(tmp_path, samples=2), tmp_path / "game.py"
    game.write_text(game.read_text().replace("random.Random(seed).randrange(1000)", "id(self)"))
    moves = iter(["Add 3", "Add 4"])
    assert len({row["status"] for row in finished(config, lambda _: next(moves))}) == 2
    out = release(tmp_path / "out", config.out).folder
    assert "its episodes began differently" in (out / "README.md").read_text()


@pytest.mark.parametrize(
    "name", ["Qwen3", *(pytest.param(each, marks=pytest.mark.slow) for each in ("SmolLM3", "GLM"))]
)
def test_a_reasoning_student_learns_every_turns_reasoning_and_no_reply(tmp_path, name):
    student = Student(str(FAMILIES[name].write(tmp_path)))
    student.check_turns(has_episodes=True)
    turns = [
        {"role": "user", "content": "Guess."},
        {"role": "assistant", "content": "<think>\nFirst.\n</think>\n\n50"},
        {"role": "user", "content": "Lower."},
        {"role": "assistant", "content": "<think>\nSecond.\n</think>\n\n25"},
    ]
    tokenizer = AutoTokenizer.from_pretrained(tmp_path)
    _, own = taught(tokenizer, student.fixed_template, {"messages": turns, "tools": None})
    assert student.check.masks
    assert [each in own for each in ("First.", "50", "Second.", "25")] == [True] * 4
    assert not any(each in own for each in ("Guess.", "Lower."))
