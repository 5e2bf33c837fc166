# Only C functions: see dlpack.pxd.
__all__: list[str] = []
