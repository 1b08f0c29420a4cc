"""The options of sbatch, srun and salloc, and the variables that stand for them."""

import os
import re
from collections.abc import Callable
from typing import TypeVar

from .options import Options, Table, listed, unsupported
from .talking import Refusal, check_clusters, fatal

T = TypeVar("T")

_HONOURED = """h:help A:account= b:begin= D:chdir= M:clusters= comment= C:constraint= cpus-per-gpu=
    c:cpus-per-task= d:dependency= m:distribution= x:exclude= exclusive[=] G:gpus= gpus-per-node=
    gpus-per-task= gres= H:hold J:job-name= L:licenses= mem= mem-per-cpu= mem-per-gpu= mincpus=
    nice[=] F:nodefile= w:nodelist= N:nodes= n:ntasks= ntasks-per-gpu= ntasks-per-node=
    tasks-per-node= O:overcommit mail-type= mail-user= p:partition= Q:quiet signal= t:time=
    q:qos= reservation= propagate[=] tres-per-task="""
_IGNORED = """acctg-freq= contiguous S:core-spec= cores-per-socket= cpu-freq= delay-boot=
    B:extra-node-info= gpu-bind= gpu-freq= gres-flags= hint= mcs-label=
    mem-bind= network= k:no-kill[=] ntasks-per-core= ntasks-per-socket= s:oversubscribe power=
    prefer= priority= profile= reboot sockets-per-node= spread-job
    switches= thread-spec= threads-per-core= time-min= tmp= use-min-nodes wckey="""
_REFUSED = "bb= bbf= cluster-constraint= container= deadline= gid= gpus-per-socket= uid="
_STREAMS = "e:error= i:input= o:output= open-mode= export= test-only"

SBATCH = Table(
    f"""{_HONOURED} {_STREAMS} a:array= export-file= get-user-env[=] ignore-pbs kill-on-invalid-dep=
    no-requeue parsable requeue W:wait wait-all-nodes= wrap=""",
    _IGNORED,
    f"{_REFUSED} batch=",
)
SRUN = Table(
    f"""{_HONOURED} {_STREAMS} X:disable-status exact I:immediate[=] jobid= K:kill-on-bad-exit[=]
    l:label mpi= multi-prog overlap E:preserve-env pty quit-on-interrupt r:relative= u:unbuffered
    W:wait= whole""",
    f"{_IGNORED} accel-bind= cpu-bind= cpu_bind= msg-timeout= slurmd-debug= T:threads=",
    f"""{_REFUSED} bcast[=] epilog= het-group= Z:no-allocate prolog= resv-ports[=]
    task-epilog= task-prolog= x11[=]""",
)
SALLOC = Table(
    f"{_HONOURED} I:immediate[=] no-bell no-shell wait-all-nodes=",
    f"{_IGNORED} bell K:kill-command[=]",
    f"{_REFUSED} x11[=]",
)

_ALIASES = {"tasks-per-node": "ntasks-per-node", "cpu_bind": "cpu-bind"}
# The variables that are not named after their options.
_VARIABLES = {
    "array": "ARRAY_INX",
    "mem": "MEM_PER_NODE",
    "time": "TIMELIMIT",
    "label": "LABELIO",
    "kill-on-bad-exit": "KILL_BAD_EXIT",
    "mpi": "MPI_TYPE",
    "unbuffered": "UNBUFFEREDIO",
}
_FROM_VARIABLES = """account array clusters constraint container cpus-per-gpu distribution error
    exclusive export get-user-env gpu-bind gpus gpus-per-node gpus-per-task gres hint ignore-pbs
    input job-name mem mem-per-cpu mem-per-gpu no-requeue open-mode output overcommit partition qos
    requeue reservation signal time wait"""
_FOR_STEPS = """cpu-bind distribution exact gpus-per-task kill-on-bad-exit label mpi ntasks
    ntasks-per-node open-mode overcommit overlap unbuffered"""
MPI_TYPES = ("none", "pmi2", "pmix")
MEMORY = ("mem", "mem-per-cpu", "mem-per-gpu")
_RIVALS = (MEMORY, ("requeue", "no-requeue"), ("cpus-per-task", "cpus-per-gpu"))
# With these values, an option asks for what fairq does anyway.
_NO_MATTER = {"none", "no", "q", "quiet", "quiet,none"}


def from_variables(prefix: str, table: Table, for_step: bool = False) -> Options:
    """The options that are set by variables, such as SBATCH_PARTITION."""
    known, options = {*table.honoured, *table.ignored, *table.refused}, Options()
    for name in known.intersection((_FOR_STEPS if for_step else _FROM_VARIABLES).split()):
        variable = prefix + _VARIABLES.get(name, name.upper().replace("-", "_"))
        if (value := os.environ.get(variable)) is not None:
            if table.takes_value(name) and value:
                options[name] = value
            elif not table.takes_value(name) and value.lower() not in ("0", "no"):
                options[name] = ""
    return options


def merged(table: Table, *layers: Options, is_quiet: bool = False) -> Options:
    """Each layer overrides those before it. It refuses, or warns of, what is not honoured."""
    options = Options()
    for layer in layers:
        if sum(name in layer for name in MEMORY) > 1:
            raise fatal("--mem, --mem-per-cpu, and --mem-per-gpu are mutually exclusive.")
        for name, value in (_of_tres(layer) | layer).items():
            for rival in (rival for rivals in _RIVALS if name in rivals for rival in rivals):
                options.pop(rival, None)
            options[_ALIASES.get(name, name)] = value
    for name in ("cpu-bind", "gpu-bind", "mem-bind", "mail-type"):
        if options.get(name, "").lower() in _NO_MATTER:
            del options[name]
    _check_values(options)
    if not is_quiet:
        table.check(options)
    return options


def _of_tres(options: Options) -> Options:
    """The older options that say what --tres-per-task does."""
    older = Options()
    for item in listed(options, "tres-per-task"):
        if not (match := re.fullmatch(r"(cpu|gres[/:]gpu)[:=](.+)", item)):
            raise unsupported(f"--tres-per-task={item}")
        older[f"{match[1][-3:]}s-per-task"] = match[2].replace("=", ":")
    return older


def _check_values(options: Options) -> None:
    if re.sub(r"(?<=pmix)_v\d$", "", options.get("mpi", "none")) not in MPI_TYPES:
        raise Refusal(f"invalid MPI type '{options['mpi']}', --mpi=list for acceptable types")
    check_clusters(options.get("clusters"))
    if (binding := options.get("gpu-bind", "closest")).removeprefix("verbose,") != "closest":
        raise unsupported(f"--gpu-bind={binding}")
    layout = options.get("distribution", "*")
    if layout.replace(",", ":").partition(":")[0].lower() not in ("*", "block", "cyclic"):
        raise unsupported(f"--distribution={layout}")
    if options.get("open-mode", "a")[:1].lower() not in ("a", "t"):
        raise invalid("open-mode")


def invalid(name: str) -> Refusal:
    return Refusal(f"Invalid --{name} specification", code=255)


def parsed(name: str, parse: Callable[[str], T], text: str) -> T:
    """Parse the value of the option `name`, or refuse it in Slurm's words."""
    try:
        return parse(text)
    except ValueError:
        raise invalid(name) from None


def number(options: Options, name: str, least: int = 1) -> int | None:
    if (text := options.get(name)) is None:
        return None
    digits = text.strip().removeprefix("-").removeprefix("+")
    if not (digits.isascii() and digits.isdigit() and len(digits) < 10 and int(text) >= least):
        raise Refusal(f'Invalid numeric value "{text}" for --{name}.')
    return int(text)
