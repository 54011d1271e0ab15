"""The `jaxstrat` command as a process of its own, which `python -m jaxstrat` starts too."""

import gc

from jaxstrat.cli import main


def command() -> int:
    # Imports and tracing make millions of objects that stay, so searching them for garbage, now or
    # when Python exits, is wasted.
    gc.set_threshold(100_000)
    status = main()
    gc.freeze()
    return status


if __name__ == "__main__":
    raise SystemExit(command())
