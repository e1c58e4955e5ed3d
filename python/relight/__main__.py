"""The `relight` command: hands over to the program that the package carries."""

import sys

from . import _abi


def main() -> None:
    try:
        _abi.exec_command(*sys.argv[1:])
    except _abi.Error as error:
        print(f"relight: {error}", file=sys.stderr)
        sys.exit(error.exit_code)


if __name__ == "__main__":
    main()
