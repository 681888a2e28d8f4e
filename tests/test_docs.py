import re
from pathlib import Path

import pytest
from detectron2.config import get_cfg

from densedet import get_config
from densedet.checkpoint import flatten

ROOT = Path(__file__).parents[1]
PAGES = sorted([ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("projects/*/README.md")])


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_every_key_that_we_add_is_listed():
    added = flatten(get_config("rpseg_quick.yaml")).keys() - flatten(get_cfg()).keys()
    text = (ROOT / "docs/config.md").read_text()
    names = [re.sub(r"^MODEL\.(RPSEG|DSFPN)\.", "", key) for key in added]
    assert names
    assert [name for name in names if f"`{name}`" not in text] == []
