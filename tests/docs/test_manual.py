"""The README and the pages under docs/ say what the code does.

A page's shell and Python blocks run in order, in one folder and one namespace, with counts cut,
training shortened, one process for torchrun's and the CPU for a GPU. Left out are commands of other
programs, and blocks that follow `<!-- not run: why -->`.
"""

import ast
import inspect
import re
import shlex
import shutil
import tomllib
from pathlib import Path

import pytest

import chanforge
from chanforge import ris

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(<!-- not run: [^\n]*-->\s*)?^ *```(\w*)\n(.*?)^ *```", re.M | re.S)
COMMAND = re.compile(r"^( *(?:\w+=\S+ |.* -m )*chanforge (.*))", re.M)
MOST_USERS, MOST_RIS_CASES = 150, 10
MOST_SUBCARRIERS, MOST_MEASURED = 8, 40

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def read(path):
    return path.read_text(encoding="utf-8")


def most_users(command):
    if re.search(r"\bris\b", command):
        return MOST_RIS_CASES
    return MOST_MEASURED if command == "split" else MOST_USERS


def run_shell(text, cli):
    for line, given in COMMAND.findall(text.replace("\\\n", " ")):
        arguments = shlex.split(re.sub(r"\bcuda(:\d+)?", "cpu", given), comments=True)
        limits = {"--count": most_users(arguments[0])}
        if arguments[0] == "simulate":
            limits["--subcarriers"] = MOST_SUBCARRIERS
        for option in limits.keys() & arguments:
            at = arguments.index(option) + 1
            arguments[at] = min(int(arguments[at]), limits[option])
        result = cli(*arguments)
        assert result.status == 0, f"{line}\n{result.err}"


def run_python(text, names, page):
    tree = ast.parse(text, page)
    for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
        keywords = [each.value for each in call.keywords if each.arg in ("count", "device")]
        for given in (node for node in [*call.args, *keywords] if isinstance(node, ast.Constant)):
            if isinstance(given.value, int):
                given.value = min(given.value, most_users(ast.unparse(call.func)))
            elif str(given.value).startswith("cuda"):
                given.value = "cpu"
    exec(compile(tree, page, "exec"), names)


@each_page
@pytest.mark.usefixtures("short_runs")
def test_examples_run(page, cli, readers_files, readers_names, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, names = read(page), {"__name__": "__main__"}
    # The tutorial starts from nothing, and the README from a file.
    if page.name != "tutorial.md":
        shutil.copytree(readers_files, tmp_path, dirs_exist_ok=True)
    if page.name not in ("tutorial.md", "README.md"):
        names |= readers_names

    assert "```" not in BLOCK.sub("", text)
    for block in BLOCK.finditer(text):
        not_run, language, body = block.groups()
        if not_run or language in ("matlab", "text"):
            continue
        assert language in ("", "sh", "bash", "python")
        if language == "python":
            # So that a traceback gives the line in the page.
            run_python("\n" * text.count("\n", 0, block.start(3)) + body, names, page)
        else:
            run_shell(body, cli)


@each_page
def test_links_lead_to_files_and_headings(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", BLOCK.sub("", read(page))):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", read(target).lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in read(PAGES[0])] == []


def test_the_api_page_has_every_public_name_with_its_real_arguments(site):
    sections = dict(
        re.findall(r"^## (\S+)\n(.*?)(?=^## |\Z)", read(ROOT / "docs/api.md"), re.M | re.S)
    )
    owners = {
        "chanforge": chanforge,
        "ChannelSet": site.measured,
        "Model": chanforge.fit(site.measured, "nearest"),
        "chanforge.ris": ris,
    }
    for title, owner in owners.items():
        first_cells = " ".join(re.findall(r"^\| (`.*?) \|", sections[title], re.M))
        listed = dict(re.findall(r"`(\w+)(?:\((.*?)\))?`", first_cells))
        public = getattr(owner, "__all__", [name for name in dir(owner) if name[0] != "_"])
        assert set(listed) == set(public), title
        for name, arguments in listed.items():
            if arguments:
                real = inspect.signature(getattr(owner, name)).parameters
                assert set(re.findall(r"\w+", arguments)) <= set(real), name


def test_the_changelog_and_the_citation_are_of_this_version():
    version = tomllib.loads(read(ROOT / "pyproject.toml"))["project"]["version"]
    newest, date = re.search(r"^## (\d\S*) \((.*)\)", read(ROOT / "CHANGELOG.md"), re.M).groups()
    assert version == newest or ".dev" in version
    assert f'\nversion: {newest}\ndate-released: "{date}"\n' in read(ROOT / "CITATION.cff")
