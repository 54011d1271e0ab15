"""What every experiment shares: its command line, and where its tables and figures go.

Run one from the root of a clone, as `python -m experiments.FOLDER.SCRIPT`. Each folder is named
after its page of docs/studies.

A full run rewrites its figures in docs/studies/figures, and each table in its slot in a page of
docs/studies, between `<!-- table: NAME -->` and `<!-- end -->`. A table with no slot is an error.
With `--out`, or `--tiny`, the docs are left alone.
"""

import argparse
import re
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from tqdm import tqdm

ROOT = Path(__file__).resolve().parent.parent
STUDIES = ROOT / "docs" / "studies"
T = TypeVar("T")


class Report:
    """`arguments` names any positional arguments of the script, with their help texts."""

    def __init__(self, description: str | None, **arguments: str) -> None:
        parser = argparse.ArgumentParser(description=description)
        for name, text in arguments.items():
            parser.add_argument(name, type=Path, help=text)
        parser.add_argument(
            "--tiny", action="store_true", help="a trial run, far too small to read"
        )
        parser.add_argument("--out", type=Path, help="write to this folder instead of the docs")
        self.args = parser.parse_args()
        self.tiny: bool = self.args.tiny
        self._out: Path | None = self.args.out or (Path(tempfile.mkdtemp()) if self.tiny else None)

    def size(self, full: T, tiny: T) -> T:
        return tiny if self.tiny else full

    def progress(self, items: Iterable[T], label: str) -> Iterable[T]:
        return tqdm(list(items), desc=label, disable=self.tiny, leave=False)

    def table(self, name: str, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
        lines = [header, ["---"] * len(header), *rows]
        text = "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)
        print(f"\n{name}\n{text}", flush=True)
        if self._out is not None:
            self._path(f"{name}.md").write_text(text, encoding="utf-8")
            return
        slot = re.compile(rf"(<!-- table: {name} -->\n).*?(<!-- end -->)", re.DOTALL)
        for page in sorted(STUDIES.glob("*.md")):
            old = page.read_text(encoding="utf-8")
            new, found = slot.subn(lambda match: f"{match[1]}\n{text}\n{match[2]}", old)
            if found:
                page.write_text(new, encoding="utf-8")
                return
        raise LookupError(
            f"The table above has no slot. Put the lines `<!-- table: {name} -->` and "
            f"`<!-- end -->` in a page of {STUDIES}."
        )

    def figure(self, name: str, figure: Any) -> None:
        path = self._path(f"{name}.png")
        figure.savefig(path, dpi=110, bbox_inches="tight")
        print(f"figure: {path}", flush=True)

    def _path(self, name: str) -> Path:
        folder = self._out or STUDIES / "figures"
        folder.mkdir(parents=True, exist_ok=True)
        return folder / name
