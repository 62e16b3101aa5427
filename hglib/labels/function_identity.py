"""The identity of a user's function, so that its verdicts are reused only until it is edited."""

import os
import re
import site
import sys
import sysconfig
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import joblib
import numpy as np
import pandas as pd

from hglib import store

_LIBRARY_DIRECTORIES = (
    sysconfig.get_path("stdlib"),
    *site.getsitepackages(),
    site.getusersitepackages(),
    f"{Path(store.__file__).parent}{os.sep}",  # hglib, which may be an editable install
)
_ADDRESS = re.compile(r" at 0x[0-9a-f]+", re.I)


class FunctionIdentity(NamedTuple):
    code_digest: str  # of its code, and of the user's code that it refers to
    input_digests: dict[str, str]  # of each variable that this code reads, and each file it names


def identify_function(function: Callable[..., Any]) -> FunctionIdentity:
    """Comments, line numbers and file names do not count, so a notebook's cell may run again."""
    collector = _Collector()
    collector.add("", function)
    return FunctionIdentity(store.compute_digest(collector.code), collector.input_digests)


class _Collector:
    def __init__(self) -> None:
        self.code: list[Any] = []
        self.input_digests: dict[str, str] = {}
        self._visited: dict[int, Any] = {}  # holding each object keeps its id unique

    def add(self, name: str, value: Any) -> None:
        self.input_digests[name] = store.compute_digest(self._describe(name, value))

    def _describe(self, name: str, value: Any) -> Any:
        """Return `value` as JSON, and `add` the variables and files that it refers to."""
        match value:
            case str() | Path():
                if os.path.isfile(value):  # noqa: PTH113  (it accepts any string)
                    self.input_digests[f"file {value}"] = store.compute_file_digest(Path(value))
                return str(value)
            case None | int() | float():
                return value
            case np.ndarray() | pd.DataFrame() | pd.Series() | pd.Index():
                return joblib.hash(value.copy())
            case re.Pattern():
                return [repr(value.pattern), value.flags]
        if id(value) in self._visited:
            return None
        self._visited[id(value)] = value
        match value:
            case Mapping():
                return [self._describe(name, pair) for pair in value.items()]
            case list() | tuple():
                return [self._describe(name, item) for item in value]
            case set() | frozenset():
                return sorted(repr(self._describe(name, item)) for item in value)
            case CodeType():
                return [value.co_code.hex(), value.co_names, self._describe(name, value.co_consts)]
            case ModuleType():
                return value.__name__
        for member_name, member in self._iter_members(value):
            self.add(f"{name}.{member_name}", member)
        return _ADDRESS.sub("", repr(value)) if _is_library_object(value) else None

    def _iter_members(self, value: Any) -> Iterator[tuple[str, Any]]:
        match value:
            case partial():
                yield from {"function": value.func, "args": value.args, **value.keywords}.items()
            case MethodType():
                yield from {"function": value.__func__, "self": value.__self__}.items()
            case BuiltinMethodType():
                yield "self", value.__self__
            case property():
                yield "getter", value.fget
            case _ if _is_library_object(value):
                yield "wrapped", getattr(value, "__wrapped__", None)  # by a decorator
            case FunctionType():
                self.code.append(self._describe("", value.__code__) or value.__qualname__)
                yield from _iter_variables(value)
            case type():
                yield "bases", value.__bases__
                members = vars(value).items()
                yield from (m for m in members if callable(m[1]) or not m[0].startswith("_"))
            case _:
                yield "class", type(value)
                yield from getattr(value, "__dict__", {}).items()


def _is_library_object(value: Any) -> bool:
    definition = value if isinstance(value, type | FunctionType) else type(value)
    if isinstance(definition, FunctionType):
        return definition.__code__.co_filename.startswith((*_LIBRARY_DIRECTORIES, "<frozen"))
    path = getattr(sys.modules.get(definition.__module__), "__file__", None) or ""
    is_standard = definition.__module__.partition(".")[0] in sys.stdlib_module_names
    is_main = definition.__module__ == "__main__"  # in a notebook, its file is the kernel's
    return not is_main and (is_standard or path.startswith(_LIBRARY_DIRECTORIES))


def _iter_variables(function: FunctionType) -> Iterator[tuple[str, Any]]:
    """Yield the defaults, closure variables and globals of `function`."""
    yield "defaults", function.__defaults__
    yield "keyword defaults", function.__kwdefaults__
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # it is not assigned yet
            yield name, cell.cell_contents
    names = list(dict.fromkeys(_iter_names(function.__code__)))
    for name in filter(function.__globals__.__contains__, names):
        yield name, (value := function.__globals__[name])
        path = getattr(value, "__file__", None) if isinstance(value, ModuleType) else None
        if path and not path.startswith(_LIBRARY_DIRECTORIES):
            yield from ((f"{name}.{n}", vars(value)[n]) for n in names if n in vars(value))


def _iter_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iter_names(constant)
