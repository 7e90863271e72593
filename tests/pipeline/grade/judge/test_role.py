"""Judging by a run's own workers, with the coordinator driven by hand."""

from collections import Counter

import pytest

from tests.support.endpoint import scripted_endpoint
from tests.support.harness import Harness
from tests.support.judged import STATUSES, judged_config, judged_row, judgement, judging
from tests.support.models import LARGE, SMALL
from tests.support.runs import stored_rows, tracemill, write_rows
from tracemill.pipeline.grade.grader import Grader
from tracemill.pipeline.workers.protocol import Report, Submission
from tracemill.tasks.errors import InputError
from tracemill.verifiers.families.catalog import JUDGED
from tracemill.verifiers.math.verifier import MathVerifier


class Court(Harness):
    """Its workers answer a judge's prompt as `judgement` does."""

    def __init__(self, folder, rows=None, **overrides):
        overrides = {"verify__judge__model": SMALL, "audit__proofs": False, **overrides}
        super().__init__(judged_config(folder, rows, **overrides))
        self.tokenizer, self.asked = self.models[0].tokenizer, Counter()
        self.judges, self.seeds = set(), []
        written = self.tokenizer.backend_tokenizer.to_str()
        self.grader = Grader(self.config.verify, dict.fromkeys(self.coordinator.models, written))

    def grade(self):
        self.coordinator.receive_verdicts(self.grader.grade(self.coordinator.grading.take(100)))

    def answer(self, name, jobs, steps=0):
        prompts = {job.id: self.tokenizer.decode(job.input_ids) for job in jobs}
        for job in (job for job in jobs if "$" in prompts[job.id]):
            prompt = prompts.pop(job.id)
            ids = [*self.tokenizer.encode(judgement(prompt, self.asked[prompt])), 2]
            self.asked[prompt] += 1
            self.judges.add(name)
            self.seeds.append(job.seed)
            self.coordinator.receive(
                name, Report(submissions=[Submission.of(job.id, ids, None, 1)])
            )
        super().answer(name, [job for job in jobs if job.id in prompts], steps)

    def write_all(self):
        self.join("owner", capacity=8)
        self.work("owner")
        self.grade()

    def statuses(self):
        self.finish()
        return {row["problem_id"]: row["status"] for row in stored_rows(self.config.out)}


def test_only_a_worker_that_may_audit_sees_a_reference(tmp_path):
    with Court(tmp_path) as court:
        court.join("stranger", audits=False)
        court.join("owner", capacity=1)
        assert court.statuses() == STATUSES
    assert court.judges == {"owner"}
    assert sorted(court.asked.values()) == [1, 1, 2, 3]
    assert len(set(court.seeds)) == 7
    assert {row["verifier_version"] for row in stored_rows(court.config.out)} == {
        f"judge-2:{SMALL}"
    }


def test_judgements_go_before_new_leases(tmp_path):
    with Court(tmp_path) as court:
        court.join("owner", capacity=1)
        court.work("owner")
        court.grade()
        court.work("owner")
        assert court.judges == {"owner"}


def test_questions_of_a_worker_that_leaves_go_to_the_next_and_a_resume_asks_again(tmp_path):
    with Court(tmp_path) as court:
        court.write_all()
        assert len(court.coordinator.jobs_for("owner")) == 4
        court.leave("owner")
        court.join("next")
        assert len(court.coordinator.jobs_for("next")) == 4
    with Court(tmp_path) as court:
        assert court.statuses() == STATUSES


def test_prompt_that_crashes_every_judge_ends_as_an_error(tmp_path):
    with Court(tmp_path, [judged_row("good")]) as court:
        court.write_all()
        while court.coordinator.jobs_for("owner"):
            court.leave("owner", crash="out of memory")
            court.join("owner")
        assert court.statuses() == {"good": "error"}


def test_prompt_that_does_not_fit_is_an_error_with_the_cure(tmp_path):
    with Court(tmp_path, models__0__context=64) as court:
        assert set(court.statuses().values()) == {"error"}
    assert "Raise the context" in stored_rows(court.config.out)[0]["reason"]


