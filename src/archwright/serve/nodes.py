"""Joins machines into one server: finds this one's rank and link, and compares the machines."""

import json
import math
import re
import socket
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from ipaddress import IPv4Address
from pathlib import Path
from typing import Any

import psutil

from archwright.core import progress
from archwright.core.errors import ArchwrightError, InputError
from archwright.core.files import digest_of
from archwright.core.secrets import MASK, is_secret_name, mask
from archwright.core.text import listed
from archwright.engine.arguments import LOCAL_OPTIONS, options_in
from archwright.engine.other_models import file_digest, with_folders
from archwright.engine.request import ModelRequest
from archwright.engine.settings import ServerSettings
from archwright.engine.weights import content_of
from archwright.environment.layout import Runtime

WAIT_SECONDS = 3600
_PORT = 29501
_MAX_BYTES = 1 << 20
_OWN_OPTIONS = re.compile(r"model|(.+[.-])?revision|gpu-memory-utilization")
"""The content stands for a name and a revision, and each machine has its own free memory."""

Description = dict[str, str]


class NoAddressError(InputError):
    """This machine has none of the addresses, perhaps because its link is not up yet."""


@dataclass(frozen=True)
class Node:
    addresses: tuple[str, ...]
    """The address of every machine, the one that answers requests first."""
    rank: int
    interface: str
    rdma_devices: tuple[str, ...]

    def options(self, request: ModelRequest) -> dict[str, object]:
        """The options for vLLM's own multi-node launcher."""
        count, own = len(self.addresses), request.options
        options = {"nnodes": count, "node-rank": self.rank, "master-addr": self.addresses[0]}
        if clashing := options.keys() & own.keys():
            raise InputError(f"--nodes sets --{min(clashing)}, so leave that out")
        if not any(name.endswith("-parallel-size") for name in own):
            options["tensor-parallel-size"] = count
        if request.files and request.files.listing:
            # The machines must load what they have compared, even if the repository moves on.
            options["revision"] = request.files.listing.commit
        return options | ({"headless": True} if self.rank else {})

    @property
    def variables(self) -> dict[str, str]:
        found = {
            "VLLM_HOST_IP": self.addresses[self.rank],
            "GLOO_SOCKET_IFNAME": self.interface,
            "NCCL_SOCKET_IFNAME": f"={self.interface}",
        }
        devices = ",".join(self.rdma_devices)
        return found | ({"NCCL_IB_HCA": f"={devices}"} if devices else {})


def require_gpus(options: Mapping[str, Any], count: int) -> None:
    """A rehearsal has as many GPUs as it is asked for, so it cannot see that some are missing."""
    if "nnodes" in options or options.get("distributed-executor-backend") == "ray":
        return
    sizes = (str(options.get(f"{kind}-parallel-size", 1)) for kind in ("tensor", "pipeline"))
    if (needed := math.prod(int(size) for size in sizes if size.isdecimal())) > count:
        raise InputError(
            f"these arguments need {needed} GPUs, and this machine has {count}",
            fix="Pass `--nodes IP,IP` on each machine, or `-tp 1` to use just this one.",
        )


def find_node(text: str, root: Path = Path("/")) -> Node:
    """This machine's place among the comma-separated addresses in `text`."""
    try:
        addresses = tuple(str(IPv4Address(word.strip())) for word in text.strip(", ").split(","))
    except ValueError as error:
        raise InputError(
            f"cannot read --nodes: {error}",
            fix="Give each machine's address on the link: --nodes 192.168.100.1,192.168.100.2",
        ) from None
    if len(addresses) < 2 or len(set(addresses)) < len(addresses):
        raise InputError("--nodes needs two or more different addresses")
    local = {
        entry.address: interface
        for interface, entries in psutil.net_if_addrs().items()
        for entry in entries
        if entry.family == socket.AF_INET
    }
    if len(own := [address for address in addresses if address in local]) != 1:
        raise (InputError if own else NoAddressError)(
            f"exactly one of --nodes must be this machine, which has {listed(local)}",
            fix="Use the same list on every machine; see docs/two-sparks.md for the link.",
        )
    interface = local[own[0]]
    devices = _rdma_devices(root, interface, set(local.values()))
    return Node(addresses, addresses.index(own[0]), interface, devices)


def _rdma_devices(root: Path, interface: str, configured: set[str]) -> tuple[str, ...]:
    """The RDMA devices of the interface's port. On a Spark, a port is two of half its speed."""

    def port(name: str) -> str:
        with suppress(OSError):
            return (root / "sys/class/net" / name / "phys_port_name").read_text()
        return name

    return tuple(
        link.parents[2].name
        for link in sorted(root.glob("sys/class/infiniband/*/device/net/*"))
        if link.name in configured and port(link.name) == port(interface)
    )


