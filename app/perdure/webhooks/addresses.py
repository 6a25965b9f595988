"""Keeps tenants' webhooks out of the operator's private network."""

import socket
from collections.abc import Sequence
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

from perdure import threads
from perdure.errors import ConfigError, InvalidRequest
from perdure.settings import Settings
from perdure.text import printable

Address = IPv4Address | IPv6Address
Network = IPv4Network | IPv6Network

_NAT64 = IPv6Network("64:ff9b::/96")
_UNICAST = IPv6Network("2000::/3")
# Not public, though some or all versions of `ipaddress` say so. The last is Azure's host agent.
_ALSO_PRIVATE = tuple(map(ip_network, ("192.0.0.0/24", "192.88.99.0/24", "2002::/16", "168.63.129.16/32")))


def allowed_networks(settings: Settings) -> list[Network]:
    try:
        return [ip_network(part, strict=False) for part in settings.webhook_networks.replace(",", " ").split()]
    except ValueError as error:
        example = "write it like 10.1.0.0/16,fd00::/8"
        raise ConfigError(f"PERDURE_WEBHOOK_NETWORKS: {printable(str(error))}; {example}") from None


def lookup(host: str) -> list[str]:
    """The system's resolver, which also reads forms such as 0x7f.1 and 2130706433."""
    return [str(info[4][0]) for info in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)]


async def resolve(host: str, allowed: Sequence[Network] | None) -> list[Address]:
    """Connect only to what this returns: a name may resolve differently the next time.

    With `allowed`, every address must be public or in one of those networks. Raises OSError for an unknown name.
    """
    # In a thread of its own, since a name server that never answers would fill the loop's pool.
    addresses = [ip_address(found) for found in dict.fromkeys(await threads.call(lookup, host))]
    if allowed is not None and not all(_is_permitted(address, allowed) for address in addresses):
        raise InvalidRequest(
            "url: points into a private network, which the operator has not allowed (PERDURE_WEBHOOK_NETWORKS)",
            code="private_address",
        )
    return addresses


def _is_permitted(address: Address, allowed: Sequence[Network]) -> bool:
    if isinstance(address, IPv6Address) and (address.ipv4_mapped or address in _NAT64):
        address = IPv4Address(address.packed[-4:])
    if any(address in network for network in allowed):
        return True
    is_unicast = address in _UNICAST if isinstance(address, IPv6Address) else not address.is_multicast
    return is_unicast and address.is_global and not any(address in network for network in _ALSO_PRIVATE)
