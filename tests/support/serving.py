"""A whole server in the test's own event loop, so that its work can be counted."""

import asyncio
from contextlib import asynccontextmanager

import aiohttp

from fairq.server.start import run_server
from fairq.server.term import ServerConfig


class Served:
    """`statements` has the name of each one that has ended."""

    def __init__(self, server, session):
        self.services, self.session, self.url = server.node.services, session, server.url
        self.statements, self._tokens = [], {"admin": "admin"}
        self.services.database.observe = lambda query, _: self.statements.append(query)

    async def add_user(self, name, **settings):
        await self.call("admin", "PUT", f"/users/{name}", settings)
        minted = await self.call("admin", "POST", f"/users/{name}/tokens")
        self._tokens[name] = minted["token"]
        return minted

    def send(self, user, method, path, body=None, **options):
        headers = {"Authorization": f"Bearer {self._tokens[user]}"} | options.pop("headers", {})
        return self.session.request(method, f"/api/v1{path}", json=body, headers=headers, **options)

    async def call(self, user, method, path, body=None, **options):
        async with self.send(user, method, path, body, **options) as response:
            assert response.status < 300, await response.text()
            return await response.json()

    async def submit(self, user, *jobs, **fields):
        body = {"jobs": [{"command": "x", **job} for job in jobs], **fields}
        return (await self.call(user, "POST", "/batches", body))["id"]


async def eventually(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.01)


@asynccontextmanager
async def serving(directory, db):
    async with (
        run_server(ServerConfig(directory, port=0, db=db, admin_token="admin")) as server,
        aiohttp.ClientSession(server.url, connector=aiohttp.TCPConnector(limit=0)) as session,
    ):
        yield Served(server, session)