def describe(runtime: Runtime, settings: ServerSettings) -> Description:
    """All that must be the same on every machine. It holds no secret.

    Models and other files go by their content, whatever their names.
    """
    request = settings.request
    packages = (path.stem.partition("-") for path in runtime.site.glob("*.dist-info"))
    found = {"the wheel's SHA-256": runtime.record().sha256}
    found |= {name: version for name, _, version in packages}
    if request.files:
        found |= {
            f"the model's {name}": sha[:16] for name, sha in content_of(request.files).items()
        }
    else:
        found["the model"] = mask(f"{request.model} at {request.options.get('revision', 'main')}")
    contents = {name: digest_of(content_of(files))[:16] for name, files in request.others.items()}
    arguments = with_folders(settings.arguments, {n: Path(sha) for n, sha in contents.items()})
    for name, value in options_in(arguments).items():
        if not (LOCAL_OPTIONS.fullmatch(name) or _OWN_OPTIONS.fullmatch(name)):
            text = file_digest(value) or mask(f"{name}={value}").partition("=")[2]
            found[f"--{name}"] = MASK if is_secret_name(name) else text
    return found


def meet(node: Node, ours: Description, port: object = None, wait: float = WAIT_SECONDS) -> None:
    """Wait for the other machines. If any two differ, every machine raises an error."""
    if not re.fullmatch(r"[1-9][0-9]{0,4}", text := str(port or _PORT)) or int(text) > 65535:
        raise InputError(f"--master-port {text} is not a port")
    head, deadline = (node.addresses[0], int(text)), time.monotonic() + wait
    others = node.addresses[:1] if node.rank else node.addresses[1:]
    try:
        with progress.step(f"Waiting for {listed(others)} on {node.interface}"):
            faults = (_join if node.rank else _gather)(node, head, ours, deadline)
    except (OSError, ValueError) as error:
        raise ArchwrightError(
            f"cannot meet {listed(others)} at {head[0]}:{head[1]}: {error}",
            fix="Run the same command on every machine, and check the link and any firewall.",
        ) from None
    if faults:
        raise ArchwrightError(
            "the machines differ:" + "".join(f"\n  {fault}" for fault in faults[:20]),
            fix="Install the same wheel on each, and serve the same files with the same arguments.",
        )


def _gather(node: Node, head: tuple[str, int], ours: Description, deadline: float) -> list[str]:
    faults: list[str] = []
    with ExitStack() as stack:
        peers: dict[str, socket.socket] = {}
        # The port is free again, for vLLM, before anyone is told to go on.
        with socket.create_server(head) as listener:
            while len(peers) < len(node.addresses) - 1:
                listener.settimeout(_left(deadline))
                peer, (address, _) = listener.accept()
                stack.enter_context(peer).settimeout(10)
                with suppress(OSError, ValueError):
                    if address in node.addresses[1:] and isinstance(theirs := _read(peer), dict):
                        faults += _differences(ours, theirs, (head[0], address))
                        peers[address] = peer
        for peer in peers.values():
            peer.sendall(json.dumps(faults).encode() + b"\n")
    return faults


def _join(node: Node, head: tuple[str, int], ours: Description, deadline: float) -> list[str]:
    while True:
        timeout = min(5, _left(deadline))
        try:
            peer = socket.create_connection(head, timeout, (node.addresses[node.rank], 0))
        except OSError:
            time.sleep(0.5)
            continue
        with peer:
            peer.settimeout(_left(deadline))
            peer.sendall(json.dumps(ours).encode() + b"\n")
            if not isinstance(faults := _read(peer), list):
                raise ValueError("another program answers there")
            return faults


def _left(deadline: float) -> float:
    if (seconds := deadline - time.monotonic()) <= 0:
        raise TimeoutError("timed out")
    return seconds


def _read(peer: socket.socket) -> object:
    with peer.makefile("rb") as stream:
        if not (line := stream.readline(_MAX_BYTES)):
            raise ValueError("the connection was closed")
    return json.loads(line)


def _differences(ours: Description, theirs: Description, names: Sequence[str]) -> Iterator[str]:
    for key in sorted(ours.keys() | theirs.keys()):
        first, second = (side.get(key, "absent") for side in (ours, theirs))
        if first != second:
            yield f"{key}: {first} on {names[0]}, {second} on {names[1]}"
