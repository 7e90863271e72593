import gzip
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tracemill.tasks import files
from tracemill.tasks.errors import InputError
from tracemill.tasks.sources import read_rows

ROWS = [{"question": "Café – 5 €?", "answer": "007"}, {"question": "a\nb", "answer": "1/2"}]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


def values(source):
    return [row.values for row in read_rows(str(source))]


@pytest.mark.parametrize(
    "content",
    [
        *(LINES.encode(name) for name in ("utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252")),
        LINES.replace("\n", "\r\n").encode(),
        LINES.replace("\n", "\r").encode(),
        ("\n \n" + LINES.replace("\n", "\n\n").rstrip()).encode(),
        b"".join(line.encode("utf-8-sig") for line in LINES.splitlines(keepends=True)),
        gzip.compress(LINES.encode()),
        json.dumps(ROWS).encode(),
        json.dumps(ROWS, indent=2).encode(),
        "\n".join(json.dumps(row, indent=2) for row in ROWS).encode(),
    ],
    ids=range(13),
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, content):
    (tmp_path / "rows.jsonl").write_bytes(content)
    assert values(tmp_path / "rows.jsonl") == ROWS


def test_a_line_separator_inside_text_does_not_end_the_row(tmp_path):
    (tmp_path / "rows.jsonl").write_text('{"question": "a\u2028b\x85c"}\n')
    assert values(tmp_path / "rows.jsonl") == [{"question": "a\u2028b\x85c"}]


def test_numbers_keep_their_digits(tmp_path):
    numbers = ["9" * 5000, "0.12345678901234567890123", "1e999", "0.5"]
    (tmp_path / "rows.jsonl").write_text("".join(f'{{"answer": {n}}}\n' for n in numbers))
    assert [row["answer"] for row in values(tmp_path / "rows.jsonl")] == [*numbers[:3], 0.5]


def test_parquet_folders_and_globs_are_read_in_order(tmp_path):
    pq.write_table(pa.Table.from_pylist(ROWS), tmp_path / "b.parquet")
    (tmp_path / "a.jsonl").write_text(LINES)
    (tmp_path / "README.md").write_text("Not rows.")
    assert values(tmp_path) == ROWS * 2
    assert [row.place for row in read_rows(f"{tmp_path}/*.parquet")] == [
        f"{tmp_path}/b.parquet, row {number}" for number in (1, 2)
    ]


def test_a_bad_line_is_placed_and_reading_goes_on(tmp_path):
    (tmp_path / "rows.jsonl").write_text('{"a": 1}\n\n{"a": "\\sqrt"}\n3\n{"a": 2}')
    rows = list(read_rows(str(tmp_path / "rows.jsonl")))
    assert [row.place[-6:] for row in rows if row.problem] == ["line 3", "line 4"]
    assert "Double each backslash" in rows[1].problem
    assert rows[-1].values == {"a": 2}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("cut.jsonl.gz", gzip.compress(LINES.encode())[:-12], "cannot be read"),
        ("cut.parquet", b"PAR1 and no more", "not whole Parquet"),
        ("sheet.csv", b"question,answer", "Save it as JSON lines"),
        ("array.json", b'[\n{"a": 1},\n{"a": }]', "line 3: not JSON"),
        ("long.jsonl", b'{"a": "' + b"x" * 2000, "line 1: over the limit"),
    ],
    ids=range(5),
)
def test_an_unreadable_file_is_named(tmp_path, monkeypatch, name, content, message):
    monkeypatch.setattr(files, "MAX_LINE_CHARACTERS", 1000)
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        values(tmp_path / name)
