"""A class that is registered as a message type. The golden files hold one."""

import struct
from dataclasses import dataclass

import dflow as df

POINT = 60001


@dataclass
class Point:
    x: int
    y: int


df.msg_type_register.register(
    POINT,
    Point,
    lambda point: struct.pack("<ii", point.x, point.y),
    lambda data: Point(*struct.unpack("<ii", data)),
)
