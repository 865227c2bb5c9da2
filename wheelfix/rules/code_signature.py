"""Missing, stale or voided code signatures. Each system that signs code has its own checks."""

from wheelfix.rules.shared.rule import Rule

RULE = Rule(
    name="code-signature",
    summary="A missing or stale signature on arm64",
    scope=(
        "Also a hardened program that may not load its libraries. As a warning, a stale one on "
        "x86_64, and a Developer ID or Authenticode signature that a repair voids."
    ),
    symptom="Killed: 9, on import.",
    cause="A tool edited the file after it was signed.",
    fix="repair signs it ad hoc. Sign again afterwards if it needs a Developer ID.",
    rank=170,
)
