"""The docs' commands, files and links are real."""

import re
import shlex
import textwrap

import pytest
from docs.generated import PAGES
from support import EXAMPLES, ROOT, hpcfit, write

from hpcfit import Job, Node
from hpcfit.cli.main import main

DOCS = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(*languages):
    fence = re.compile(rf"^```(?:{'|'.join(languages)})\n(.*?)^```", re.DOTALL | re.MULTILINE)
    return [block for page in DOCS for block in fence.findall(page.read_text())]


def commands():
    texts = blocks("bash", "sh", "console")
    texts += [path.read_text().split("\n\n\n")[0] for path in EXAMPLES.iterdir() if path.is_file()]
    lines = re.findall(r"^(?:\$ |#? +|srun .* )?hpcfit ([a-z].*)", "\n".join(texts), re.MULTILINE)
    return sorted({re.split(r" [>|] | +# ", line)[0] for line in lines})


@pytest.mark.parametrize("page", PAGES)
def test_generated_parts_are_current(page):
    assert (ROOT / page).read_text() == PAGES[page](), "run python tests/docs/generated.py"


def test_every_command_parses():
    assert len(commands()) > 20
    for line in commands():
        name, *arguments = shlex.split(line)
        assert name in main.commands, line
        main.commands[name].make_context(name, arguments)


def test_every_option_that_the_prose_names_exists():
    for page in DOCS:
        for name, rest in re.findall(r"`hpcfit ([a-z]+)([^`]*)`", page.read_text()):
            parameters = main.commands[name].params
            known = {option for each in parameters for option in each.opts + each.secondary_opts}
            named = set(re.findall(r" (--[a-z][\w-]*)", rest.split(" -- ")[0]))
            assert named <= known | {"--help"}, f"{page.name}: hpcfit {name}{rest}"


def test_every_yaml_block_loads():
    texts = [text for text in blocks("yaml") if not text.startswith(("repos:", "- repo:"))]
    assert len(texts) > 5
    for text in texts:
        if text.startswith("programs:"):  # A part of a node's `site`.
            text = "cores: 4\nmemory: 8G\nsite:\n" + textwrap.indent(text, "  ")
        (Node if re.search(r"^cores:", text, re.MULTILINE) else Job).load(write("file.yaml", text))


def test_the_template_example_renders():
    [template] = blocks("jinja")
    write("site/job.sh.j2", template)
    text = hpcfit("script", "tamia", "--templates", "site", "--", "train.py").stdout
    assert "\n#SBATCH --comment=hpcfit\n" in text
    assert 'help desk, and mention job $SLURM_JOB_ID."\ncommand exit' in text


def test_the_five_fold_example_plans():
    assert "5 runs over 4 GPUs" in hpcfit("plan", "tamia", EXAMPLES / "five-folds.yaml").stdout


def test_links_lead_somewhere_and_the_readme_lists_every_page():
    for page in [*DOCS, ROOT / "CHANGELOG.md"]:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", (page.parent / target).read_text(), re.MULTILINE)
                slugs = [
                    re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings
                ]
                assert anchor in slugs, f"{page.name}: {target}#{anchor}"
    assert not [
        page.name for page in DOCS[1:] if f"({page.relative_to(ROOT)})" not in DOCS[0].read_text()
    ]
