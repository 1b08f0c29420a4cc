import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairq.model import variables

KNOWN = {"FAIRQ_RANK": "3", "FAIRQ_CPU": "2", "HOME": "/h", "PATH": "/bin", "OTHER": "x"}


@pytest.mark.parametrize(
    ("name", "written", "meant"),
    [
        ("PATH", "/opt/tool/bin:$PATH", "/opt/tool/bin:/bin"),
        ("PATH", "~/a:~/b:${PATH}:$PATHS", "/h/a:/h/b:/bin:$PATHS"),
        ("UNSET", "a:$UNSET", "a:"),
        ("THREADS", "$FAIRQ_CPU/${FAIRQ_RANK}th", "2/3th"),
        ("A", "$OTHER $HOME pa$$word $FAIRQ_CPUS $ ~", "$OTHER $HOME pa$$word $FAIRQ_CPUS $ ~"),
        ("A", "$$FAIRQ_CPU $$A", "$FAIRQ_CPU $A"),
        ("DEST", "host:~/x", "host:~/x"),
    ],
)
def test_values_of_env(name, written, meant):
    assert variables.expand_value(name, written, KNOWN.get) == meant


@pytest.mark.parametrize(
    ("written", "meant", "names"),
    [
        ("~/$FAIRQ_RANK_out", "/h/3_out", ["FAIRQ_RANK"]),
        ("${HOME}/a~", "/h/a~", []),
        ("/a/Outer$Inner.class/$$USER/5$", "/a/Outer$Inner.class/$USER/5$", []),
        (
            "$(pwd)/$sample/a_$USER${b}",
            "$(pwd)/$sample/a_$USER${b}",
            ["(pwd)", "sample", "USER", "{b}"],
        ),
    ],
)
def test_paths(written, meant, names):
    assert variables.expand_path(written, KNOWN.get) == meant
    assert list(variables.names_in(written)) == names


@given(st.lists(st.sampled_from([*"$/a{}():", "FAIRQ_RANK", "HOME", "USER"])).map("".join))
def test_data_in_a_path_stays_as_it_is(data):
    path = variables.escaped(f"/$FAIRQ_RANK/{variables.as_data(data)}")
    assert variables.expand_path(path, KNOWN.get) == f"/3/{data}"
    assert list(variables.names_in(path)) == ["FAIRQ_RANK"]
