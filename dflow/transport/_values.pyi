__all__: list[str] = []

# Has a C interface only: see _values.pxd.
