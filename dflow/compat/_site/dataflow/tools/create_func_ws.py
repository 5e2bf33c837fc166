"""Writes a workspace for a new Python UDF."""

from dflow.compat.create_func_ws import main

__all__ = ["main"]

if __name__ == "__main__":
    main()
