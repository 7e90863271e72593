"""Episodes in a user's environment: their turns, scores, faults and resumes."""

import random

import pytest

import tracemill
from tests.support.episodes import call, calls_made, game_config, in_order, said
from tests.support.harness import Harness
from tests.support.runs import stored_rows, write_rows
from tests.support.tool_use import finished, in_tokens, objection, one_turn, written_turn
from tracemill.pipeline.cli.main import main
from tracemill.pipeline.errors import RunFailed
from tracemill.tasks.errors import InputError

ADDS_ONE = in_order("Add 1")
TO_THREE = [
    *[("assistant", "Add 1"), ("user", "Total 1.")],
    *[("assistant", "Add 1"), ("user", "Total 2.")],
    ("assistant", "Add 1"),
]


def playing(config, model=ADDS_ONE):
    harness = Harness(config, script=in_tokens(model))
    harness.join("owner")
    return harness


def still_open(folder):
    return len(list((folder / "open").iterdir()))


def test_an_environment_opens_answers_and_scores_an_episode(tmp_path):
    first, second = finished(game_config(tmp_path, samples=2), ADDS_ONE)
    assert said(first) == TO_THREE
    assert first["messages"][0]["content"].startswith("Reach my total.\n\nGame ")
    assert first["messages"] == second["messages"]
    assert (first["score"], first["status"], first["audit"]) == (1, "correct", "passed")
    assert (objection(first), len(calls_made(tmp_path)), still_open(tmp_path)) == (None, 6, 0)
    page = tracemill.open_run(tmp_path / "run").trace(first["trace_id"])._repr_html_()
    assert page.index("Game ") < page.index("Total 1.") < page.index("Total 2.")


def test_rows_with_one_prompt_are_different_tasks_unless_all_else_is_the_same(tmp_path):
    rows = finished(game_config(tmp_path, [2, 3, 4, 4]), in_order("Add 2"))
    assert sorted(row["status"] for row in rows) == ["correct", "correct", "incorrect"]


def test_methods_are_tools_and_a_call_may_end_the_episode(tmp_path):
    turns = call("climb", floors=1), call("climb", floors="many"), call("climb", floors=2)
    (row,) = finished(game_config(tmp_path, game="Stairs"), in_order(*turns))
    assert [role for role, _ in said(row)] == ["assistant", "tool"] * 2 + ["assistant"]
    assert (row["status"], row["finish_reason"], len(row["tool_calls"])) == ("correct", "stop", 3)
    assert objection(row) is None
    page = tracemill.open_run(tmp_path / "run").trace(row["trace_id"])._repr_html_()
    assert (page.count("Call of <code>climb"), page.count("the episode ended")) == (3, 1)


@pytest.mark.parametrize(
    "change",
    [
        lambda row: row["messages"][2].update(content="Total 9."),
        lambda row: row["messages"][2].update(role="tool"),
        lambda row: row["messages"][0].update(content="Reach my total.\n\nIt is 3."),
        lambda row: row["episode"].update(first_message=3),
        lambda row: row["episode"].update(first_message=99),
        lambda row: row["episode"].update(environment=None),
        lambda row: row["episode"].update(tools='[{"function": {"name": "f"}}]'),
        lambda row: row.update(episode=None),
        lambda row: row.update(tool_calls=[{"message": 5, "start": 0, "name": "f", "code": "{"}]),
    ],
)
def test_an_audit_finds_any_change_to_an_episode(played, change):
    (row,) = stored_rows(played)
    change(row)
    assert objection(row)


@pytest.fixture(scope="module")
def played(tmp_path_factory):
    finished(config := game_config(tmp_path_factory.mktemp("played")), ADDS_ONE)
    return config.out


def test_an_episode_that_runs_out_of_turns_gets_its_environments_score(tmp_path):
    config = game_config(tmp_path, [4], "Stairs", tools__max_turns=2)
    (row,) = finished(config, in_order(call("climb", floors=1)))
    assert (row["score"], row["status"], objection(row)) == (0.5, "incorrect", None)
    assert "tools.max_turns" in row["reason"]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (("int(turn.text.split()[-1])", "1 // 0"), "ZeroDivisionError"),
        (("self.total == self.target", "7"), "returned 7"),
        (('f"Total {self.total}.{self.mood}"', "[]"), "step gave no message"),
        (("int(turn.text.split()[-1])", "sum(x for x in iter(int, 1))"), "tools.seconds"),
    ],
)
def test_a_fault_of_the_environment_is_an_error_and_no_zero(tmp_path, change, words):
    limit = 1 if words == "tools.seconds" else 60
    config, game = game_config(tmp_path, tools__seconds=limit), tmp_path / "game.py"
    game.write_text(game.read_text().replace(*change))
    rows = finished(config, ADDS_ONE) or finished(config, ADDS_ONE)  # a slow machine may not start
    assert [(row["score"], row["status"], objection(row)) for row in rows] == [
        (None, "error", None)
    ]
    assert words in rows[0]["reason"]


