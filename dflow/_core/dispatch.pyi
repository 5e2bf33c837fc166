# Nothing here is visible from Python: see the .pxd file.

__all__: list[str] = []
