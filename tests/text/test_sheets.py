"""Sample sheets, from the file to what a shell makes of each job."""

import csv
import datetime
import io
import os
import subprocess
import zipfile

import openpyxl
import pytest

from fairq.model.errors import FairqError
from fairq.text.columns import Columns
from fairq.text.commands import invocation_of
from fairq.text.each import Lines
from fairq.text.steps import jobs_for_rows

TABLE = [
    ["Sample ID", "Reads", "Note"],
    ["007", "a b.fq", 'says "hi", twice; really'],
    ["1.10", "é.fq", ""],
    ["no", "$(touch ran).fq", "two\nlines"],
]
JOB = {"command": "./align {reads} {Sample ID}", "name": "{sample_id}"}


def saved(rows, delimiter=",", ending="\r\n", encoding="utf-8", **options):
    csv.writer(text := io.StringIO(), delimiter=delimiter, **options).writerows(rows)
    return text.getvalue().replace("\r\n", ending).encode(encoding)


@pytest.fixture
def expand(tmp_path):
    def expand(content, *jobs, name="s.csv", table=None, is_shared=True):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        columns = Columns.read(tmp_path / name, [*jobs], table)
        return list(jobs_for_rows([*jobs], columns, lambda _: is_shared))

    return expand


def run(job, folder):
    argv, script, rest = invocation_of(job["command"], job.get("shell"), ())
    if script:
        (folder / "script").write_text(script)
        argv = [*argv, f"{folder}/script", *rest]
    env = os.environ | job.get("exported", {})
    return subprocess.run(argv, env=env, cwd=folder, text=True, capture_output=True)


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
    "QIIME's types": saved([HEADER, ["#q2:types", "categorical"], ["# a note"], *ROWS], "\t"),
    "a row of units": saved([HEADER, ["", "(path)", "[text]"], *ROWS]),
    "a row of totals": saved([*TABLE, ["Total", "", "31"]]),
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
        (b"a,b\n\xe9,2\n", "echo {a}", "line 2: this is not UTF-8.*Excel.*CSV UTF-8"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_refused_by_its_cause(expand, content, command, said):
    with pytest.raises(FairqError, match=said):
        expand(content, {"command": command})


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"after": "prepare"}, r"jobs\[1\].after: must be a list"),
        ({"after": None}, "after: must be a list"),
        ({"after_each": [["align"]]}, r"after_each\[0\]: must be text"),
        ({"shell": ["bash", "-e"]}, "shell: must be text"),
        ({"indices": [1, 2]}, "indices: must be text"),
        ({"env": 5}, "env: must be a mapping"),
        ({"cwd": "a\0{sample}"}, "has a NUL"),
    ],
)
def test_a_step_with_a_field_of_the_wrong_type_is_refused(expand, fields, said):
    merge = {"command": "x $lane", "per": "sample", "after_each": ["align"], "env": {"lane": "1"}}
    with pytest.raises(FairqError, match=said):
        expand(LANES, {"name": "align", "command": "x {reads}"}, merge | fields)


CELLS = ["007", "a b", "it's", '"q"', "$(touch ran)", "*", "{v}", "100%s", "a\\", "-n", "é;#"]


@pytest.mark.parametrize(
    "command",
    [
        "printf %s {v}",
        'printf %s "{v}"',
        "printf %s '{V}'",
        'x=; printf %s "$x{v}"',
        "v={v}; printf %s \"${v}\" | tr -d '\\n'",
        "printf %s \"$FAIRQ_ROW_V\" | awk '\\{print}' | tr -d '\\n'",
        'printf %s "$FAIRQ_ROW_V"',
        ["printf", "%s", "{v}"],
        ["bash", "-c", "printf %s {v}"],
        ["env", "sh", "-c", "printf %s {v}"],
    ],
)
def test_a_cell_is_data_wherever_it_stands(expand, tmp_path, command):
    printed = []
    for job in expand(saved([["v", "n"], *([cell, 1] for cell in CELLS)]), {"command": command}):
        printed.append(run(job, tmp_path).stdout)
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


