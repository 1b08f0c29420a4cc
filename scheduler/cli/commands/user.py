"""`fairq user`."""

from typing import Annotated

from typer import Argument, Option, Typer

from .. import completion
from ..arguments import given
from ..output import AsJson
from ..settings import (
    Clear,
    MaxCores,
    Weight,
    add_list_and_delete,
    add_token_commands,
    put_settings,
)

commands = Typer(name="user", help="Users and their tokens.", no_args_is_help=True)

User = Annotated[str, Argument(autocompletion=completion.users, show_default=False)]


@commands.command("set")
def set_user(
    name: User,
    weight: Weight = None,
    max_cores: MaxCores = None,
    is_admin: Annotated[bool | None, Option("--admin/--no-admin", show_default=False)] = None,
    unix_user: Annotated[str | None, Option(help="Whom a root worker runs their jobs as.")] = None,
    clear: Clear = None,
    as_json: AsJson = False,
) -> None:
    """Create a user, or change one."""
    patch = given(weight=weight, max_cores=max_cores, admin=is_admin, unix_user=unix_user)
    put_settings("user", name, patch, clear, as_json)


add_list_and_delete(commands, "user", "name weight max_cores admin unix_user")
add_token_commands(commands, "user")
