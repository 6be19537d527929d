"""Text as LaTeX that needs no package, and in which nothing of the user's becomes a command."""

import re
import unicodedata

_TEXT = {
    **{character: f"\\{character}" for character in "#$%&_{}"},
    **{
        character: f"{{{character}}}" for character in "[]*`"
    },  # which could continue a command, or a ligature
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "–": "--",
    "—": "---",
    "‘": "`",
    "’": "'",
    "“": "``",
    "”": "''",
    "…": r"\ldots{}",
    "†": r"\dag{}",
    **{
        letter: f"\\{name}{{}}"
        for letter, name in zip("ßæÆœŒøØłŁ", ["ss", "ae", "AE", "oe", "OE", "o", "O", "l", "L"], strict=True)
    },
}
_MATHS = {
    "−": "-",
    "±": r"\pm",
    "×": r"\times",
    "·": r"\cdot",
    "√": r"\surd",
    "≤": r"\leq",
    "≥": r"\geq",
    "≠": r"\neq",
    "≈": r"\approx",
    "∞": r"\infty",
    "→": r"\to",
    "°": r"^\circ",
    "µ": r"\mu",
    "′": "'",
    "⁻": "^-",
    **{raised: f"^{digit}" for digit, raised in enumerate("⁰¹²³⁴⁵⁶⁷⁸⁹")},
    **{lowered: f"_{digit}" for digit, lowered in enumerate("₀₁₂₃₄₅₆₇₈₉")},
}
_GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ"
_ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327",
        "`'^~=u.\"rHvc",
        strict=True,
    )
)


def _character(character: str) -> str:
    if character in _TEXT:
        return _TEXT[character]
    if character.isascii() and character.isprintable():
        return character
    if character in _MATHS:
        return f"${{{_MATHS[character]}}}$"
    if character in _GREEK:
        name = unicodedata.name(character).split()[-1].lower().replace("lamda", "lambda")
        return f"$\\{name if character.islower() else name.capitalize()}$"
    base, *marks = list(unicodedata.normalize("NFD", character))
    if base.isascii() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{base}}}"
    code = f"{{[}}U+{ord(character):04X}{{]}}"  # for pdfLaTeX, which would stop at the character itself
    return f"\\ifdefined\\Umathchar {character}\\else{code}\\fi{{}}" if character.isprintable() else code


def escaped(text: str, *, math: bool = False) -> str:
    """With `math`, what stands between dollar signs is left as it is."""
    text = " ".join(unicodedata.normalize("NFC", text).split())
    parts = re.split(r"(\$[^$]+\$)", text) if math else [text]
    return "".join(
        part if place % 2 else "-{}-".join("".join(map(_character, piece)) for piece in part.split("--"))
        for place, part in enumerate(parts)
    )
