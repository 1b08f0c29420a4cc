"""The variables that a job inherits from its submitter, as --export chooses them."""

import os
import re
import sys

from ..client.own_process import exportable, is_text
from ..model.variables import OPENMP, OTHER_THREADS
from ..runtime import ulimits
from .options import Options
from .talking import Refusal, command_name, say

Variables = dict[str, str]

LOGIN_SECONDS = 60
# An srun outside a job starts one inside with this argument, followed by a file's name.
HANDED_OVER = "--fairq-from="
# Under --exclusive a job holds all of a node's GPUs, and its steps get as many as it asked for.
GPUS_ASKED = "FAIRQ_GPUS_ASKED"
# A job that is submitted from within another must not inherit these.
_OF_AN_ALLOCATION = re.compile(
    r"SLURMD_\w+|SLURM_(JOB_?\w+|ARRAY_\w+|STEP\w+|(CPUS|GPUS|MEM|NTASKS|TASKS)(_\w+)?|N?PROC\w+"
    r"|NNODES|NODE\w+|LOCALID|GTIDS|RESTART_COUNT|SUBMIT_\w+|TASK_PID|EXPORT_ENV|DISTRIBUTION"
    r"|LABELIO|OVERCOMMIT|UMASK|LAUNCH_\w+|SRUN_\w+|GET_USER_ENV)"
)


is_of_a_rank = re.compile(r"PMI_(FD|RANK|SIZE|JOBID)$|PMIX_(NAMESPACE|RANK|SERVER_\w+)$").match


def of_step(number: object) -> str:
    """The variable that the tasks of this step have, by which a signal finds them."""
    return f"FAIRQ_STEP_{number}"


def default_thread_counts(own: Variables) -> list[str]:
    """The variables that still have the worker's default, which is for all of the job's cores."""
    cores = own.get("FAIRQ_CPU")
    return [name for name in (*OPENMP, *OTHER_THREADS) if cores and own.get(name) == cores]


def propagated_limits(options: Options) -> str:
    names = set((options.get("propagate") or "ALL").upper().split(","))
    if names - {"ALL", "NONE", "CPU", "NPROC", *ulimits.NAMES}:
        raise Refusal(f"Invalid --propagate specification: {options['propagate']}")
    return ulimits.own_limits(name for name in ulimits.NAMES if names & {name, "ALL"})


def own_variables() -> Variables:
    """This process's variables, without the LC_CTYPE that Python adds in the C locale."""
    with open("/proc/self/environ", "rb") as file:
        is_given = b"\0LC_CTYPE=" in b"\0" + file.read()
    return {name: value for name, value in os.environ.items() if is_given or name != "LC_CTYPE"}


def chosen(export: str, own: Variables) -> tuple[bool, Variables]:
    """Whether --export has ALL, and the variables that it names."""
    items, named = re.findall(r"""(?:[^,"']|"[^"]*"|'[^']*'|["'])+""", export), Variables()
    for item in items:
        name, has_value, value = item.strip().partition("=")
        if has_value:
            named[name] = re.sub(r"""^(["'])(.*)\1$""", r"\2", value, flags=re.DOTALL)
        elif name in own:
            named[name] = own[name]
    return not items or "ALL" in (item.strip().upper() for item in items), named


def exported_variables(options: Options, token: str) -> Variables:
    own = own_variables()
    has_all, named = chosen(export := options.get("export", "ALL"), own)
    if "export-file" in options:
        has_all, named = False, _from_file(options["export-file"])
    variables = {n: v for n, v in own.items() if has_all or n.startswith("SLURM_")}
    left_out = {*default_thread_counts(own), *filter(is_of_a_rank, own)}
    variables = {name: value for name, value in variables.items() if name not in left_out}
    is_bare = (
        export.upper() == "NIL" or "export-file" in options or command_name() in ("srun", "salloc")
    )
    if "get-user-env" in options or not (has_all or is_bare):
        variables = _of_a_login(own) | variables
    kept = exportable(variables, token)
    if "TMPDIR" in variables and "FAIRQ_IO" not in own:
        kept.append("TMPDIR")
    variables = {name: variables[name] for name in kept if not _OF_AN_ALLOCATION.fullmatch(name)}
    for name in named.keys() - exportable(named, token) - {"TMPDIR"}:
        say(f"warning: fairq does not export {name}")
        del named[name]
    variables |= named | ({"SLURM_EXPORT_ENV": export} if "export" in options else {})
    for name in [name for name, value in variables.items() if not is_text(name + value)]:
        say(f"warning: fairq does not export {name!r}, which is not UTF-8")
        del variables[name]
    return _with_our_commands(variables) | {ulimits.VARIABLE: propagated_limits(options)}


def _with_our_commands(variables: Variables) -> Variables:
    """Put fairq's commands on the PATH, or the job might find Slurm's own srun, or none."""
    directory = os.path.dirname(os.path.abspath(sys.argv[0]))
    path = variables.get("PATH", os.defpath)
    if os.path.exists(f"{directory}/srun") and directory not in path.split(os.pathsep):
        variables["PATH"] = f"{directory}{os.pathsep}{path}"
    return variables


def _pairs(content: bytes) -> Variables:
    pairs = (os.fsdecode(item).partition("=") for item in content.split(b"\0"))
    return {name: value for name, has_value, value in pairs if name and has_value}


def _from_file(name: str) -> Variables:
    with open(int(name) if name.isdigit() else name, "rb") as file:
        return _pairs(file.read())


def _of_a_login(own: Variables) -> Variables:
    """The variables of a login shell. Slurm logs in on the node for these, and fairq does so
    here."""
    import subprocess

    start: Variables = {
        name: own[name] for name in ("HOME", "USER", "LOGNAME", "SHELL") if name in own
    }
    shell = start.get("SHELL", "") if start.get("SHELL", "").endswith(("bash", "zsh")) else "bash"
    try:
        said = subprocess.run(
            [shell, "-l", "-c", "printf '\\0'; /usr/bin/env -0"],
            env=start,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=LOGIN_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise Refusal("a login shell, from which --export takes the rest, did not end") from None
    return _pairs(said.stdout.partition(b"\0")[2])
