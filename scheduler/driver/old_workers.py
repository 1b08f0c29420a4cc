"""A spec as a worker of 0.1.0 can run it. The command line sends a `umask` with every job on a
shared file system, so jobs could not simply wait for a newer worker. A shell stands in for it."""

import re
import shlex

import msgspec

from ..model.quantities import parse_cpu
from ..model.specs import JobSpec
from ..model.variables import OF_EVERY_JOB, expand_value
from ..text.commands import DEFAULT_SHELL, invocation_of
from ..text.places import fixed_directory

_MAY_DIFFER = re.compile(
    rb'"(?:shell|arguments|umask|exported|env|timeout|cpu|cwd|after_until|after_each'
    rb'|max_running|resources|instances|avoid_instances)":|#!|&>'
)
_SCRIPT_TO_DESCRIPTOR = 'f=$(mktemp) && printf %s "$1" > "$f" && exec 9< "$f" && rm "$f" && shift'
_decode = msgspec.json.Decoder(JobSpec).decode


def for_old_worker(encoded: bytes) -> bytes:
    if not _MAY_DIFFER.search(encoded):
        return encoded
    spec = _decode(encoded)
    env, steps = _environment(spec)
    # An image that is given a list of words may have no shell.
    if spec.umask and (isinstance(spec.command, str) or not spec.image):
        steps.append(f"umask {spec.umask}")
    argv, script, arguments = invocation_of(spec.command, spec.shell, spec.arguments)
    if script is not None:
        argv = [script, *argv, "/dev/fd/9", *arguments]
        steps.append(_SCRIPT_TO_DESCRIPTOR)
    if steps:
        argv = [DEFAULT_SHELL, "-c", " && ".join([*steps, 'exec "$@"']), "sh", *argv]
    spec.command, spec.env, spec.cpu = argv, env, f"{parse_cpu(spec.cpu)}m"
    spec.cwd = fixed_directory(spec) or spec.cwd
    spec.timeout = spec.timeout_seconds
    spec.shell, spec.arguments, spec.umask, spec.exported = None, (), None, None
    spec.after_until, spec.after_each, spec.max_running, spec.resources = None, (), None, None
    spec.instances = spec.avoid_instances = ()
    return msgspec.json.encode(spec)


def _environment(spec: JobSpec) -> tuple[dict[str, str], list[str]]:
    """The variables that are known here, and the commands that set the rest."""
    exported, own = spec.exported or {}, spec.env or {}
    env, commands = dict(exported), []

    def lookup(name: str) -> str | None:
        if name in OF_EVERY_JOB or not (name in exported or name.startswith("FAIRQ_")):
            return f"\0{name}\0"
        return exported.get(name)

    for name, value in own.items():
        pieces = (value if spec.hail else expand_value(name, value, lookup)).split("\0")
        if len(pieces) == 1:
            env[name] = pieces[0]
        elif name.isascii() and name.isidentifier():
            words = (f'"${p}"' if index % 2 else shlex.quote(p) for index, p in enumerate(pieces))
            commands.append(f"export {name}={''.join(words)}")
        else:
            env[name] = value
    return env, commands
