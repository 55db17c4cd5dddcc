"""The code in the README and the manual runs. ``.ci/run`` runs the README's shell commands."""

import re
import runpy
from pathlib import Path

import pytest
from everyone import short_fits

import sklpg
import sklpg.testing

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("doc/*.md")), *sorted(ROOT.glob("doc/alg*/*.md"))]


def blocks(page):
    return re.findall(r"^```(.*?)\n(.*?)^```$", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


RUNNABLE = [  # The page on tuning tries settings and seeds of which some are meant to fail.
    pytest.param(page, id=page.stem, marks=[short_fits] * (page.stem == "tuning"))
    for page in PAGES
    if "python" in dict(blocks(page))
]


@pytest.mark.slow
@pytest.mark.parametrize("page", RUNNABLE)
def test_a_page_runs(page, tmp_path, monkeypatch):
    script = tmp_path / "page.py"
    script.write_text("\n".join(code for kind, code in blocks(page) if kind == "python"), "utf-8")
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(script), run_name="page")


def test_no_block_goes_unrun():
    for page in PAGES:
        allowed = {"python", "sh"} if page.name == "README.md" else {"python"}
        assert {kind for kind, _ in blocks(page) if not kind.startswith("{")} <= allowed, page


def test_the_api_page_lists_every_public_name():
    listed = set(re.findall(r"(\w+)$", (ROOT / "doc" / "api.rst").read_text(), re.MULTILINE))
    modules = {name: x for name, x in vars(sklpg).items() if isinstance(x, type(sklpg))}
    public = [sklpg, *(module for name, module in modules.items() if not name.startswith("_"))]
    assert {name for module in public for name in module.__all__} - set(modules) <= listed
