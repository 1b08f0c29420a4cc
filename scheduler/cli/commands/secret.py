"""`fairq secret`."""

import re
import sys
from pathlib import Path

import typer

from ...client.own_process import is_text
from ...model import FairqError
from ...text.reading import read_text
from ..settings import Name, new_group, put

commands = new_group("secret", "Your values that jobs get as variables.", "name changed_at")


@commands.add(name="set")
def set_secret(name: Name) -> None:
    """Store a secret. It is asked for, or read from standard input less one final newline.

    For example: fairq secret set API_KEY < key.txt
    """
    if sys.stdin.isatty():
        value = typer.prompt("Value", hide_input=True, err=True)
    else:
        value = re.sub(r"\r?\n\Z", "", read_text(Path("-")))
    if "\0" in value or not is_text(value):  # Checked here, as the usual error quotes the value.
        raise FairqError("a secret must be UTF-8 text, with no NUL")
    put("secret", name, None, value=value)
