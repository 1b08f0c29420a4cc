import subprocess
from pathlib import Path

import pytest

from ..support.processes import ADMIN_TOKEN, FAIRQ

CHECKS = "not_a_server_error,content_type_conformance,response_schema_conformance"
# The generated calls must not wait for an hour, or lock themselves out.
CONFIG = """
[parameters]
"query.wait" = 0
"query.follow" = false
"path.token" = "000000000000"
"""


@pytest.mark.services
def test_schemathesis_finds_no_fault(deployment, tmp_path):
    admin = deployment.start_server().admin
    admin.submit({"command": "true", "group": "a", "attributes": {"k": "v"}})
    (tmp_path / "schemathesis.toml").write_text(CONFIG)
    command = [
        *(Path(FAIRQ).with_name("schemathesis"), "run", f"{deployment.url}/openapi.json"),
        *("--header", f"Authorization: Bearer {ADMIN_TOKEN}", "--checks", CHECKS),
        *("--seed", "1", "--max-examples", "10", "--phases", "fuzzing", "--no-color"),
        *("--suppress-health-check", "all", "--generation-database", "none"),
    ]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, (
        result.stdout[-6000:] + deployment.server.output.read_text()[-3000:]
    )
    deployment.assert_consistent()
