# Only C functions: see convert.pxd.
__all__: list[str] = []
