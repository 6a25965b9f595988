"""Hosts, and the router between them, which is this process's own network namespace. It has no other link."""

import asyncio
import contextlib
import fcntl
import itertools
import os
import struct
from pathlib import Path

from tests.chaos.cluster.namespaces import run
from tests.chaos.fleet import Host

ROUTER = "10.77.0.1"
_TUNSETIFF, _IFF_TUN, _IFF_NO_PI = 0x400454CA, 0x0001, 0x1000


class Network:
    def __init__(self):
        self._numbers = itertools.count(1)
        for setting, value in {"ip_forward": 1, "conf/all/rp_filter": 0, "conf/default/rp_filter": 0}.items():
            Path("/proc/sys/net/ipv4", setting).write_text(str(value))
        _ip("link set dev lo up", f"address add {ROUTER}/32 dev lo")

    def add_host(self, name):
        subnet = f"10.77.{next(self._numbers)}"
        _ip(
            f"netns add {name}",
            f"link add name {name} type veth peer name eth0 netns {name}",
            f"address add {subnet}.1/24 dev {name}",
            f"link set dev {name} up",
        )
        _ip(
            *("link set dev lo up", "link set dev eth0 up"),
            *(f"address add {subnet}.2/24 dev eth0", f"route add default via {subnet}.1"),
            options=("-netns", name),
        )
        return Host(f"{subnet}.2", Path("/run/netns", name))

    @contextlib.contextmanager
    def losing(self, senders, receivers, percent=100, port=None):
        """Drop packets that go one way, with no word to either side. `port` is the sender's."""
        match = f"ip saddr {_set(senders)} ip daddr {_set(receivers)}"
        match += f" tcp sport {port}" if port else ""
        match += f" numgen random mod 100 < {percent}" if percent < 100 else ""
        table = f"table ip fault{next(self._numbers)}"
        run("nft", f"{table} {{ chain loss {{ type filter hook forward priority 0; {match} drop; }}; }}")
        try:
            yield
        finally:
            run("nft", f"delete {table}")

    @contextlib.contextmanager
    def partition(self, these, those):
        with self.losing(these, those), self.losing(those, these):
            yield

    @contextlib.contextmanager
    def delaying(self, senders, receivers, seconds):
        """Hold packets that go one way. Some kernels lack netem, so they pass through this process, by a TUN device."""
        number, loop = next(self._numbers), asyncio.get_running_loop()
        name, device = f"delay{number}", os.open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK)
        fcntl.ioctl(device, _TUNSETIFF, struct.pack("16sH22x", name.encode(), _IFF_TUN | _IFF_NO_PI))

        def hold():
            with contextlib.suppress(BlockingIOError):
                while True:
                    loop.call_later(seconds, os.write, device, os.read(device, 65536))

        loop.add_reader(device, hold)
        table = 1000 + number
        rules = [f"iif {a.namespace.name} to {b.address} table {table}" for a in senders for b in receivers]
        _ip(f"link set dev {name} up txqueuelen 10000", f"route add default dev {name} table {table}")
        _ip(*(f"rule add {rule}" for rule in rules))
        try:
            yield
        finally:
            _ip(*(f"rule delete {rule}" for rule in rules))
            hold()
            loop.remove_reader(device)
            loop.call_later(seconds + 0.1, os.close, device)  # closing it removes the device and its route


def _ip(*commands, options=()):
    run("ip", *options, "-batch", "-", input="\n".join(commands))


def _set(hosts):
    return f"{{ {', '.join(host.address for host in hosts)} }}"