def test_an_episode_that_does_not_start_is_set_aside_until_a_resume(tmp_path):
    with playing(game_config(tmp_path, ["three", 1])) as harness:
        summary = harness.finish()
    assert (summary.correct, summary.set_aside) == (1, 1)


def test_an_episode_is_restored_by_replaying_its_actions(tmp_path):
    config = game_config(tmp_path)
    with playing(config) as harness:
        one_turn(harness, "owner")
        one_turn(harness, "owner")
    (row,) = finished(config, ADDS_ONE)
    assert (said(row), len(calls_made(tmp_path))) == (TO_THREE, 2 + 2 + 1)
    assert stored_rows(config.out, "rejected") == []


def test_an_episode_that_answers_differently_starts_again(tmp_path):
    config = game_config(tmp_path)
    with playing(config) as harness:
        one_turn(harness, "owner")
    (tmp_path / "mood").write_text(" Hurry.")
    (row,), (dropped,) = finished(config, ADDS_ONE), stored_rows(config.out, "rejected")
    assert [text for _, text in said(row)[1::2]] == ["Total 1. Hurry.", "Total 2. Hurry."]
    assert (said(dropped), "started again" in dropped["audit_reason"]) == (TO_THREE[:3], True)


def test_an_environment_with_side_effects_is_never_replayed(tmp_path):
    config = game_config(tmp_path, tools__side_effects="game")
    with playing(config) as harness:
        one_turn(harness, "owner")
    (row,) = finished(config, ADDS_ONE)
    assert (row["status"], calls_made(tmp_path)) == ("error", ["Add 1"])


def test_a_turn_that_fails_its_audit_never_reaches_the_environment(tmp_path):
    with playing(game_config(tmp_path)) as harness:
        harness.join("cheat", audits=False, cheats=True)
        one_turn(harness, "owner")
        one_turn(harness, "cheat")
        harness.leave("cheat")
        harness.finish()
    (row,) = stored_rows(tmp_path / "run")
    assert (said(row), len(calls_made(tmp_path))) == (TO_THREE, 3)


def test_an_environment_that_is_down_is_waited_for_and_then_ends_the_run(tmp_path):
    config = game_config(tmp_path, [1, 2, 3])
    (tmp_path / "down").touch()
    with playing(config) as harness:
        for harness.now in range(0, 400, 100):
            harness.work("owner")
            harness.grade()
            harness.coordinator.turns.require_environments()
        assert harness.coordinator.turns.waits() == ["the environment game (it is down)"]
        harness.now = 301
        with pytest.raises(RunFailed, match="game has not answered for 300 s: it is down"):
            harness.coordinator.turns.require_environments()
        (tmp_path / "down").unlink()
        assert harness.finish().correct == 3


def test_an_outage_in_a_tool_is_waited_out_and_a_call_that_always_fails_is_an_error(tmp_path):
    moves = iter([-1, 3, 3])
    config = game_config(tmp_path, game="Stairs", samples=3)
    (tmp_path / "down").touch()
    with playing(config, lambda _: call("climb", floors=next(moves))) as harness:
        for harness.now in range(0, 400, 10):
            if harness.now == 200:
                assert harness.coordinator.turns.unfinished == 3
                (tmp_path / "down").unlink()
            harness.work("owner")
            harness.grade()
            harness.coordinator.turns.require_environments()
        harness.finish()
    assert sorted(row["status"] for row in stored_rows(config.out)) == ["correct"] * 2 + ["error"]


def test_an_episode_that_can_get_no_lease_gives_up_its_place(tmp_path):
    (tmp_path / "small").touch()
    with playing(game_config(tmp_path, [2, 3, 4])) as harness:
        harness.work("owner")
        harness.leave("owner")
        for harness.now in range(8):
            harness.grade()
        assert harness.coordinator.done


