"""Every option of Java's `CoreOptions` has its place in the manual."""

import re
from fnmatch import fnmatchcase

from harness import RUN
from stage import Stage, same, scenario

MANUAL = RUN.parent.parent.parent / "docs/options.md"
CLASSES = ("Honoured", "Refused for reading and writing", "Refused for writing", "Without effect")


def listed(section: str) -> list[str]:
    """The options in the second column of the section's table."""
    cells = [row.split("|")[2] for row in section.splitlines() if row.startswith("|")]
    return [name for cell in cells for name in re.findall(r"`([^`]+)`", cell)]


@scenario
def each_option_is_in_one_class(stage: Stage) -> None:
    sections = {section.splitlines()[0]: section for section in MANUAL.read_text().split("\n## ")}
    classes = {name: listed(sections[name]) for name in CLASSES}
    keys = stage.paimon_program("OptionRequests").ask(action="core_options")
    assert len(keys) > 200

    def classes_of(key: str) -> list[str]:
        """An option's own name counts before a pattern that fits it."""
        exact = [name for name, options in classes.items() if key in options]
        return exact or [name for name, options in classes.items() if any(fnmatchcase(key, o) for o in options)]

    same([key for key in keys if len(classes_of(key)) != 1], [])

    # None of those without effect may be taken for a typing error.
    inert = ", ".join(f"'{key}' = '1'" for key in keys if classes_of(key) == ["Without effect"])
    statements = [f"CREATE TABLE t (k INT) WITH ({inert})", "INSERT INTO t VALUES (1)", "SELECT k FROM t"]
    same(stage.shell().run(*statements)[-1], {"k": 1})
