"""Fuzzes the message decoder. `make fuzz` runs it on a build with AddressSanitizer."""

import sys

import atheris

with atheris.instrument_imports(include=["dflow"]):
    from support.layout_oracle import check_decoder

atheris.Setup(sys.argv, check_decoder)
atheris.Fuzz()
