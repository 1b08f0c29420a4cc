"""A throwaway cluster, on which three users compress and checksum Python's standard library."""

import json
import os
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path

FAIRQ = str(Path(sys.executable).with_name("fairq"))
LIBRARY = Path(sysconfig.get_path("stdlib"))
CORES = 8
PARTS = 48
# Each user's weight, and the module that they compress with.
USERS = {"alice": (1, "gzip"), "bob": (1, "bz2"), "carol": (2, "lzma")}

COMPRESS = """
import hashlib, importlib, os, pathlib, sys
codec, rank = importlib.import_module(sys.argv[1]), int(os.environ["FAIRQ_RANK"])
names = pathlib.Path("../files").read_text().splitlines()[rank :: int(os.environ["FAIRQ_COUNT"])]
data = b"".join(pathlib.Path(name).read_bytes() for name in names)
packed = codec.compress(data)
assert codec.decompress(packed) == data
summary = f"{len(names)} {len(data)} {len(packed)} {hashlib.sha256(data).hexdigest()}"
pathlib.Path(f"{rank:03}.part").write_text(summary)
"""
SUM_UP = """
import hashlib, pathlib
parts = [path.read_text().split() for path in sorted(pathlib.Path().glob("*.part"))]
files, size, packed = (sum(int(part[column]) for part in parts) for column in range(3))
checksum = hashlib.sha256("".join(part[3] for part in parts).encode()).hexdigest()[:16]
print(f"{files} files, {size / 1e6:.1f} MB to {packed / 1e6:.1f} MB, checksum {checksum}")
"""


def fairq(*arguments, token=None, stdin=None):
    env = os.environ | ({"FAIRQ_TOKEN": token} if token else {})
    return subprocess.check_output([FAIRQ, *arguments], env=env, input=stdin, text=True).rstrip()


def show(*arguments):
    print(f"\n$ fairq {' '.join(arguments)}", flush=True)
    print(fairq(*arguments), flush=True)


def submit_for(user, home):
    weight, codec = USERS[user]
    fairq("user", "set", user, "--weight", str(weight), "--json")
    (home / user).mkdir()
    python, here = [sys.executable, "-c"], {"cwd": str(home / user)}
    jobs = [
        {"name": "compress", "command": [*python, COMPRESS, codec], "count": PARTS, **here},
        {"name": "sum up", "command": [*python, SUM_UP], "after": ["compress"], **here},
    ]
    batch = json.dumps({"name": codec, "jobs": jobs})
    return fairq("submit", "-f", "-", token=fairq("user", "token", user), stdin=batch)


def demonstrate(home):
    files = [path for path in sorted(LIBRARY.rglob("*.py")) if "site-packages" not in path.parts]
    (home / "files").write_text("\n".join(map(str, files)))
    print(f"Three users compress the {len(files)} source files of Python's standard library.")
    print(
        f"The cluster has {CORES} cores, and is frozen until all three have submitted.", flush=True
    )
    fairq("freeze", "--json")
    batches = {user: submit_for(user, home) for user in USERS}
    show("shares")
    print("\n$ fairq unfreeze", flush=True)
    fairq("unfreeze", "--json")
    show("shares")
    fairq("wait", "--json", *batches.values())
    show("list", "--all-users")
    print()
    results = {user: fairq("logs", f"{batch}.{PARTS + 1}") for user, batch in batches.items()}
    for user, result in results.items():
        print(f"{user:6}{USERS[user][1]:5} {result}")
    if len({result.split()[-1] for result in results.values()}) != 1:
        sys.exit("the checksums differ")
    show("admin", "check")


def main():
    with tempfile.TemporaryDirectory(prefix="fairq-demo-") as name:
        home = Path(name)
        for variable in [variable for variable in os.environ if variable.startswith("FAIRQ_")]:
            del os.environ[variable]
        os.environ.update(XDG_CONFIG_HOME=name, XDG_STATE_HOME=name)
        with (home / "log").open("w") as log:
            command = [FAIRQ, "up", "--port", "0", "--cores", str(CORES), "--trust-users"]
            cluster = subprocess.Popen(command, stderr=log)
        try:
            while " joined " not in (said := (home / "log").read_text()):
                if cluster.poll() is not None:
                    sys.exit(said)
                time.sleep(0.05)
            demonstrate(home)
        finally:
            cluster.terminate()
            cluster.wait()


if __name__ == "__main__":
    main()
