"""Users' text as LaTeX source."""

import re

from pylatexenc import latexencode

_SCRIPTS = re.compile("[\0-\u017f\u0391-\u03c9\u2010-\u2030€←→\u2212∞≈≠≤≥]")
_NEEDS_A_PACKAGE = re.compile(
    r"(?i)\\(k|dh|dj|ng|th|nument|acute|nobreakdash|guil\w+|quote\w+base)\b"
)
# Braces keep [ and * from being read as arguments of \\, and -- and '' from becoming one sign.
_SIGNS = {"|": r"\textbar", '"': r"\texttt{\char34}"} | {sign: sign for sign in "[]*`"}
_TABLE = {
    code: macro
    for code, macro in latexencode.get_builtin_uni2latex_dict().items()
    if _SCRIPTS.match(chr(code)) and not _NEEDS_A_PACKAGE.search(macro)
} | {ord(sign): macro for sign, macro in _SIGNS.items()}
_ENCODER = latexencode.UnicodeToLatexEncoder(
    conversion_rules=[
        latexencode.UnicodeToLatexConversionRule(latexencode.RULE_DICT, _TABLE),
        latexencode.UnicodeToLatexConversionRule(
            latexencode.RULE_REGEX, [(re.compile(r"([-'])(?=\1)"), r"\1")]
        ),
    ],
    replacement_latex_protection="braces-all",
    unknown_char_policy="unihex",
    unknown_char_warning=False,
)


def escaped(text: str) -> str:
    """One line of ASCII that LaTeX sets with no package. A sign it lacks prints as U+XXXX."""
    return _ENCODER.unicode_to_latex(" ".join(text.split()))
