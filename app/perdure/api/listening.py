"""The server's socket."""

import contextlib
import errno
import socket
import sys

from perdure.api import limits
from perdure.errors import ConfigError
from perdure.text import printable

_REASONS = {
    errno.EADDRINUSE: "the port is in use; choose another with --port",
    errno.EADDRNOTAVAIL: "that is not an address of this machine; check --host",
    errno.EACCES: "this user may not use that port; choose another with --port",
}
_OTHER_FILES = 4096


def listen(host: str, port: int) -> socket.socket:
    """A name with addresses of both kinds, such as localhost, gets its IPv4 one."""
    problem = f"Can't listen on {printable(host[:200])}:{port}"
    if not 0 <= port <= 65535:
        raise ConfigError(f"{problem}: a port is from 0 to 65535")
    try:
        family, *_, address = min(socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM))
        both = address[0] == "::" and socket.has_dualstack_ipv6()
        listener = socket.create_server(address, family=family, dualstack_ipv6=both)
    except (socket.gaierror, ValueError):
        raise ConfigError(f"{problem}: the host is not known; give --host a name or an address alone") from None
    except OSError as error:
        raise ConfigError(f"{problem}: {_REASONS.get(error.errno or 0, error.strerror)}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def allow_many_connections() -> None:
    """The usual soft limit of 1,024 open files would be met long before our limit on streams."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = limits.MAX_FOLLOWERS + _OTHER_FILES
        if 0 <= soft < wanted:
            with contextlib.suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted if hard < 0 else min(wanted, hard), hard))
