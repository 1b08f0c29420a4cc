"""A worker on each VM, which starts it from its user data."""

import asyncio
import copy
import hashlib
import shlex
import time
from dataclasses import replace
from functools import cached_property
from typing import Any

import botocore.session
from botocore.config import Config
from botocore.exceptions import ClientError
from msgspec import structs

from ..model import Json
from ..model.provisioning import INSTANCE_TYPE, Ec2, InstanceType
from .provider import OUTPUT_BYTES, Blueprint, Provider, ProviderError, Site

CLUSTER_TAG, NAME_TAG = "fairq:cluster", "fairq:instance"
PAGE_SIZE = 500
# As a `DeviceName` in `launch`, this stands for the image's own.
ROOT_DEVICE = "root"
# For how long a type that a zone had none of is tried last.
SOLD_OUT_SECONDS = 300
_CONFIG = Config(
    connect_timeout=10, read_timeout=30, retries={"mode": "standard", "max_attempts": 5}
)
# After these errors no VM was made, and another type or zone may have room.
_NO_CAPACITY = {
    *("InsufficientInstanceCapacity", "InsufficientCapacity", "InsufficientHostCapacity"),
    *("InsufficientFreeAddressesInSubnet", "UnfulfillableCapacity", "Unsupported"),
    *("SpotMaxPriceTooLow", "MaxSpotInstanceCountExceeded"),
    *("VcpuLimitExceeded", "InstanceLimitExceeded"),
}
_ENDED = ("shutting-down", "terminated")
# The script powers off only under cloud-init, so that it is safe to try by hand.
_ON_A_VM = """case $0 in /var/lib/cloud/*)
    trap 'systemctl poweroff' EXIT
    within='systemd-run --quiet --scope --property=Delegate=yes'
esac"""


def user_data(blueprint: Blueprint[Ec2], site: Site, kind: InstanceType) -> str:
    """The VM's start-up script. Its worker offers the whole VM, and has its type as a label."""
    settings, (cpu, memory, gpus) = blueprint.settings, kind.amounts
    sized = replace(
        blueprint,
        origin=structs.replace(blueprint.origin, cpu=cpu, memory=memory, gpus=gpus),
        labels=blueprint.labels | {INSTANCE_TYPE: kind.name},
    )
    command = sized.worker_command(replace(site, hidden=("/var/lib/cloud",)), ("fairq",))
    command += [f"--spot-notice={settings.notice_url}"] * settings.spot
    lines = (
        "#!/bin/sh",
        "within=",
        _ON_A_VM,
        "set -e",
        'export HOME="${HOME:-/root}"',
        settings.setup,
    )
    return "\n".join((*lines, blueprint.preamble(), f"$within {shlex.join(command)}", ""))


def _code_of(answer: Json) -> str:
    return str(answer.get("Error", {}).get("Code"))


def _not_when_sold_out(response: tuple[object, Json] | None, **_: object) -> None:
    """EC2 reports a lack of capacity as a server error, which botocore would retry."""
    if response and _code_of(response[1]) in _NO_CAPACITY:
        raise ClientError(response[1], "RunInstances")


