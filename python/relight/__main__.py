"""The `relight` command: hands over to the program that the package carries."""

import os
import signal
import sys

from . import _abi


def main() -> None:
    # Python ignores these, and an ignored signal would stay so in every supervised command.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execv(_abi.command(), ["relight", *sys.argv[1:]])
    except _abi.Error as error:
        print(f"relight: {error}", file=sys.stderr)
        sys.exit(error.exit_code)


if __name__ == "__main__":
    main()
