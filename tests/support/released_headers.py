"""dflow/include as it was released with version 1 of dflow.h. The archive is never renewed."""

import tarfile
from pathlib import Path

from support.cann import write


def unpack_version_1(folder):
    with tarfile.open(Path(__file__).parents[1] / "native/headers-v1.tar.gz") as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            write(folder / member.name, archive.extractfile(member).read())
    return folder
