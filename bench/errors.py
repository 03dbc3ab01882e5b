"""The failure that the benchmark explains in a message instead of a traceback."""


class BenchError(Exception):
    """A measurement could not be taken, or would not be a fair one."""


def require(condition: bool, message: str) -> None:
    if not condition:
        raise BenchError(message)
