from dflow.dtypes import Encoding

__all__ = ["encoding_params"]

def encoding_params(encoding: Encoding) -> dict[str, object]: ...
