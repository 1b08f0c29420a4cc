"""`fairq`, with a local provider that times out after creating, lists late, and fails its first
delete. With FAULT=hang, a creation takes effect and then never returns."""

import asyncio
import os
from collections import Counter

from fairq.cli.main import main
from fairq.driver.chores import provisioning
from fairq.providers.local import LocalProvider


class Faulty(LocalProvider):
    calls = Counter()

    async def create(self, blueprint):
        await super().create(blueprint)
        if os.environ.get("FAULT") == "hang":
            await asyncio.Event().wait()
        self.calls["create"] += 1
        if self.calls["create"] == 1:
            raise TimeoutError

    async def list(self):
        listed = await super().list()
        self.calls.update(("list", name) for name in listed)
        return {name: ending for name, ending in listed.items() if self.calls["list", name] > 2}

    async def delete(self, name):
        self.calls["delete", name] += 1
        if self.calls["delete", name] == 1:
            raise ConnectionResetError
        await super().delete(name)


provisioning.open_provider = Faulty
provisioning.DELETE_AGAIN_MS = 200
main()
