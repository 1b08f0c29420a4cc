"""A real OpenID provider on loopback: see identity.mjs."""

import json
import re
from urllib.request import urlopen

from .processes import Deployment
from .programs import ROOT, require
from .waiting import until

CLIENT = ("--oidc-client-id", "fairq", "--oidc-client-secret", "s3:cr+t%")


class IdentityProvider(Deployment):
    def __enter__(self):
        require("node")
        library = ROOT / ".tools/oidc/node_modules/oidc-provider/lib/index.js"
        output = self.spawn("node", ROOT / "tests/support/identity.mjs", library).output
        self.url = until(lambda: re.search(r"issuer (http\S+)\n", output.read_text()))[1]
        return self

    def know(self, subject, lies=None, forged=False, refuses_userinfo=False, **claims):
        """And no one else."""
        control = {"people": {subject: claims}, "lies": lies or {}, "forged": forged}
        control["refusesUserinfo"] = refuses_userinfo
        urlopen(f"{self.url}/control", json.dumps(control).encode()).close()