def test_a_resume_plays_failed_episodes_again_and_starts_unwritten_ones_afresh(tmp_path):
    config, game = game_config(tmp_path, [1, 2], samples=1), tmp_path / "game.py"
    right = game.read_text()
    long = '"x " * 8000 if self.target == 2 else "Game."'
    wrong = right.replace("self.total == self.target", "1 / 0")
    game.write_text(wrong.replace('f"Game {random.Random(seed).randrange(1000)}."', long))
    assert [row["status"] for row in finished(config, ADDS_ONE)] == ["error"]
    game.write_text(right)
    assert [row["status"] for row in finished(config, ADDS_ONE)] == ["correct"] * 2


def test_a_cut_off_episode_whose_task_was_edited_starts_again(tmp_path):
    row, model = {"id": "a", "prompt": "Go.", "task_type": "game"}, in_order("Now I add 1")
    for total, budget in ((3, 2), (2, 600)):
        config = game_config(tmp_path, sampling__max_tokens=budget)
        write_rows(tmp_path / "rows.jsonl", [row | {"total": total}])
        (trace,) = finished(config, model)
    assert (trace["status"], len(trace["segments"]), objection(trace)) == ("correct", 2, None)


def test_episodes_that_are_starting_count_towards_a_cap(tmp_path):
    with playing(game_config(tmp_path, [1], samples=30, stop__correct=1)) as harness:
        for _ in range(5):
            harness.work("owner")
        assert harness.finish().correct <= 2


def test_a_job_is_blamed_only_for_deaths_while_it_runs_alone(tmp_path):
    with playing(game_config(tmp_path)) as harness:
        written_turn(harness, "owner")
        turns, taken = harness.coordinator.turns, []
        while turns.unfinished:
            (job,) = (shared := turns.take(9)) or [turns.take_suspect()]
            taken.append("shared" if shared else "alone")
            harness.coordinator.lose_turns([job.id], [job.place])
        harness.finish()
    (row,) = stored_rows(tmp_path / "run")
    assert taken == ["shared", "shared", "alone", "alone"]
    assert (row["status"], row["response"], objection(row)) == ("error", "Add 1", None)


def test_an_episode_whose_slot_is_set_aside_is_closed(tmp_path):
    with playing(game_config(tmp_path)) as harness:
        one_turn(harness, "owner")
        (slot,) = harness.ledger.turns.open_slots(harness.key)
        harness.coordinator.leases[harness.key].set_aside(slot, "it was refused.")
        assert still_open(tmp_path) == 1
        harness.grade()
    assert still_open(tmp_path) == 0


def test_a_regrade_keeps_an_episodes_score_unless_its_task_has_changed(tmp_path):
    config, row = game_config(tmp_path), {"id": "a", "prompt": "Go.", "task_type": "game"}
    write_rows(tmp_path / "rows.jsonl", [row | {"total": 3}])
    finished(config, ADDS_ONE)
    for target, status in ((3, "correct"), (40, "unverified"), (3, "correct")):
        write_rows(tmp_path / "rows.jsonl", [row | {"total": target}])
        finished(config, ADDS_ONE)
        assert main(["regrade", config.out, "--workers", "1"]) == 0
        assert [each["status"] for each in stored_rows(config.out)] == [status]


def test_restarts_at_any_step_leave_every_episode_whole_and_counted_once(tmp_path):
    config, dice, done = game_config(tmp_path, [1, 2, 3], samples=2), random.Random(0), False
    while not done:
        with playing(config) as harness:
            for _ in range(dice.randint(2, 9)):
                dice.choice([lambda: harness.work("owner"), harness.grade, harness.parts.flush])()
            done, live = harness.coordinator.done, +harness.ledger.counts[harness.key]
    rows = finished(config, ADDS_ONE)
    assert sorted(map(said, rows)) == [TO_THREE[:n] for n in (1, 1, 3, 3, 5, 5)]
    (tmp_path / "run/ledger.sqlite").unlink()
    with playing(config) as harness:
        assert +harness.ledger.counts[harness.key] == live
    assert live["status:correct"] == live["generated"] == 6


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (("Sum(tracemill.Environment)", "Sum"), "no subclass of tracemill.Environment"),
        (("def score", "def points"), "no score method"),
    ],
)
def test_a_class_that_is_no_environment_is_refused(tmp_path, change, words):
    config, game = game_config(tmp_path), tmp_path / "game.py"
    game.write_text(game.read_text().replace(*change))
    with pytest.raises(InputError, match=f"game.py:Sum cannot be loaded: .*{words}"):
        finished(config, ADDS_ONE)
