# Only C functions: see strings.pxd.
__all__: list[str] = []
