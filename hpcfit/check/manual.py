"""Rewrite the rules in the manual: python -m hpcfit.check.manual docs/reference/check.md"""

import sys
from pathlib import Path
from typing import get_args

from hpcfit.check.rules import RULES
from hpcfit.check.rules.rule import Level

MARK = "<!-- The rest is written by: python -m hpcfit.check.manual docs/reference/check.md -->\n"


def refreshed(page: str) -> str:
    rules = sorted(RULES, key=lambda rule: (get_args(Level).index(rule.level), rule.code))
    parts = [page.partition(MARK)[0] + MARK]
    for rule in rules:
        bad, good = rule.examples
        parts.append(
            f"### {rule.code}\n\n**{rule.level.capitalize()}.** {rule.explanation}\n\n"
            f"```bash\n# Bad\n{bad}\n\n# Good\n{good}\n```\n"
        )
    return "\n".join(parts)


if __name__ == "__main__":
    path = Path(sys.argv[1])
    path.write_text(refreshed(path.read_text(encoding="utf-8")), encoding="utf-8")
