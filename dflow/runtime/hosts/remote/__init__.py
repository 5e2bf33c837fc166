"""Instances in other processes: worker processes on this machine, and Ray's actors.

On the graph's side a `Supervisor` keeps a process alive for each instance, and `proxies` gives the
engine callables that speak to it. On the other side a `Resident` holds the real instance. Only
the hosts `process` and `ray` know how the two are joined.
"""
