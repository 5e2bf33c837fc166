"""What `get_running_*` give on a thread that is in no node's call."""

# The device id, instance id and instance count. CANN's `set_running_*` write it too.
identity_outside_nodes: list[int | None] = [None, None, None]


def claim_process(identity: tuple[int, int, int]) -> None:
    """Say that this process holds one instance, so that all its threads belong to that."""
    identity_outside_nodes[:] = identity