class Ec2Provider(Provider[Ec2]):
    forgets_ended = True
    call_seconds = 300

    def __init__(self, site: Site, scope: Ec2) -> None:
        super().__init__(site, scope)
        self._sold_out_at: dict[tuple[str, str | None], float] = {}
        # The ids of new VMs that EC2 has not listed yet, by name.
        self._unlisted: dict[str, str] = {}
        self._root_devices: dict[str, str] = {}
        self._has_client = asyncio.Lock()

    @cached_property
    def _client(self) -> Any:
        session = botocore.session.Session(profile=self.scope.profile)
        client = session.create_client("ec2", self.scope.region, config=_CONFIG)
        client.meta.events.register_first("needs-retry.ec2.RunInstances", _not_when_sold_out)
        return client

    async def _call(self, method: str, **arguments: Any) -> Any:
        async with self._has_client:  # Making a client is slow, and not thread-safe.
            client = await asyncio.to_thread(getattr, self, "_client")
        return await asyncio.to_thread(getattr(client, method), **arguments)

    async def create(self, blueprint: Blueprint[Ec2]) -> None:
        settings, long_ago = blueprint.settings, time.monotonic() - SOLD_OUT_SECONDS
        places = settings.subnets or settings.zones or (None,)
        choices = [(kind, place) for kind in blueprint.origin.types for place in places]
        choices.sort(key=lambda c: self._sold_out_at.get((c[0].name, c[1]), long_ago) > long_ago)
        refusals: dict[str, list[str]] = {}
        for kind, place in choices:
            request = await self._with_root_device(self._request(blueprint, kind, place))
            try:
                made = await self._call("run_instances", **request)
            except ClientError as error:
                code = _code_of(error.response)
                if code == "InvalidParameterValue" and "architecture" in str(error):
                    code = "another architecture than the image's"
                elif code not in _NO_CAPACITY:
                    raise
                self._sold_out_at[kind.name, place] = time.monotonic()
                refusals.setdefault(code, []).append(f"{kind.name} in {place or settings.region}")
            else:
                self._unlisted[blueprint.name] = made["Instances"][0]["InstanceId"]
                return
        said = "; ".join(f"{code} for {', '.join(tried)}" for code, tried in refusals.items())
        raise ProviderError(said or "none of its instance_types is large enough")

    def _request(self, blueprint: Blueprint[Ec2], kind: InstanceType, place: str | None) -> Json:
        settings, name, cluster = blueprint.settings, blueprint.name, self.site.cluster_id
        request: Json = copy.deepcopy(settings.launch)
        request.setdefault("MetadataOptions", {}).setdefault("HttpTokens", "required")
        tags = {"Name": name} | settings.tags | {CLUSTER_TAG: cluster, NAME_TAG: name}
        listed = [{"Key": key, "Value": value} for key, value in tags.items()]
        request |= {
            "ImageId": settings.image,
            "InstanceType": kind.name,
            "MinCount": 1,
            "MaxCount": 1,
            "UserData": user_data(blueprint, self.site, kind),
            "InstanceInitiatedShutdownBehavior": "terminate",
            "TagSpecifications": [
                {"ResourceType": r, "Tags": listed} for r in ("instance", "volume")
            ],
            # So that a request which is sent again makes no second VM.
            "ClientToken": hashlib.sha256(
                f"{cluster} {name} {kind.name} {place}".encode()
            ).hexdigest(),
        }
        if settings.spot:
            request["InstanceMarketOptions"] = {"MarketType": "spot"} | settings.launch.get(
                "InstanceMarketOptions", {}
            )
        # EC2 takes neither a subnet nor security groups beside a network interface.
        for interface in (interfaces := request.get("NetworkInterfaces", ())):
            if settings.subnets:
                interface["SubnetId"] = place
            if groups := settings.launch.get("SecurityGroupIds"):
                interface.setdefault("Groups", groups)
                request.pop("SecurityGroupIds", None)
        if settings.subnets:
            request |= {} if interfaces else {"SubnetId": place}
        elif place:
            request["Placement"] = request.get("Placement", {}) | {"AvailabilityZone": place}
        return request

    async def _with_root_device(self, request: Json) -> Json:
        """The root device's name depends on the image, and any other would add a second disk."""
        for mapping in request.get("BlockDeviceMappings", ()):
            if mapping.get("DeviceName") == ROOT_DEVICE:
                if (image := request["ImageId"]) not in self._root_devices:
                    found = (await self._call("describe_images", ImageIds=[image]))["Images"]
                    if not found:
                        raise ProviderError(f"there is no image {image}")
                    self._root_devices[image] = found[0]["RootDeviceName"]
                mapping["DeviceName"] = self._root_devices[image]
        return request

    async def _described(self, name: str = "*") -> list[tuple[str, Json]]:
        """This cluster's VMs, each with its instance's name."""
        tags = {CLUSTER_TAG: self.site.cluster_id, NAME_TAG: name}
        filters = [{"Name": f"tag:{key}", "Values": [value]} for key, value in tags.items()]
        found, asked = [], {"Filters": filters, "MaxResults": PAGE_SIZE}
        while asked.get("NextToken", True):
            page = await self._call("describe_instances", **asked)
            found += [vm for reservation in page["Reservations"] for vm in reservation["Instances"]]
            asked["NextToken"] = page.get("NextToken")
        return [(next(t["Value"] for t in vm["Tags"] if t["Key"] == NAME_TAG), vm) for vm in found]

    async def list(self) -> dict[str, str | None]:
        listed: dict[str, str | None] = {}
        delays = {}
        for name, vm in await self._described():
            self._unlisted.pop(name, None)
            state, why = vm["State"]["Name"], vm.get("StateReason", {}).get("Message")
            if state in _ENDED:
                listed.setdefault(
                    name, f"its VM {vm['InstanceId']} is {state}: {why or 'for no given reason'}"
                )
            else:
                listed[name], delays[name] = None, f"its VM {vm['InstanceId']} is {state}"
        self.delays = delays
        return listed

    async def delete(self, name: str) -> None:
        """A VM that EC2 does not know yet appears in a later list, and is deleted then."""
        ids = {
            vm["InstanceId"]
            for _, vm in await self._described(name)
            if vm["State"]["Name"] not in _ENDED
        }
        for vm_id in ids.union(filter(None, [self._unlisted.pop(name, None)])):
            try:
                await self._call("terminate_instances", InstanceIds=[vm_id])
            except ClientError as error:
                if _code_of(error.response) != "InvalidInstanceID.NotFound":
                    raise

    async def _console_of(self, vm_id: str) -> Any:
        """Without `Latest` it is as of the last boot or halt, but only Nitro types have that."""
        try:
            return await self._call("get_console_output", InstanceId=vm_id, Latest=True)
        except ClientError as error:
            if _code_of(error.response) != "UnsupportedOperation":
                raise
            return await self._call("get_console_output", InstanceId=vm_id)

    async def output(self, name: str) -> bytes:
        said = ""
        for _, vm in await self._described(name):
            console = await self._console_of(vm["InstanceId"])
            what = f"{vm['InstanceType']} in {vm['Placement']['AvailabilityZone']}"
            said += f"VM {vm['InstanceId']}, {what}, is {vm['State']['Name']}\n"
            said += console.get("Output", "")[-OUTPUT_BYTES:]
        return said.encode(errors="replace")