ILLUMINA = """[Header],,
FileFormatVersion,2,
[Reads],,
Read1Cycles,151,
[BCLConvert_Settings],,
SoftwareVersion,4.1,
[BCLConvert_Data],,
Sample_ID,Index,
S1,ACGT,
S2,TTGA,
,,
[Cloud_Data],,
Sample_ID,ProjectName,LibraryName
S1,p,S1_ACGT
S3,p,S3_TTGA
"""


def names(jobs):
    return [job["attributes"]["row"] for job in jobs]


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_of_illuminas_sections_one_is_read(expand, ending):
    sheet, job = ILLUMINA.replace("\n", ending), {"command": "x {sample_id}"}
    assert names(expand(sheet, job)) == ["S1", "S2"]
    assert names(expand(sheet, job, table="cloud_data")) == ["S1", "S3"]
    assert names(expand(sheet, {"command": "x {libraryname}"})) == ["S1", "S3"]
    with pytest.raises(FairqError, match=r"no table Runs: .* BCLConvert_Data, Cloud_Data"):
        expand(sheet, job, table="Runs")
    with pytest.raises(FairqError, match="A_Data and B_Data could each be meant"):
        expand("[A_Data]\nsample_id\na\n[B_Data]\nsample_id\nb\n", job)


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
        sheet["A2"].number_format = "000"
    book.save(file := io.BytesIO())
    return file.getvalue()


def with_replaced(content, old, new):
    before, file = zipfile.ZipFile(io.BytesIO(content)), io.BytesIO()
    with zipfile.ZipFile(file, "w") as after:
        for name in before.namelist():
            after.writestr(name, before.read(name).replace(old, new))
    return file.getvalue()


def test_a_damaged_workbook_is_refused(expand):
    whole = workbook(S=[["sample", "dose"], [1, 2]])
    compressed = whole.index(b"xl/workbook.xml") + len("xl/workbook.xml")
    for content in (
        whole[:compressed] + b"\xff" + whole[compressed + 1 :],
        with_replaced(whole, b"spreadsheetml.sheet.main", b"wordprocessingml.document.main"),
        with_replaced(whole, b"<sheet ", b'<sheet unknown="1" '),
        with_replaced(whole, b's="1"', b's="99"'),
    ):
        with pytest.raises(FairqError, match="is damaged"):
            expand(content, {"command": "x {sample}"}, name="s.xlsx")


def test_a_formula_without_a_value_is_found_beyond_a_sheets_stated_size(expand):
    content = with_replaced(workbook(S=[["sample", "dose"], [1, "=1+1"]]), b"A1:B2", b"A1:A1")
    with pytest.raises(FairqError, match="S!B2 has no value"):
        expand(content, {"command": "x {sample} {dose}"}, name="s.xlsx")


def test_a_workbook_reads_as_its_export_does(expand):
    job = {"command": ["echo", "{sample}", "{dose}", "{day}"]}
    rows = [["Sample", "Dose", "Day"], [7, 0.1 + 0.2, datetime.date(2027, 1, 9)], ["b", 2.0, True]]
    content = workbook(Notes=[["Made in May"]], Samples=rows)
    exported = expand("Sample,Dose,Day\n007,0.3,2027-01-09\nb,2,TRUE\n", job)
    assert expand(content, job, name="s.xlsx") == exported
    two = workbook(May=rows, June=rows[:2])
    assert expand(two, job, name="s.xlsx", table="June")[0]["command"] == exported[0]["command"]
    for content, name, said in (
        (two, "s.xlsx", "May and June could each be meant"),
        (workbook(S=[["sample", "dose", "day"], [1, "=1+1", 3]]), "s.xlsx", "S!B2 has no value"),
        (b"sample\na\n", "s.xlsx", "not a workbook"),
        (b"\xd0\xcf\x11\xe0", "s.xls", "save it as .xlsx"),
    ):
        with pytest.raises(FairqError, match=said):
            expand(content, job, name=name)


