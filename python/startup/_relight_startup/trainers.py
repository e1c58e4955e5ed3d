"""The hook that protects the trainers of an unedited script."""


def install() -> None:
    """The same in every attempt, since a worker may be forked after it."""


def begin() -> None:
    """Once in each process."""
