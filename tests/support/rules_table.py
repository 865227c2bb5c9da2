"""The table of docs/rules.md, made from the rules. scripts/generate-rules writes it there."""

import re

from wheelfix.judging.catalogue import all_rules

# Options, words that Markdown would take for emphasis, and the command.
_CODE = re.compile(r"--ignore [\w-]+|(?<![\w-])--?[A-Za-z][\w=,-]*\w|\w*_[\w*]+|(?<!a )\brepair\b")


def rules_table():
    rows = [("Rule", "Finds", "Cure"), ("---", "---", "---")]
    for rule in all_rules().values():
        texts = (_CODE.sub(r"`\g<0>`", text) for text in (rule.description, rule.fix))
        rows.append((f"`{rule.name}`", *texts))
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)
