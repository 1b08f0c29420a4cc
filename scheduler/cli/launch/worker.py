"""From a worker's flags to a running worker."""

import os
import re
import signal
from contextlib import nullcontext
from functools import partial
from pathlib import Path

from ...client.login import check_token, check_url
from ...model import FairqError
from ...model.decoding import convert, parse_field
from ...model.quantities import parse_cpu, parse_duration, parse_size
from ...model.specs import Counts, Labels, check_name
from ...runtime.directories import config_directory, state_directory
from ...runtime.process import run_service, set_up_logs
from ...worker.config import SHARES, WorkerConfig
from ...worker.host import cgroups
from ...worker.host.network import host_name, parse_allowed
from ...worker.life import default_name, run_worker
from ..arguments import parse_counts, parse_pairs
from .paths import Flags, with_paths_expanded


def join(flags: Flags) -> None:
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # It is about to start anyway.
    flags = with_paths_expanded(flags)
    config = worker_config(flags, check_url(",".join(flags["url"])).split(","))
    config.token = check_token(flags["token"])
    config.lifetime, config.give_up_after = (
        flags[name] and parse_field(f"--{name}".replace("_", "-"), parse_duration, flags[name])
        for name in ("lifetime", "give_up_after")
    )
    config.spot_notice = flags["spot_notice"] and check_url(flags["spot_notice"])
    config.parent = flags["child_of"]
    set_up_logs(flags["log_json"], flags["log_debug"])
    with nullcontext(config.name) if flags["name"] else default_name(config.urls) as config.name:
        run_service(partial(run_worker, config))


def worker_config(flags: Flags, urls: list[str]) -> WorkerConfig:
    if flags["runtime"] not in ("process", "sandbox"):
        raise FairqError(f"--runtime: expected process or sandbox, not {flags['runtime']!r}")
    if not re.fullmatch(r"[\w.:%-]{0,255}", address := flags["address"] or "", re.ASCII):
        raise FairqError(f"--address takes an IP address or a host's name, not {address[:40]!r}")
    if re.fullmatch(r"[^:]*:\d*", address):
        raise FairqError(f"--address takes no port: write {address.partition(':')[0]}")
    if unknown := set(flags["share"] or ()).difference(SHARES):
        raise FairqError(f"--share: expected one of {', '.join(SHARES)}, not {min(unknown)!r}")
    private = (state_directory(), config_directory(), "/etc/fairq", flags["config"])
    labels = parse_pairs("--label", flags["label"])
    any_duration = partial(parse_duration, allow_zero=True)
    return WorkerConfig(
        urls=urls,
        token="",
        name=check_name("--name", flags["name"] or host_name()),
        directory=flags["dir"] and Path(flags["dir"]),
        cpu=parse_field("--cores", parse_cpu, flags["cores"] or f"{cgroups.usable_cores()}m"),
        memory=parse_field(
            "--memory", parse_size, flags["memory"] or f"{cgroups.usable_memory()}B"
        ),
        gpus=flags["gpus"],
        labels=convert(labels, Labels, "--label"),
        resources=convert(parse_counts("--resource", flags["resource"]), Counts, "--resource"),
        address=flags["address"],
        kill_grace=parse_field("--kill-grace", any_duration, flags["kill_grace"]) / 1000,
        linger=parse_field("--linger", any_duration, flags["linger"]) / 1000,
        log_cap=parse_field("--log-cap", parse_size, flags["log_cap"]),
        max_processes=flags["max_processes"],
        trust_users=flags["trust_users"],
        runtime=flags["runtime"],
        cgroups=not flags["no_cgroups"],
        image_aliases=parse_pairs("--image-alias", flags["image_alias"]),
        image_cache=parse_field("--image-cache", parse_size, flags["image_cache"]),
        shares=frozenset(flags["share"] or ()),
        allowed=tuple(map(parse_allowed, flags["allow_address"] or ())),
        health_check=flags["health_check"] or None,
        prolog=flags["prolog"] or None,
        epilog=flags["epilog"] or None,
        health_interval=parse_field("--health-interval", parse_duration, flags["health_interval"])
        / 1000,
        check_timeout=parse_field("--check-timeout", parse_duration, flags["check_timeout"]) / 1000,
        hidden=[os.path.abspath(str(path)) for path in (*private, *(flags["hide"] or ())) if path],
    )
