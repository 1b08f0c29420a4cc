"""Brings a database's schema up to date, from sql/migrations.

MySQL commits each statement of one by itself, so every statement must be safe to run again. Adding
an index or one column is. A step in Python changes only rows, and so is one transaction.
"""

import re
from functools import cache
from string import Template

from . import migration_0008
from .database import Database, SchemaError
from .queries import read_sql_files, without_comments

_STEPS_IN_PYTHON = {8: migration_0008.migrate}
_TABLE = re.compile(r"CREATE TABLE IF NOT EXISTS (\w+)")
_VERSIONS = "CREATE TABLE IF NOT EXISTS schema_versions (version INTEGER NOT NULL PRIMARY KEY)"


def _scripts() -> dict[int, str]:
    return {int(name[:4]): text for name, text in read_sql_files("migrations").items()}


@cache
def newest_version() -> int:
    return max(_scripts())


async def migrate(database: Database) -> None:
    scripts = _scripts()
    async with database.transaction() as transaction:
        tables = {name for (name,) in await transaction.run_ddl(database.list_tables)}
        taken = tables.intersection(_TABLE.findall("".join(scripts.values())))
        if taken and "schema_versions" not in tables:
            cause = f"has a table {min(taken)} that fairq did not make"
            raise SchemaError(f"database {database.name} {cause}: use an empty one")
        await transaction.run_ddl(_VERSIONS)
        [(current,)] = await transaction.run_ddl(
            "SELECT COALESCE(MAX(version), 0) FROM schema_versions"
        )
    if current > max(scripts):
        raise SchemaError(
            f"database {database.name} has schema version {current}, and this fairq knows only "
            f"up to {max(scripts)}: upgrade fairq"
        )
    for version in sorted(version for version in scripts if version > current):
        script = Template(without_comments(scripts[version])).substitute(database.spellings)
        async with database.transaction() as transaction:
            for statement in filter(str.strip, script.split(";\n")):
                await transaction.run_ddl(statement)
            if version in _STEPS_IN_PYTHON:
                await _STEPS_IN_PYTHON[version](transaction)
            await transaction.run_ddl(f"INSERT INTO schema_versions VALUES ({version})")
