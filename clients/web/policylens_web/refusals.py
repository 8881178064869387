"""Puts the server's refusals beside the fields that caused them, in the page's own words."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from policylens import PolicyLensError

# No field is to blame for the others, such as a key without the scope.
OF_INPUT = (
    *("INVALID_ARGUMENT", "NOT_FOUND", "ALREADY_EXISTS"),
    *("FAILED_PRECONDITION", "RESOURCE_EXHAUSTED"),
)
_WHICH = "it|them|the other|the column|its column"
# The server advises in the words of the command and the SDK.
WORDS = {
    r"(install that, and name it|import its package, or name that) with --env-package.*": (
        "whoever starts PolicyLens must allow that package"
    ),
    r"add --other-agent": "tick “The trace's actions are another agent's”",
    r" \(in Python, [^)]*\)": "",
    r"--outputs (\S+) --action-parts (\S+)": r"choose \1, with \2 as the choices in each part",
    r"(give )?--outputs ": "choose ",
    r"--open GROUP splits one": "To split one, import it with that under “Groups to open”",
    r"--action-parts (\S+)": r"give \1 as the choices in each part",
    r"import it with outputs `(\S+)`": r"choose \1",
    r"with --group": "under “Groups”",
    r"\bframe_skip must": "the frame skip must",
    r"\bsticky_actions must": "sticky actions must",
    r"; the columns are .*\. Name it with the `action` option": ": mark one as the action",
    r"name their column with the `env` option": "mark their column as the environment",
    r"group them with the `action_ranges` option": "mark them as amounts",
    rf"\bname ({_WHICH}) in `": r"mark \1 as `",
    r"\bnamed in `": "marked as `",
    r", in `features` or": ", mark them as `features` or",
    r"( as| or) `features`": r"\1 a feature",
    r"; give each step of each environment its own row, with an `env` column": (
        ": mark only one column as that, or give each step of each environment its own row"
    ),
    r"`categorical`": "a category",
    r"`ignore`": "not used",
}


class FieldError(Exception):
    """Its message is shown beside the form's `field`."""

    def __init__(self, field: str, message: str) -> None:
        super().__init__(message)
        self.field = field


def reworded(message: str) -> str:
    for pattern, words in WORDS.items():
        message = re.sub(pattern, words, message)
    return message


@contextmanager
def blaming(field: str, /, **patterns: str) -> Iterator[None]:
    """Shows a refusal beside the first field whose pattern it holds, or else beside `field`."""
    try:
        yield
    except PolicyLensError as error:
        if error.code.name not in OF_INPUT:
            raise
        named = (name for name, pattern in patterns.items() if re.search(pattern, error.message))
        raise FieldError(next(named, field), error.message) from None
