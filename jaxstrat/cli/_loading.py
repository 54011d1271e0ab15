"""From the flags that the subcommands share to the arguments of `fit_formula`."""

import contextlib
import runpy
import sys
from pathlib import Path
from typing import Any

from jaxstrat._base.errors import InputError
from jaxstrat.cli._flags import comma_list

_FILE_OPTIONS = ("sep", "decimal", "encoding", "header_row", "sheet")


def load_arguments(options: dict[str, Any]) -> None:
    """Replace the names of files by what they hold, and split the lists of columns."""
    from jaxstrat.frames._files.reading import read_file

    layout = {name: options.pop(name) for name in _FILE_OPTIONS}
    options["data"] = read_file(options.pop("file"), **layout)
    if "model" in options:
        options["model"] = _model(options["model"])
    learning = options["learn"] is not None
    for name in options.keys() & {
        "strata",
        "calibrate",
        "learn",
        "dear",
        "groups",
        "by",
        "systems",
    }:
        options[name] = column_list(options[name], options["data"].names)
    options["learn"] = options["learn"] or learning
    names, guesses, size = options["data"].names, options["predictions"], options["population_size"]
    if guesses is not None and "=" in guesses and guesses not in names:
        pairs = (part.partition("=") for part in comma_list(guesses))
        options["predictions"] = {dear.strip(): guess.strip() for dear, _, guess in pairs}
    if size is not None and size not in names:
        with contextlib.suppress(ValueError):
            options["population_size"] = float(size)
    for name in "pool", "marginal":
        if isinstance(options[name], str):
            # Where the table lies differs from file to file; how they were saved seldom does.
            options[name] = read_file(options[name], **layout | {"header_row": None, "sheet": None})


def column_list(given: list[str | None] | None, names: list[str]) -> list[str] | None:
    """Split "a,b" into two names, unless it is the name of one column."""
    texts = [text for text in given or [] if text is not None]
    return [
        part for text in texts for part in ([text] if text in names else comma_list(text))
    ] or None


def _model(text: str) -> Any:
    """A built-in's name as it is, or the model that `file.py:name` defines."""
    path, _, name = text.rpartition(":")
    if text.endswith(".py"):
        raise InputError(f"Say which model in the file to use, as in --model {text}:name.")
    if not path:
        return text
    if not Path(path).is_file():
        raise InputError(f"There is no file {path} to load the model from.")
    sys.path.insert(0, str(Path(path).resolve().parent))  # as when the file is run as a script
    try:
        defined = runpy.run_path(path)
    except (Exception, SystemExit) as error:
        raise InputError(f"Running {path} failed with {type(error).__name__}: {error}") from None
    from jaxstrat.models._model import Model

    models = [key for key, value in defined.items() if isinstance(value, Model)]
    if name not in models:
        found = f"It has {', '.join(models)}" if models else f"Add {name} = js.Model(...) to it"
        raise InputError(f"{path} has no js.Model called {name!r}. {found}.")
    return defined[name]