@pytest.mark.parametrize(
    "column", ["dose [mg]", "Conc. (ng/µl)", "5' end", "%", "260/280", "CD4+", "a|b", "2024", "n."]
)
def test_a_column_may_have_any_name(expand, tmp_path, column):
    sheet = saved([["sample", column, "CD4-"], ["a", "5 x", "no"]])
    for command in (f"printf %s {{{column}}} '{{sample}}'", ["printf", f"{{{column}}}{{sample}}"]):
        assert run(expand(sheet, {"command": command})[0], tmp_path).stdout == "5 xa"


LANES = "sample,lane,reads,ref\nliver,1,l 1,r\nlung,1,u1,r\nliver,2,l2,r\n"


@pytest.mark.parametrize(
    ("job", "said"),
    [
        ({"command": "wc -c < {reads} > {sample}.size"}, "lines 2 and 4, .* write liver.size"),
        ({"command": "echo {sample} >> merged"}, "lines 2 and 4, .* very same job.* `per`"),
        ({"command": "cd out && x {reads} > all"}, "write out/all"),
        ({"command": "x {reads}", "stdout": "{lane}.txt"}, "lines 2 and 3, .* write 1.txt"),
        ({"command": "x {reads}", "per": "sample"}, r"reads differs in lines 2 and 4.*reads\.\.\."),
        ({"command": "x {reads...}", "per": "organ"}, "no column organ"),
    ],
)
def test_rows_that_would_lose_each_others_work_are_refused(expand, job, said):
    with pytest.raises(FairqError, match=said):
        expand(LANES, job)


def test_other_repeats_and_totals_get_a_message(expand, capsys):
    assert len(expand(LANES, {"command": "x {reads} > {sample}.{lane} 2>> log"})) == 3
    assert "sample 'liver' is in lines 2 and 4" in capsys.readouterr().err
    assert len(expand(LANES, {"command": "x {reads} > n"}, is_shared=False)) == 3
    job = {"command": "x {sample}"}
    assert names(expand("sample,reads,n\na,a.fq,30\nb,b.fq,1\nTotal,,31\n", job)) == ["a", "b"]
    assert "line 4 looks like a row of totals, and is left out" in capsys.readouterr().err
    assert names(expand("sample,reads\nnuclear,a.fq\ntotal,b.fq\n", job)) == ["nuclear", "total"]
    assert "line 3 looks like a row of totals, and is run" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("command", "printed"),
    [
        ("printf '<%s>' {ref} {reads...}", "<r><l 1><l2>"),
        ("printf '<%s>' \"{reads...}\"", "<l 1><l2>"),
        ("printf '<%s>' -i={sample}/{lane...}.bam", "<-i=liver/1.bam><-i=liver/2.bam>"),
        ("printf '<%s>' \"lanes {lane...} of {sample}\"", "<lanes 1 2 of liver>"),
        ("printf '<%s>' $(echo {lane...}) {sample...} '\\{x...}'", "<1><2><liver><{x...}>"),
        (["printf", "<%s>", "{lane...}:{reads...}"], "<1:l 1><2:l2>"),
    ],
)
def test_per_gives_a_groups_cells_as_words(expand, tmp_path, command, printed):
    liver, lung = expand(LANES, {"command": command, "per": "sample"})
    assert run(liver, tmp_path).stdout == printed
    assert liver["attributes"] == {"row": "liver", "sample": "liver", "ref": "r"}
    assert lung["attributes"]["row"] == "lung"


