"""Runs before a frozen program's script. Started as a worker, the program becomes one instead."""


def _dflow_hook() -> None:
    import sys

    option = vars(sys)["_dflow_worker_option"] = "--dflow-worker"
    if len(sys.argv) == 4 and sys.argv[1] == option:
        from dflow.transport.workers.interpreters import BOOTSTRAP

        exec(BOOTSTRAP, {"__name__": "__main__"})
        sys.exit()


_dflow_hook()
del _dflow_hook  # this namespace is the script's too
