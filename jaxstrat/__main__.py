"""`python -m jaxstrat` is the `jaxstrat` command."""

from jaxstrat.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
