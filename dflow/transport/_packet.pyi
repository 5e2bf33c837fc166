from typing import final

from typing_extensions import disjoint_base

__all__ = ["Link", "Reader", "Writer"]

@disjoint_base
class Link: ...

@final
class Writer: ...

@final
class Reader: ...
