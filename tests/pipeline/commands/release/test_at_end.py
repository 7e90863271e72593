import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from tests.support.cluster import wait_until
from tests.support.driven import saved
from tests.support.endpoint import answer, scripted_endpoint
from tests.support.hub import READ_TOKEN, reaching, serving
from tests.support.runs import all_slots, slots_of, small_config, stored_rows, tracemill
from tests.support.s3 import KEYS, needs_s3, s3_server
from tests.support.written_parts import contents, subset_rows, trace, write_run
from tracemill.pipeline.commands.release.publish import releasing
from tracemill.pipeline.config.release import ReleaseSettings
from tracemill.pipeline.errors import RunFailed
from tracemill.pipeline.run import execute
from tracemill.pipeline.store.folder import RunFolder
from tracemill.pipeline.store.mirror.files import Remote
from tracemill.tasks.errors import InputError


@needs_s3
@pytest.mark.slow
def test_a_run_whose_head_is_lost_resumes_from_s3_and_releases_itself(tmp_path, cluster):
    lost = threading.Event()

    def script(request):
        """The first head gets answers to half of the tasks."""
        stalls = int(request.prompt.split()[2]) >= 5 and not lost.is_set()
        text = f"Resumed: {lost.is_set()}.</think>\\boxed{{{1 + request.earlier % 2}}}"
        return answer(text, after=600 * stalls)

    with s3_server() as address_of, serving() as hub, scripted_endpoint(script) as endpoint:
        config = small_config(
            tmp_path,
            tasks=10,
            models=[{"name": "teacher", "endpoint": {"url": endpoint.url}}],
            store={"mirror": address_of("lost"), "flush_seconds": 0.2},
            release={"push": "me/sums"},
        )
        run, env = Path(config.out), cluster | KEYS | reaching(hub, tmp_path)
        remote = Remote(config.store.mirror, RunFolder(run))

        def all_is_mirrored():
            return {f"traces/{p.name}" for p in run.glob("traces/*")} <= remote.listing().keys()

        def half_is_mirrored():
            return len(stored_rows(run)) == 10 and all_is_mirrored()

        command = [sys.executable, "-m", "tracemill", "run", saved(config)]
        with subprocess.Popen(command, env=env) as head:
            try:
                wait_until(lambda: head.poll() is not None or half_is_mirrored())
            finally:
                head.kill()
        before = stored_rows(run)
        shutil.rmtree(run)
        lost.set()
        result = tracemill("run", saved(config), env=env)
        assert result.returncode == 0, result.stderr
        assert all_is_mirrored()

    rows, repository = subset_rows(run / "release", "traces"), hub.repositories["me/sums"]
    assert (len(before), rows[:10], slots_of(rows)) == (10, before, all_slots(10))
    assert len(subset_rows(run / "release", "preference")) == 10
    assert repository.files == repository.history[0] | contents(run / "release")
    assert "127.0.0.1" not in str(repository.files) + str(rows)


def test_a_token_that_cannot_write_stops_a_run_before_it_begins(tmp_path):
    config = small_config(tmp_path, release__push="me/sums")
    with serving() as hub:
        env = os.environ | reaching(hub, tmp_path, READ_TOKEN)
        result = tracemill("run", saved(config), env=env)
    assert result.returncode == 2
    assert "may not write to me/sums" in result.stderr
    assert not Path(config.out).exists()


def test_a_misspelt_name_stops_a_run_before_it_generates(tmp_path):
    config = small_config(tmp_path, release__source_licenses={"task": "MIT"})
    with pytest.raises(InputError, match='Did you mean "tasks"'):
        execute(config, lambda status: None)
    assert stored_rows(config.out) == []


def test_a_run_that_is_interrupted_is_not_released(tmp_path):
    run = write_run(tmp_path / "run", [trace(1)])
    with pytest.raises(KeyboardInterrupt), releasing(str(run), ReleaseSettings()):
        raise KeyboardInterrupt
    assert not (run / "release").exists()


def test_a_release_that_fails_says_that_the_run_is_safe(tmp_path):
    run = write_run(tmp_path / "run", [trace(1)])
    with pytest.raises(RunFailed, match="is safe"), releasing(str(run), ReleaseSettings()):
        (run / "release").touch()
