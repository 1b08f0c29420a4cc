"""`fairq user`."""

from typing import Annotated

from typer import Argument, Option

from .. import completion
from ..arguments import Text
from ..output import AsJson
from ..settings import Clear, MaxCores, MaxStorage, Weight, add_tokens, new_group, put

_COLUMNS = "name weight max_cores admin unix_user"
commands = new_group("user", "Users and their tokens.", _COLUMNS)
add_tokens(commands, "user")

User = Annotated[str, Argument(autocompletion=completion.users, show_default=False)]


@commands.command("set")
def set_user(
    name: User,
    weight: Weight = None,
    max_cores: MaxCores = None,
    max_storage: MaxStorage = None,
    is_admin: Annotated[bool | None, Option("--admin/--no-admin", show_default=False)] = None,
    unix_user: Annotated[Text, Option(help="Whom a root worker runs their jobs as.")] = None,
    clear: Clear = None,
    as_json: AsJson = False,
) -> None:
    """Create a user, or change one."""
    settings = {"weight": weight, "max_cores": max_cores, "unix_user": unix_user}
    put("user", name, clear, as_json, admin=is_admin, max_storage=max_storage, **settings)
