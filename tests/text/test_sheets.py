"""Sample sheets, from the file to what a shell makes of each job."""

import csv
import io
import os
import subprocess

import pytest

from fairq.model.errors import FairqError
from fairq.text.commands import invocation_of
from fairq.text.each import Lines
from fairq.text.sheets import Columns, jobs_for_rows

TABLE = [
    ["Sample ID", "Reads", "Note"],
    ["007", "a b.fq", 'says "hi", twice; really'],
    ["1.10", "é.fq", ""],
    ["no", "$(touch ran).fq", "two\nlines"],
]
JOB = {"command": "align {reads} {Sample ID}", "name": "{sample_id}"}


def saved(rows, delimiter=",", ending="\r\n", encoding="utf-8", **options):
    csv.writer(text := io.StringIO(), delimiter=delimiter, **options).writerows(rows)
    return text.getvalue().replace("\r\n", ending).encode(encoding)


@pytest.fixture
def expand(tmp_path):
    def expand(content, *jobs, name="s.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return list(jobs_for_rows([*jobs], Columns(tmp_path / name, [*jobs])))

    return expand


HEADER, *ROWS = TABLE
SAVED = {
    "a BOM": saved(TABLE, encoding="utf-8-sig"),
    "semicolons": saved(TABLE, ";"),
    "tabs in UTF-16": saved(TABLE, "\t", encoding="utf-16"),
    "old Mac endings": saved(TABLE, ending="\r"),
    "all quoted": saved(TABLE, quoting=csv.QUOTE_ALL),
    "a stated separator": b"sep=;\r\n" + saved(TABLE, ";"),
    "in a code fence": b"```csv\n" + saved(TABLE) + b"```\n",
    "a padded title": saved([["Reads", "", ""], ["", "", ""], *TABLE]),
    "a title with commas": b'Run 7, 5" plates, March, a, b\n\n' + saved(TABLE, ";"),
    "Illumina's sections": saved([["[Header]"], ["Date", "May", "3", "x"], ["[Data]"], *TABLE]),
    "empty rows": saved([HEADER, [], ROWS[0], ["", " ", ""], *ROWS[1:], ["", "", ""]]),
    "empty columns": saved([["", *row, "", ""] for row in TABLE]),
    "capitals and spaces": saved([[" SAMPLE-ID", "reads\xa0", "NOTE"], *ROWS]),
    "a header as a comment": saved([["#sample id", *HEADER[1:]], *ROWS], "\t"),
    "cells cut off": saved([HEADER, ROWS[0], ROWS[1][:2], ROWS[2]]).rstrip(),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_sheet_reads_the_same_however_it_was_saved(expand, way):
    clean = expand(saved(TABLE, ending="\n"), JOB)
    assert [job["name"] for job in clean] == ["007", "1.10", "no"]
    assert clean[0]["attributes"] == {
        "row": "007",
        "sample_id": "007",
        "reads": "a b.fq",
        "note": ROWS[0][2],
    }
    assert expand(SAVED[way], JOB) == clean


def test_one_column_under_a_title_with_commas_in_its_cells(expand):
    jobs = expand("Our doses\ndose\n0,5\n1\n", {"command": ["echo", "{dose}"]})
    assert [job["command"][1] for job in jobs] == ["0,5", "1"]


@pytest.mark.parametrize(
    ("content", "command", "said"),
    [
        ("a,b\n1,2\n", "echo {a} {sampel}", "no column sampel; its columns are a, b"),
        ("Run 7\na,b\n1,2\n", "echo {c}", "no column c; its columns are a, b"),
        ("a,b\n1,2\n", "echo {a/.}", "no column a/."),
        ("a,b\n1,2\n", "echo $FAIRQ_ROW_C", "no column for FAIRQ_ROW_C"),
        ("a,b\n1,2\n", "echo hello", "every row would run the same job"),
        ("a,b\n1,2\n", "echo {a} ${b}", r"write \{b\}"),
        ("a,b\n1,2\n", "echo {{a}}", r"write \{a\}"),
        ("a,b\n1,2\n", "#!/usr/bin/python3\nprint('{a}')", "read the variable FAIRQ_ROW_A"),
        ("a,b\nit's,2\n", ["python3", "-c", "print('{a}')"], "line 2, .* variable FAIRQ_ROW_A"),
        ("a,b\n1,2\n1,2,3\n", "echo {a}", "line 3 has 3 cells"),
        ('a,b\n"1,2\n3,4\n', "echo {a}", "line 2: a quote"),
        ("a,A\n1,2\n", "echo {a}", "two columns are called a"),
        ("a,b\n1,2\na,b\n", "echo {a}", "line 3 repeats the header"),
        ("a,b\n1,2\n#3,4\n", "echo {a}", "line 3 begins with #"),
        ("a,b\n", "echo {a}", "no row follows"),
        (",,\n", "echo {a}", "it is empty"),
        (b"a,b\n\xe9,2\n", "echo {a}", "line 2: this is not UTF-8"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_refused_by_its_cause(expand, content, command, said):
    with pytest.raises(FairqError, match=said):
        expand(content, {"command": command})


CELLS = ["007", "a b", "it's", '"q"', "$(touch ran)", "*", "{v}", "100%s", "a\\", "-n", "é;#"]


@pytest.mark.parametrize(
    "command",
    [
        "printf %s {v}",
        'printf %s "{v}"',
        "printf %s '{V}'",
        'x=; printf %s "$x{v}"',
        "v={v}; printf %s \"${v}\" | awk '\\{print}' | tr -d '\\n'",
        'printf %s "$FAIRQ_ROW_V"',
        ["printf", "%s", "{v}"],
        ["bash", "-c", "printf %s {v}"],
        ["env", "sh", "-c", "printf %s {v}"],
    ],
)
def test_a_cell_is_data_wherever_it_stands(expand, tmp_path, command):
    printed = []
    for job in expand(saved([["v", "n"], *([cell, 1] for cell in CELLS)]), {"command": command}):
        argv, env = invocation_of(job["command"], None, ()).program, job.get("exported", {})
        printed.append(subprocess.check_output(argv, env=os.environ | env, cwd=tmp_path, text=True))
    assert printed == CELLS
    assert not (tmp_path / "ran").exists()


def test_cells_fill_every_field_and_an_empty_one_leaves_the_default(expand, capsys):
    job = {"command": "x", "memory": "{m}", "gpus": "{g}", "group": "qc/{s}", "env": {"S": "{s}"}}
    first, second = expand(
        "s,m,g\n$a,4Gi,2\nb,,\n", job | {"inputs": [{"from": "/{s}", "to": "i"}]}
    )
    assert (first["memory"], first["gpus"], first["group"]) == ("4Gi", 2, "qc/$a")
    assert (first["env"], first["exported"]) == ({"S": "${FAIRQ_ROW_S}"}, {"FAIRQ_ROW_S": "$a"})
    assert first["inputs"][0]["from"] == "/$$a"
    assert not {"memory", "gpus"} & second.keys()
    assert "m is empty in line 3" in capsys.readouterr().err


def test_a_step_is_for_each_row_if_it_names_a_column_or_follows_such_a_step(expand):
    jobs = expand(
        "s\na\nb\n",
        {"name": "index", "command": "awk '\\{print}'"},
        {"name": "last", "command": "x", "after_each": ["sort"]},
        {"name": "align", "command": "x {s}", "after": ["index"]},
        {"name": "sort", "command": "x", "after_each": ["align"]},
        {"name": "report", "command": "x", "after": ["last"]},
    )
    steps = [(name, rank) for name in ("last", "align", "sort") for rank in (0, 1)]
    assert [(j["name"], j.get("first_rank")) for j in jobs] == [
        ("index", None),
        *steps,
        ("report", None),
    ]
    assert jobs[0]["command"] == "awk '{print}'"


@pytest.mark.parametrize(
    ("content", "is_sheet"),
    [
        ("sample,condition\na,hot\nb,cold\n", True),
        ("Run 7\nanimal;reads\ncat;a.fq\ndog;b.fq\n", True),
        ("lr\tseed\n0.1\t1\n", True),
        ("0.1,1\n0.2,1\n", False),
        ("a.fq,b.fq\nc.fq,d.fq\n", False),
        ("s1,hot\ns2,cold\n", False),
        ("Smith, Ann\nJones, Ben\n", False),
    ],
)
def test_each_refuses_only_what_is_plainly_a_sheet(tmp_path, content, is_sheet):
    (path := tmp_path / "list").write_text(content)
    if is_sheet:
        with pytest.raises(FairqError, match=r"is a sheet.*--sheet"):
            Lines(path)
    else:
        assert len(Lines(path).numbers) == 2
