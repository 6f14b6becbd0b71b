"""Write the API reference from the docstrings: python docs/make_api.py. It needs the extras installed."""

import inspect
import re
from functools import cached_property
from importlib import import_module
from pathlib import Path

from beliefkit.beliefs.continuous import Continuous
from beliefkit.filters.base import Filter

PACKAGES = ("beliefkit", "beliefkit.testing", "beliefkit.models.imu", "beliefkit.space", "beliefkit.neural")
OPENING = """# API reference

Generated from the docstrings by `python docs/make_api.py`. The examples write `import beliefkit as bk`.
"""
# The heading for the names from each folder, in order.
FOLDERS = {
    "beliefs": "Beliefs",
    "models": "Models",
    "numerics": "State spaces",
    "filters": "Filters",
    "learning": "Fitting and checking",
    "decisions": "Decisions",
    "io": "Files",
    "viz": "Plots",
    "errors": "Errors and warnings",
}
# Bases whose members are listed once.
SHARED = {"beliefs": ("Every continuous belief", Continuous), "filters": ("Every filter", Filter)}


def signature(function, bound=False):
    """Names and defaults alone, which read the same in every version of Python."""
    given = list(inspect.signature(function).parameters.values())[bound:]
    return str(inspect.Signature([each.replace(annotation=each.empty) for each in given if each.name[0] != "_"]))


def prose(docstring):
    """As Markdown: the entries under a heading such as `Args:` become a list."""
    text = re.sub(r"\n {8,}", " ", inspect.cleandoc(docstring or ""))
    text = re.sub(r"^(Args|Attributes|Returns|Raises):$", r"\1:\n", text, flags=re.MULTILINE)
    return re.sub(r"^ {4}([\w, ]+):", r"- `\1`:", text, flags=re.MULTILINE)


def members(cls):
    hidden = {name for _, base in SHARED.values() if base in cls.__mro__[1:] for name in vars(base)}
    found, bare = {}, []
    for base in reversed(cls.__mro__):
        if base.__module__.startswith("beliefkit"):
            found |= {name: each for name, each in vars(base).items() if name[0] != "_" and name not in hidden}
    for name, member in found.items():
        if isinstance(member, property | cached_property):
            call = name
        elif inspect.isfunction(member) or isinstance(member, classmethod | staticmethod):
            plain = inspect.isfunction(member)
            call = f"{'' if plain else f'{cls.__name__}.'}{name}{signature(getattr(cls, name), plain)}"
        else:
            continue
        text = " ".join(prose(member.__doc__).split())
        if text:
            yield f"- `{call}`: {text}"
        else:
            bare.append(f"`{call}`")
    if bare:
        yield f"- Also {', '.join(bare)}."


def entry(name, value):
    if isinstance(value, list):
        return f"#### `{name}`\n\n" + "\n".join(f"- `{each.__name__}`" for each in value)
    if not callable(value):
        return f"#### `{name}`\n\nThe constant {value:.12g}."
    called = not inspect.isclass(value) or getattr(value.__init__, "__module__", "").startswith("beliefkit")
    parts = [f"#### `{name}`", f"`{name}{signature(value)}`" if called else "", prose(value.__doc__)]
    if inspect.isclass(value):
        parts.append("\n".join(members(value)))
    return "\n\n".join(filter(None, parts))


def section(package):
    module, parts = import_module(package), [f"## `{package}`"]
    values = {name: getattr(module, name) for name in sorted(module.__all__)}
    if package != "beliefkit":
        parts += [prose(module.__doc__), "### Contents", *(entry(name, value) for name, value in values.items())]
        return "\n\n".join(parts) + "\n"
    folders = {name: value.__module__.split(".")[1] for name, value in values.items()}
    for folder in dict.fromkeys([*FOLDERS, *folders.values()]):
        parts.append(f"### {FOLDERS.get(folder, folder.capitalize())}")
        if folder in SHARED:
            parts += [f"#### {SHARED[folder][0]}", "\n".join(members(SHARED[folder][1]))]
        parts += [entry(name, value) for name, value in values.items() if folders[name] == folder]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text("\n".join([OPENING, *map(section, PACKAGES)]), encoding="utf-8")
