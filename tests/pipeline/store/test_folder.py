import json
import os

import pytest

from tracemill.pipeline.store.folder import open_folder
from tracemill.pipeline.store.removals import note_removal, read_removals
from tracemill.tasks.errors import InputError


def refusal(path):
    with pytest.raises(InputError) as caught, open_folder(str(path)):
        pass
    return str(caught.value)


def test_a_folder_records_its_format_and_a_newer_one_is_refused(tmp_path):
    with open_folder(str(tmp_path)):
        assert json.loads((tmp_path / "run.json").read_text()) == {"format": 1}
    (tmp_path / "run.json").write_text('{"format": 2}')
    assert "has format 2" in refusal(tmp_path)


def test_a_second_run_on_the_folder_is_refused_until_the_first_ends(tmp_path):
    with open_folder(str(tmp_path)):
        assert f"in use by another tracemill run (process {os.getpid()})" in refusal(tmp_path)
    with open_folder(str(tmp_path)) as folder:
        assert folder.traces.is_dir()


def test_a_folder_of_other_files_is_left_alone(tmp_path):
    (tmp_path / "thesis.tex").write_text("years of work")
    assert "holds other files" in refusal(tmp_path)
    assert "it is a file" in refusal(tmp_path / "thesis.tex")
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]


def test_a_file_is_replaced_whole_or_not_at_all(tmp_path):
    with open_folder(str(tmp_path)) as folder:
        folder.write_text("note", "old")
        with pytest.raises(KeyboardInterrupt), folder.replacing(tmp_path / "note") as draft:
            draft.write_text("half of the n")
            raise KeyboardInterrupt
    assert (tmp_path / "note").read_text() == "old"


def test_a_run_in_the_working_directory_is_no_part_of_a_ray_job(tmp_path):
    from ray._private.runtime_env.packaging import get_uri_for_directory

    (tmp_path / "tasks.csv").write_text("question,answer")
    with open_folder(str(tmp_path / "run")) as folder:
        started = get_uri_for_directory(str(tmp_path), include_gitignore=True)
        folder.ledger.write_text("a secret")
        (folder.traces / "part.parquet").write_text("a trace")
        assert get_uri_for_directory(str(tmp_path), include_gitignore=True) == started
    (tmp_path / "tasks.csv").write_text("question,gold")
    assert get_uri_for_directory(str(tmp_path), include_gitignore=True) != started


def test_a_format_that_is_no_number_is_damage_and_no_reason_to_upgrade(tmp_path):
    (tmp_path / "run.json").write_text('{"format": "1"}')
    assert "is damaged" in refusal(tmp_path)


def test_a_removal_is_added_to_a_list_that_an_editor_has_saved(tmp_path):
    with open_folder(str(tmp_path)) as folder:
        folder.removed.write_text('{"worker": "a"}', encoding="utf-8-sig")
        note_removal(folder, "b", "a test", 0, 0)
        assert [each["worker"] for each in read_removals(folder)] == ["a", "b"]
