"""The work behind each rule: read the stores, call the library, write the results.

A job is a function of its spec, and is run as `python -m relprobe.jobs MODULE.FUNCTION SPEC`.
"""

from typing import Any

from relprobe.cells import Question

Spec = dict[str, Any]


def question_of(spec: Spec) -> Question:
    return Question(*(spec[field] for field in Question._fields))
