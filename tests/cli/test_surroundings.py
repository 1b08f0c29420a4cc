"""What the command line and the SDK take along from where they are."""

import json
import os
import sys

import pytest

pytestmark = pytest.mark.sqlite_only

SDK = """
import fairq, json, sys
client = fairq.Client()
batch = client.wait(client.submit(json.load(sys.stdin), export=sys.argv[1:]))
print(batch.state, client.log(batch).decode(), end="")
"""


@pytest.fixture
def here(shared, tmp_path):
    shared.cli("pool", "set", "default", "--shared-filesystem", check=True)
    (directory := tmp_path / "$work dir").mkdir()
    own = {"HOME": str(tmp_path), "PATH": f"/mine:{os.environ['PATH']}", "MINE": "~/$MINE"}
    own |= {"COPY": f"Bearer {shared.admin.token}", "OTHERS": shared.worker_token()}

    def run(*arguments, **options):
        env = shared.client_env() | own
        return shared.cli(*arguments, env=env, cwd=directory, umask=0o077, **options)

    run.directory = directory
    return run


def test_a_job_starts_as_its_submitter_stands(here, tmp_path):
    job = {
        "command": "umask; pwd; echo $PATH | cut -d: -f1,2; echo > $FAIRQ_IO/o",
        "env": {"PATH": "/opt/tool:$PATH"},
        "outputs": [{"from": "o", "to": to} for to in ("~/res/a", "$HOME/res/b", "c")],
    }
    said = f"0077\n{here.directory}\n/opt/tool:/mine\n"
    assert (
        here("-c", SDK, program=sys.executable, input=json.dumps([job])).stdout == f"Success {said}"
    )
    batch = here("submit", "--wait", "-f", "-", input=json.dumps({"jobs": [job]})).stdout
    assert here("logs", batch.strip()).stdout == said
    made = (tmp_path / "res", tmp_path / "res/a", tmp_path / "res/b", here.directory / "c")
    assert [path.stat().st_mode & 0o777 for path in made] == [0o700, 0o600, 0o600, 0o600]
    assert os.listdir(here.directory) == ["c"]
    batch = here("submit", "--wait", "-f", "-", input="jobs: [{command: pwd, cwd: ~}]").stdout
    assert here("logs", batch.strip()).stdout == f"{tmp_path}\n"
    assert here("run", "--umask", "002", "umask").stdout == "0002\n"


def test_a_job_of_the_sdk_that_copies_files_still_starts_where_they_are(here):
    job = {"command": "echo > o", "outputs": [{"from": "o", "to": "batch:o"}]}
    assert here("-c", SDK, program=sys.executable, input=json.dumps([job])).stdout == "Success "


def test_exported_variables_arrive_as_they_are_and_no_token_with_them(here, shared):
    assert here("run", "echo [$MINE]").stdout == "[]\n"
    assert here("run", "--export", "HOME,MINE", "printenv", "MINE").stdout == "~/$MINE\n"
    assert here("run", "--export=ALL", "--env=MINE=own", "printenv", "MINE").stdout == "own\n"
    job = json.dumps([{"command": ["env"]}])
    everything = here("-c", SDK, "ALL", program=sys.executable, input=job).stdout
    assert "MINE=~/$MINE\n" in everything
    assert not any(text in everything for text in (shared.admin.token, "OTHERS", "FAIRQ_URL"))
    for name, said in (("FAIRQ_TOKEN", "holds a token"), ("COPY", "a token"), ("NO", "is not set")):
        assert said in here("run", "--export", name, "true").stderr
