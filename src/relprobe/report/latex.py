"""Printed cells as LaTeX that needs no package, and is narrow enough for a paper."""

import re
import textwrap
from collections.abc import Iterator

_MOST_LINES = 44  # A tabular cannot break across pages, so a long table is several.
_LONG_CELL = 30
_LINE = 21  # characters, in the column that a long cell gets
_HEADING_WIDTH = 9
_NUMBER = re.compile(r"(-?\d+\.\d+)(?: \[(-?[\d.]+), (-?[\d.]+)\])?")
_PREAMBLE = (
    *(rf"\providecommand{{\{rule}rule}}{{\hline}}" for rule in ("top", "mid", "bottom")),
    r"\providecommand{\relprobefit}[1]{\leavevmode\sbox0{#1}\ifdim\wd0>\linewidth"
    r"\ifdefined\resizebox\sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi\fi\usebox0}",
)
_ESCAPES = {
    **{sign: "\\" + sign for sign in "#$%&_{}"},
    **{sign: "{" + sign + "}" for sign in "[]*-`'"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "\n": r"\textbackslash{}n ",
    "–": "--",
    "†": r"\dag{}",
    "‡": r"\ddag{}",
    "β": r"$\beta$",
    "␣": r"\textvisiblespace{}",
}
_EVERY_ENGINE = re.compile("[ -~¡¿À-ÏÑ-ÖØ-Ýß-ïñ-öø-ý]")


def _needs_no_code(character: str) -> bool:
    return character in _ESCAPES or bool(_EVERY_ENGINE.match(character))


def _character(character: str) -> str:
    if _needs_no_code(character):
        return _ESCAPES.get(character, character)
    code = rf"{{[}}U+{ord(character):04X}{{]}}\allowbreak"
    # XeLaTeX and LuaLaTeX set the character itself, and pdfLaTeX, which would stop, its code.
    either = rf"\ifdefined\Umathchar {character}\else {code}\fi"
    return (either if character.isprintable() else code) + "{}"


def _text(cell: str) -> str:
    return "".join(map(_character, cell))


def _line(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"


def _heading(words: str, is_numeric: bool) -> str:
    parts = textwrap.wrap(words, _HEADING_WIDTH, break_long_words=False, break_on_hyphens=False)
    side, lines = "r" if is_numeric else "l", r"\\".join(map(_text, parts))
    return (
        rf"\begin{{tabular}}[b]{{@{{}}{side}@{{}}}}{lines}\end{{tabular}}" if parts[1:] else lines
    )


def _row(cells: list[str], numeric: list[bool]) -> Iterator[str]:
    """Numbers get true minus signs, and their intervals a line below them."""
    found = [own and _NUMBER.fullmatch(cell) for cell, own in zip(cells, numeric, strict=True)]
    values = [f"${n[1]}$" if n else _text(cell) for cell, n in zip(cells, found, strict=True)]
    below = [rf"{{\scriptsize$[{n[2]}, {n[3]}]$}}" if n and n[2] else "" for n in found]
    yield from [_line(values) + "[-2pt]", _line(below)] if any(below) else [_line(values)]


def _height(cell: str) -> int:
    """In lines, with room for the characters that pdfLaTeX shows by their code."""
    width = sum(1 if _needs_no_code(own) else 10 for own in cell)
    return -(-width // _LINE) if len(cell) > _LONG_CELL else 1


def _bodies(rows: list[list[str]], groups: list[str], numeric: list[bool]) -> Iterator[list[str]]:
    """The lines of each tabular. A group's name stands above its rows, and again after a break."""
    lines: list[str] = []
    height, last = 0, ""
    for cells, group in zip(rows, groups, strict=True):
        own = list(_row(cells, numeric))
        needed = max(len(own), *map(_height, cells))
        if lines and height + needed > _MOST_LINES:
            yield lines
            lines, height, last = [], 0, ""
        if group != last:
            lines.append(rf"\multicolumn{{{len(cells)}}}{{l}}{{\itshape {_text(group)}}} \\")
        lines += own
        height, last = height + needed + (group != last), group
    yield lines


def tabulars(
    title: str,
    headings: list[str],
    numeric: list[bool],
    rows: list[list[str]],
    groups: list[str],
    footnote: str,
) -> str:
    """`groups` holds each row's subheading, or an empty text for none."""
    layout = ""
    for index, is_numeric in enumerate(numeric):
        is_long = any(len(row[index]) > _LONG_CELL for row in rows)
        layout += "r" if is_numeric else r"p{0.35\linewidth}" if is_long else "l"
    head = [
        rf"\relprobefit{{\setlength{{\tabcolsep}}{{4pt}}\begin{{tabular}}{{{layout}}}",
        r"\toprule",
        _line(list(map(_heading, headings, numeric))),
        r"\midrule",
    ]
    parts = (
        "\n".join([*head, *body, r"\bottomrule", r"\end{tabular}}"])
        for body in _bodies(rows, groups, numeric)
    )
    return "\n".join(
        [
            f"% {title}.",
            "% With booktabs it takes those rules, and with graphicx it shrinks to fit the line.",
            *(f"{line}%" for line in _PREAMBLE),
            "\n\\par\\medskip\\noindent\n".join(parts),
            *([r"\par\noindent " + _text(footnote)] if footnote else []),
            "",
        ]
    )
