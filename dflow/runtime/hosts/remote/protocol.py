"""What the two sides of a remote instance say to each other.

A call is an operation, a header and a tuple of arguments. An operation from 0 up is the position of
a function that takes those arguments and gives its result. The others are below.
"""

from typing import Final

# A function that takes turns with the graph is a *run*, and has a number. Each of these operations
# takes that number first. All but CLOSE give an event and a value.
OPEN: Final = -1  # the function's position, then its arguments
RESUME: Final = -2  # the answer to the last request, if any
THROW: Final = -3  # an exception, for the last request to raise
CLOSE: Final = -4

# Takes the profiler's settings, then another operation and its arguments. Gives that operation's
# result, and the events that were recorded meanwhile.
TRACED: Final = -5

# Takes the facts of the job (see `situations`), then another operation and its arguments.
SITUATED: Final = -6

# An object of a `per_stream` class has a number, which each of these operations takes first.
MAKE: Final = -7
WITHIN: Final = -8  # a function's position or OPEN, then its arguments
DROP: Final = -9

TEAR_DOWN: Final = -10  # the instance, and whatever objects are left
ASSIGNMENT: Final = -20  # gives the instance's

# Events.
RETURNED: Final = 0
YIELDED: Final = 1
REQUESTED: Final = 2  # the value is a request: a name, then its arguments
