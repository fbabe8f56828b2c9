"""Grades, which sort a reply into one of a few answers. Each is a module of this package.

A module has:

- `ANSWERS`, the names of its outcomes.
- `NEEDS_LABELS`, whether it compares a reply with the row's label.
- `grader(setting)`, which returns a `Grader`. `setting` is the text in `grade: {name: setting}`, or
  `None`. It raises a `ValueError` if that is wrong.
- Optionally `check_label(spelling)`, which raises an `InputError` for a label that it cannot use.

The config imports these modules, so they import no heavy library.
"""

from collections.abc import Callable, Sequence

Grader = Callable[[str, Sequence[str]], str]
"""Maps a reply, and the accepted spellings of its row's label, to one of the `ANSWERS`."""
