"""`fairq user`."""

from typing import Annotated, Any

from typer import Option

from ...client.connection import Json
from .. import completion
from ..arguments import Text
from ..output import say
from ..patience import connect
from ..settings import Clear, change, named, new_group, path_of, put, share_flags
from .token import add_tokens

_COLUMNS = (
    "name weight max_cores admin unix_user max_gpus max_running default_project require_project"
    " disabled"
)
commands = new_group("user", "Users and their tokens.", _COLUMNS)
add_tokens(commands, "user")

User = Annotated[str, named("user")]


@commands.add(share_flags, name="set")
def set_user(
    name: User,
    admin: Annotated[
        bool | None, Option("--admin/--no-admin", help="Whether they are an admin.")
    ] = None,
    unix_user: Annotated[Text, Option(help="Whom a root worker runs their jobs as.")] = None,
    default_project: Annotated[
        Text, Option(help="For their batches that name none.", autocompletion=completion.projects)
    ] = None,
    require_project: Annotated[
        bool | None, Option(help="Keep them out of the project default.", show_default=False)
    ] = None,
    subject: Annotated[Text, Option(help="Who signs on as them: ISSUER#SUB.")] = None,
    clear: Clear = None,
    **flags: Any,
) -> None:
    """Create a user, or change one.

    For example: fairq user set ann --unix-user ann
    """
    flags |= {"default_project": default_project, "require_project": require_project}
    flags["subject"] = subject
    user = put("user", name, clear, admin=admin, unix_user=unix_user, **flags)
    if default_project and default_project != "default" and not user["admin"]:
        members = connect().get(path_of("project", default_project))["members"]
        if name not in members:
            say(f"{name} is not in it yet: fairq project set {default_project} --add-member {name}")


def _set_disabled(name: str, disabled: bool, message: str) -> Json:
    connect().get(path := path_of("user", name))  # Or a mistyped name would become a user.
    return change("PUT", path, message, {"disabled": disabled})


@commands.add()
def disable(name: User) -> None:
    """Cut a user off: their tokens, sign-on and schedules stop, and their jobs are cancelled.

    For example: fairq user disable ann
    """
    if made := _set_disabled(name, True, f"disabled user {name}")["tokens_for_others"]:
        say(
            f"{made} tokens that {name} made for others go on. To end those too, revoke each of "
            f"`fairq user tokens {name}`"
        )


@commands.add()
def enable(name: User) -> None:
    """Undo `disable`. Cancelled jobs stay so, and can be retried.

    For example: fairq user enable ann
    """
    _set_disabled(name, False, f"enabled user {name}")