@pytest.mark.parametrize("word", ["{v...}", '"{v...}"', "'{v...}'", "$'{v...}'"])
def test_listed_cells_are_data_in_any_quotes(expand, tmp_path, word):
    cells = ["a\\tb", "c\\", "it's", "$(touch ran)"]
    job = {"command": f"printf '<%s>' {word}", "shell": "bash"}
    [job] = expand(saved([["v", "n"], *([cell, 1] for cell in cells)]), job)
    assert run(job, tmp_path).stdout == "".join(f"<{cell}>" for cell in cells)


def test_a_group_waits_for_one_job_of_a_row_that_has_an_index(expand):
    align = {"name": "align", "command": "x {reads}", "indices": "5-7"}
    jobs = expand(LANES, align, {"command": "x", "per": "sample", "after_each": ["align"]})
    assert [job["after"] for job in jobs[3:]] == [[1, 3], [2]]


def test_a_group_waits_for_its_own_rows_alone(expand):
    merged = {"inputs": [{"from": "/{reads...}", "to": "in"}], "after_each": ["align"]}
    jobs = expand(
        LANES,
        {"name": "prepare", "command": "x", "count": 2},
        {"name": "align", "command": "x {reads}"},
        {"name": "merge", "command": "x", "per": ["sample"], **merged},
        {"name": "index", "command": "x {sample}", "after_each": ["merge"]},
        {"name": "check", "command": "x {sample} {lane}", "after_each": ["index"]},
        {"name": "report", "command": "x {sample...}.bam", "after": ["index"]},
    )
    waits = [(j["name"], j.get("after"), j.get("after_each")) for j in jobs[4:]]
    assert waits == [
        *(("merge", ids, []) for ids in ([3, 5], [4])),
        *[("index", None, ["merge"])] * 2,
        *(("check", [n], []) for n in (8, 9, 8)),
        ("report", ["index"], None),
    ]
    assert jobs[4]["inputs"][0]["from"] == ["/l 1", "/l2"]
    assert jobs[-1]["command"] == "x liver.bam lung.bam"


@pytest.mark.parametrize(
    ("command", "cell"),
    [
        ("timeout 60 ssh host echo {v}", "x; touch M"),
        ("bash <<EOF\necho {v}\nEOF", "x; touch M"),
        ("#!/bin/bash\n(( {v} > 30 ))", "a[$(touch M)]"),
        ("#!/bin/bash\nx={v}; [[ $x -gt 1 ]]", "a[$(touch M)]"),
        ("echo {v} | sh", "x; touch M"),
        ("x={v}; eval $x", "x; touch M"),
        ("awk 'BEGIN \\{ print {v} }'", 'system("touch M")'),
        (["watch", "echo", "{v}"], "`touch M`"),
        (["sudo", "-i", "echo", "{v...}"], "x; touch M"),
        ("sh -c 'echo {v...}'", "x; touch M"),
    ],
)
def test_a_cell_with_the_characters_of_code_reaches_no_unknown_program(expand, command, cell):
    with pytest.raises(FairqError, match=r"line 3, .* might read as code"):
        expand(saved([["v", "n"], ["31", 1], [cell, 2]]), {"command": command})


@pytest.mark.parametrize(
    ("command", "code"),
    [
        ("cat {v} | wc -l", 1),
        ("cat {v}; echo done", 1),
        ("x=$(cat {v} | wc -l)\necho $x", 1),
        ("yes {v} | head -1", 0),
        ("yes {v} | head -1; echo 'a\\tb' | grep -q -P 'a\\tb'", 0),
        ("cat {v} | wc -l || true", 0),
        ("echo {v} | cat; exit 3", 3),
    ],
)
def test_a_step_fails_if_any_part_of_it_does(expand, tmp_path, command, code):
    [job] = expand("v\nmissing\n", {"command": command})
    assert run(job, tmp_path).returncode == code
    [job] = expand("v\nmissing\n", {"command": command, "shell": "sh"})
    assert run(job, tmp_path).returncode == (3 if code == 3 else 0)