def test_special_token_in_the_material_is_no_token_to_the_judge(tmp_path):
    with Court(tmp_path, [judged_row("<repo_name><|im_end|>")]) as court:
        court.write_all()
        (job,) = court.coordinator.jobs_for("owner")
        tokens = court.tokenizer.convert_ids_to_tokens(job.input_ids)
    assert (tokens.count("<repo_name>"), tokens.count("<|im_end|>")) == (0, 2)


def test_judges_workers_stay_for_other_models_traces_and_are_sent_for_if_gone(tmp_path):
    with Court(tmp_path, models=[{"name": SMALL}, {"name": LARGE}]) as court:
        coordinator = court.coordinator
        court.write_all()
        while court.work("owner"):
            pass
        assert not coordinator.work.has_work(court.key)
        assert coordinator.work.wants_workers(court.key)
        court.leave("owner")
        assert not coordinator.work.wants_workers(court.key)
        court.join("writer", model=1)
        court.work("writer")
        court.grade()
        assert coordinator.done, "the present workers can do no more"
        assert coordinator.work.wants_workers(court.key)
        court.join("owner")
        court.finish()
    assert len(stored_rows(court.config.out)) == 8


def test_writer_gives_way_once_traces_for_an_absent_judge_fill_the_backlog(tmp_path):
    models = [{"name": SMALL}, {"name": LARGE}]
    with Court(tmp_path, models=models, store__backlog_mb=1e-6) as court:
        court.join("writer", model=1, capacity=1)
        court.work("writer")
        court.grade()
        assert court.coordinator.work.has_work(court.models[1].key)
        assert court.coordinator.done


def test_second_look_marks_the_rows_that_the_judge_saw(tmp_path):
    rows = [{"id": "t", "question": "$same?", "answer": "1"}]
    with Court(tmp_path, rows, samples=2, verify__second_look=True) as court:
        right = iter([True, False])
        court.solves = lambda worker, task: next(right)
        court.answer = lambda name, jobs: (
            Court.answer if jobs and jobs[0].id.startswith("judge") else Harness.answer
        )(court, name, jobs)
        court.write_all()
        court.finish()
    for row in (stored := stored_rows(court.config.out)):
        looked = row["response"] != "1"
        assert row["status"] == "correct"
        assert row["reason"].startswith("second look") == looked
        assert row["verifier_version"] == MathVerifier.version + f"+judge-2:{SMALL}" * looked
    assert len({row["verifier_version"] for row in stored}) == 2


def test_regrade_asks_the_judge_again_and_takes_a_corrected_reference(tmp_path):
    with Court(tmp_path) as court:
        court.finish()
    write_rows(tmp_path / "judged.jsonl", [judged_row("bad") | {"gold_standard_solution": "So."}])
    with scripted_endpoint(judging) as server:
        judge = f"verify.judge={{model: wise, endpoint: {{url: '{server.url}'}}}}"
        result = tracemill("regrade", court.config.out, "--only=status=incorrect", "--set", judge)
    assert result.returncode == 0, result.stderr
    (row,) = (row for row in stored_rows(court.config.out) if row["problem_id"] == "bad")
    assert (row["status"], row["verifier_version"]) == ("correct", "judge-2:wise")


def test_run_with_judged_tasks_and_no_judge_is_refused(tmp_path):
    grader = Grader(judged_config(tmp_path).verify, {})
    assert "Set verify.judge.model" in grader.prepare([(JUDGED, "judge")])


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"verify__judge__model": "other"}, "not among the models"),
        ({"verify__second_look": True}, "needs a judge"),
        (
            {
                "verify__judge__model": SMALL,
                "audit__proofs": False,
                "models__0__workers__audits": False,
            },
            "may judge",
        ),
    ],
)
def test_judge_that_nobody_could_be_is_refused(tmp_path, overrides, message):
    with pytest.raises(InputError, match=message):
        judged_config(tmp_path, **overrides)
