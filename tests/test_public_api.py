"""Pins the public names and signatures to docs/api.md.

A name or argument may be added: then renew the page. None may be removed, renamed or reordered.
"""

from support.public_api import PAGE, reference


def test_the_public_names_and_signatures_are_those_of_the_reference():
    assert reference().splitlines() == PAGE.read_text("utf-8").splitlines()
