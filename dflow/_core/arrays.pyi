# Only C functions: see arrays.pxd.
__all__: list[str] = []
