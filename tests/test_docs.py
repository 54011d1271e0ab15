"""The README and the docs say what the code does.

The blocks of a page run in order, in one namespace and one empty folder. A block's language says
what is done with it:

    python    It is run. If its first line is `# name.py`, it is saved under that name instead.
    output    It holds all that the Python block before it prints.
    console   Each line that starts with `$ jaxstrat` is run, and must print the lines below it.
    py, sh    It is not run, because it needs a cluster, installs something or changes a setting.

`UPDATE_DOCS=1 pytest tests/test_docs.py` rewrites the shown output that no longer holds. Read the
difference afterwards, because the sentences around a block may quote its numbers.
"""

import contextlib
import io
import os
import re
import shlex
import sys
from pathlib import Path

import pytest

from experiments._report import Report
from jaxstrat import cli

ROOT = Path(__file__).resolve().parent.parent
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(DOCS.rglob("*.md"))]

BLOCK = re.compile(r"^```(?P<language>\w*)\n(?P<body>.*?)^```$", re.DOTALL | re.MULTILINE)
DECIMAL = re.compile(r"(-?\d+\.\d+)")


def text(page):
    return page.read_text(encoding="utf-8")


def name(page):
    return page.relative_to(ROOT).as_posix()


def has_examples(page):
    return any(block["language"] in ("python", "console") for block in BLOCK.finditer(text(page)))


def agree(shown, printed):
    """Equal but for spacing, and for a last decimal that another processor may round otherwise."""
    shown, printed = DECIMAL.split(shown), DECIMAL.split(printed)
    if [words.split() for words in shown[::2]] != [words.split() for words in printed[::2]]:
        return False
    for expected, found in zip(shown[1::2], printed[1::2], strict=True):
        # NumPy leaves out trailing zeros, so the longer of the two tells the precision.
        decimals = max(len(number.partition(".")[2]) for number in (expected, found))
        if abs(float(expected) - float(found)) > 1.5 * 10**-decimals:
            return False
    return True


def run_python(code, page, namespace):
    if file := re.match(r"# (\w+\.py)\n", code):
        Path(file[1]).write_text(code, encoding="utf-8")
        return ""
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(compile(code, name(page), "exec"), namespace)
    return printed.getvalue()


def run_commands(session):
    """The session as a terminal would show it today, with warnings among the output."""
    terminal = io.StringIO()
    for command in re.findall(r"^\$ (.*)", session, re.MULTILINE):
        program, *arguments = shlex.split(command)
        assert program == "jaxstrat", command
        print("$", command, file=terminal)
        with contextlib.redirect_stdout(terminal), contextlib.redirect_stderr(terminal):
            status = cli.main(arguments)
        assert status == 0, terminal.getvalue()
    return terminal.getvalue()


def outputs(page):
    """Run the page, and give each block that shows output with what it should show."""
    namespace, unshown = {"__name__": "example"}, ""
    for block in BLOCK.finditer(text(page)):
        if block["language"] == "output":
            yield block, unshown
            unshown = ""
            continue
        assert not unshown, f"An `output` block must show this:\n{unshown}"
        if block["language"] == "python":
            unshown = run_python(block["body"], page, namespace)
        elif block["language"] == "console":
            yield block, run_commands(block["body"])
    assert not unshown, f"An `output` block must show this:\n{unshown}"


@pytest.fixture
def empty_folder(tmp_path, monkeypatch):
    """Keep the examples' files from outliving the test."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "Agg")
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.mark.usefixtures("empty_folder")
@pytest.mark.parametrize(
    "page",
    list(filter(has_examples, PAGES)),
    ids=name,
)
def test_examples_print_what_is_shown(page):
    stale = [(block, out) for block, out in outputs(page) if not agree(block["body"], out)]
    if os.getenv("UPDATE_DOCS"):
        content = text(page)
        for block, out in reversed(stale):
            content = content[: block.start("body")] + out + content[block.end("body") :]
        page.write_text(content, encoding="utf-8")
    else:
        assert not stale, "\n".join(f"Shown:\n{b['body']}Printed:\n{out}" for b, out in stale)


@pytest.mark.parametrize(
    ("shown", "printed", "expected"),
    [
        ("mean  0.8257", "mean 0.8258\n", True),
        ("mean 0.8257", "mean 0.8259", False),
        ("mean 0.8257", "mean -0.8257", False),
        ("[-0.1  ]", "[-0.198]", False),
        ("398 labels", "399 labels", False),
        ("mean 0.8257", "slope 0.8257", False),
        ("0.5", "0.5 0.5", False),
        ("", "0.5", False),
    ],
)
def test_only_spacing_and_rounding_are_forgiven(shown, printed, expected):
    assert agree(shown, printed) == expected


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_no_output_or_command_is_shown_where_it_would_go_unchecked(page):
    for block in BLOCK.finditer(text(page)):
        assert block["language"] in ("python", "output", "console", "py", "sh"), block[0]
        assert not re.search(r"print\(.*  # .*\d", block["body"]), "a value in a comment"
        assert not re.search(r"^jaxstrat fit", block["body"], re.MULTILINE), "a command without $"


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_somewhere(page):
    prose = BLOCK.sub("", text(page))
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", BLOCK.sub("", text(target)).lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


def test_each_measured_table_is_filled_and_stands_once_among_the_studies():
    names = []
    for page in PAGES:
        for table, body in re.findall(r"<!-- table: (\S+) -->(.*?)<!-- end", text(page), re.DOTALL):
            assert page.parent == DOCS / "studies" and body.strip(), table
            names.append(table)
    assert names and len(names) == len(set(names))


def test_an_experiment_rewrites_its_slot_and_fails_without_one(tmp_path, monkeypatch):
    monkeypatch.setattr("experiments._report.STUDIES", tmp_path)
    monkeypatch.setattr(sys, "argv", ["experiment.py"])
    page = tmp_path / "study.md"
    page.write_text("Before\n<!-- table: risk -->\nold\n<!-- end -->\nAfter\n", encoding="utf-8")
    for _ in ("a new result", "the same result again"):
        Report(None).table("risk", ["n"], [[5]])
        table = "<!-- table: risk -->\n\n| n |\n| --- |\n| 5 |\n\n<!-- end -->"
        assert text(page) == f"Before\n{table}\nAfter\n"
    with pytest.raises(LookupError, match="<!-- table: gain -->"):
        Report(None).table("gain", ["n"], [[5]])


@pytest.mark.parametrize("command", ["fit", "evaluate", "plan"])
def test_every_flag_of_the_command_is_documented(capsys, command):
    with pytest.raises(SystemExit):
        cli.main([command, "--help"])
    flags = set(re.findall(r"--[a-z-]+", capsys.readouterr().out))
    assert "--strata" in flags
    pages = text(DOCS / "command.md") + text(DOCS / "planning.md") * (command == "plan")
    assert flags <= set(re.findall(r"--[a-z-]+", pages))


def test_every_test_that_the_docs_cite_exists():
    cited = set(re.findall(r"`(test_\w+)`", "".join(map(text, PAGES))))
    sources = "".join(map(text, ROOT.glob("tests/**/*.py")))
    assert cited
    assert cited <= set(re.findall(r"def (test_\w+)", sources))
