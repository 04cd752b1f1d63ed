"""Apply a script's safe fixes, for --fix and --diff."""

import re
from collections import Counter
from difflib import unified_diff

from hpcfit.check.edits import apply
from hpcfit.check.findings import Finding, check_source
from hpcfit.check.rules import RULES
from hpcfit.check.sbatch.reading import Cluster

_MAX_ROUNDS = 50


def _codes(findings: list[Finding], but: str) -> Counter[str]:
    return Counter(finding.code for finding in findings if finding.code != but)


def fixed(source: str, cluster: Cluster) -> str:
    """Return the script with its safe fixes applied.

    Rules are fixed one at a time, since their edits move lines and may depend on each other.
    """
    findings, refused = check_source(source, cluster).findings, set[str]()
    for _ in range(_MAX_ROUNDS):
        fixable = {finding.code for finding in findings if finding.edits} - refused
        for rule in (rule for rule in RULES if rule.code in fixable):
            changed = apply(source, (each.edits for each in findings if each.code == rule.code))
            if changed != source:
                break
        else:
            break
        after = check_source(changed, cluster).findings
        # A repair may reveal findings, because it makes more of the script readable. Any other fix
        # is refused if it adds findings of other rules.
        if rule.repairs or _codes(after, rule.code) <= _codes(findings, rule.code):
            source, findings = changed, after
        else:
            refused.add(rule.code)
    return source


def diff(path: str, old: str, new: str) -> str:
    """Return a unified diff that `patch` can apply."""
    before, after = (re.findall(r".*\n|.+", text) for text in (old, new))
    return "".join(
        row if row.endswith("\n") else f"{row}\n\\ No newline at end of file\n"
        for row in unified_diff(before, after, path, path)
    )
