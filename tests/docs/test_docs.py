"""The docs' commands, files and links are real."""

import ast
import re
import shlex
import textwrap

import pytest
from docs.generated import DOCS, PAGES
from support import EXAMPLES, ROOT, hpcfit, write

from hpcfit import Job, Node
from hpcfit.cli.main import main


def blocks(*languages):
    fence = re.compile(rf"^```(?:{'|'.join(languages)})\n(.*?)^```", re.DOTALL | re.MULTILINE)
    return [block for page in DOCS for block in fence.findall(page.read_text())]


def commands():
    texts = blocks("bash", "sh", "console")
    texts += [path.read_text().split("\n\n\n")[0] for path in EXAMPLES.iterdir() if path.is_file()]
    text = "\n".join(texts).replace("\\\n", "")
    lines = re.findall(r"^(?:\$ |#? +|srun .* )?hpcfit ([a-z].*)", text, re.MULTILINE)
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


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def test_links_lead_somewhere():
    for page in [*DOCS, ROOT / "CHANGELOG.md"]:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose(page)):
            path = page.parent / target if target else page
            assert path.exists(), f"{page}: {target}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", prose(path), re.MULTILINE)
                slugs = [
                    re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings
                ]
                assert anchor in slugs, f"{page}: {target}#{anchor}"


def test_the_readme_lists_every_page():
    readme, *pages = DOCS
    assert not [page for page in pages if f"({page.relative_to(ROOT)})" not in readme.read_text()]


def test_the_first_pages_and_the_guides_stay_short():
    pages = [page for page in DOCS if page.parent.name in ("start", "guides")]
    assert len(pages) > 10
    assert sum(len(page.read_text().split()) for page in pages) < 7000


@pytest.mark.parametrize("page", sorted(ROOT.glob("docs/guides/*.md")), ids=lambda page: page.name)
def test_a_guide_opens_with_a_command_and_its_output(page):
    opening = page.read_text().partition("\n## ")[0]
    assert re.search(r"^```console\n\$ hpcfit .*\n[^`$]", opening, re.MULTILINE)


def source_texts():
    """The templates, and every string of the package, with `…` for what an f-string fills in."""
    yield from (path.read_text() for path in (ROOT / "templates").glob("*.j2"))
    for path in (ROOT / "hpcfit").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.JoinedStr):
                yield "".join(
                    part.value if isinstance(part, ast.Constant) else "…" for part in node.values
                )
            elif isinstance(node, ast.Constant) and isinstance(node.value, str):
                yield node.value


def test_the_troubleshooting_page_quotes_real_messages():
    page = (ROOT / "docs/help/troubleshooting.md").read_text()
    messages = re.findall(r"`(.*?)`", "\n".join(re.findall(r"^### .*", page, re.MULTILINE)))
    assert len(messages) > 50
    texts = set(source_texts())
    missing = [
        message
        for message in messages
        if not any(all(part.strip() in text for part in message.split("…")) for text in texts)
    ]
    assert not missing


def test_every_public_variable_is_in_the_reference():
    names = {text for text in source_texts() if re.fullmatch(r"HPCFIT_[A-Z_]+", text)}
    page = (ROOT / "docs/reference/variables.md").read_text()
    assert names == set(re.findall(r"`(HPCFIT_[A-Z_]+)`", page))
