"""A real S3 server on loopback: SeaweedFS, with a key for everything, and `blind` only to write."""

import json
from contextlib import contextmanager

import s3fs

from .processes import Deployment
from .programs import program, require
from .waiting import free_port, listens, until

KEY, SECRET = "test-key", "test-secret-0123456789"


@contextmanager
def s3_server(directory):
    """Gives the variables that lead to it, and a client. It has the bucket `data`."""
    require("weed")
    with Deployment(directory) as processes:
        credentials = [{"accessKey": KEY, "secretKey": SECRET}]
        identity = {"name": "test", "credentials": credentials, "actions": ["Admin"]}
        blind = {"name": "blind", "actions": ["Write"]}
        blind["credentials"] = [{"accessKey": "blind", "secretKey": SECRET}]
        (config := directory / "s3.json").write_text(json.dumps({"identities": [identity, blind]}))
        ports = {
            f"{part}.port{kind}": free_port()
            for part in ("master", "volume", "filer", "s3")
            for kind in ("", ".grpc")
        }
        processes.spawn(
            *(program("weed"), "server", "-s3", f"-dir={directory}", f"-s3.config={config}"),
            *("-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"),
            *("-s3.port.iceberg=0", "-master.raftHashicorp", "-master.volumeSizeLimitMB=256"),
            "-volume.max=100",
            *(f"-{name}={port}" for name, port in ports.items()),
            cwd=directory,
        )
        until(lambda: listens(ports["s3.port"]))
        url = f"http://127.0.0.1:{ports['s3.port']}"
        client = s3fs.S3FileSystem(
            key=KEY, secret=SECRET, endpoint_url=url, use_listings_cache=False
        )
        client.mkdir("data")
        env = {"AWS_ENDPOINT_URL": url, "AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET}
        yield env | {"AWS_EC2_METADATA_DISABLED": "true"}, client
