"""Runs a command where the only network is loopback: `python offline.py COMMAND [ARG...]`.

Ray asks cloud metadata servers about the machine, and other frameworks may report their use. The
tests that load them run in a network namespace of their own, or not at all.
"""

import ctypes
import fcntl
import os
import socket
import struct
import sys
from pathlib import Path

CLONE_NEWUSER, CLONE_NEWNET = 0x10000000, 0x40000000
SIOCGIFFLAGS, SIOCSIFFLAGS, IFF_UP = 0x8913, 0x8914, 1
IFREQ = struct.Struct("16sH22x")


def _flags(request, interface, flags=0):
    with socket.socket(type=socket.SOCK_DGRAM) as handle:
        return IFREQ.unpack(fcntl.ioctl(handle, request, IFREQ.pack(interface.encode(), flags)))[1]


def is_offline():
    """Whether loopback is the only interface that is up."""
    others = [name for _, name in socket.if_nameindex() if name != "lo"]
    return not any(_flags(SIOCGIFFLAGS, name) & IFF_UP for name in others)


def go_offline():
    """Move this process to a new network namespace. A user who is not root keeps their ids."""
    user, group = os.geteuid(), os.getegid()
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.unshare(CLONE_NEWNET | (CLONE_NEWUSER if user else 0)) != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    if user:
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    _flags(SIOCSIFFLAGS, "lo", _flags(SIOCGIFFLAGS, "lo") | IFF_UP)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    try:
        if not is_offline():
            go_offline()
    except OSError as error:
        sys.exit(
            f"Cannot make a network namespace ({error.strerror}), so nothing was run. It takes "
            "root or user namespaces; or name another wrapper: make test-extras OFFLINE=COMMAND"
        )
    os.execvp(sys.argv[1], sys.argv[1:])
