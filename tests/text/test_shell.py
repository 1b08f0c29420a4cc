import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairq.text.shell import Script, with_portable_redirections


@pytest.mark.parametrize(
    "script",
    [
        "(echo out; echo err >&2; exit 3) &> log",
        "echo 2&>log; echo more &>> 'log' ; echo after",
        'echo "$(ls /nowhere &>log; echo $?)" `ls /nowhere &>/dev/null`',
        "echo '&> a' \"&> b\" \\&>log # &> c",
        "cat <<E &>log\n&> a\nE\ncat <<'E'\n$(b &> c)\nE\necho &>>log",
        "case a in a) echo x &>log;; esac",
    ],
)
def test_sh_gives_of_a_portable_script_what_bash_gives_of_the_original(tmp_path, script):
    def outcome(shell, text):
        (directory := tmp_path / shell).mkdir()
        done = subprocess.run([shell, "-c", text], cwd=directory, capture_output=True)
        files = {path.name: path.read_text() for path in directory.iterdir()}
        return done.returncode, done.stdout, done.stderr, files

    assert outcome("sh", with_portable_redirections(script)) == outcome("bash", script)


@given(st.lists(st.sampled_from([*"a '\"`$(){}<>&|;#\\\n\r\t-", "$(", "$((", "<<", "&>"])))
def test_any_text_is_read_to_its_end(pieces):
    script = Script(text := "".join(pieces))
    assert len(script.quoting) == len(text)
    assert all(text[t.start : t.end] == t.text != "" for level in script.levels for t in level)


def test_deep_nesting_is_no_error():
    assert with_portable_redirections("a &>b " + '"$(' * 5000).startswith("a  >b 2>&1 ")
