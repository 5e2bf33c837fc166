"""For test programs that run on their own, without the time that importing pytest takes."""


def raises(kind, function, /, *args, **kwargs):
    """The exception of that kind which the call must raise."""
    try:
        function(*args, **kwargs)
    except kind as error:
        return error
    raise AssertionError(f"{function} did not raise {kind.__name__} for {args} and {kwargs}")
