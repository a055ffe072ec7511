"""A digest of everything that decides a kernel's machine code, and of little else.

It follows what the compiler follows: the kernel's bytecode, and the globals, closures and overloads
that it refers to. It reads the loaded objects and no file, so it holds in a zip and while sources
are being edited, and it ignores paths, line numbers, comments and docstrings.
"""

import dis
import functools
import hashlib
import io
import pickle
import sys
from types import CodeType, FunctionType, ModuleType
from typing import Any

from llvmlite import ir
from numba import extending, types

from distmargin.compute.jit import numba_internals

# Known by name alone, since the cache keeps their versions apart.
_TOOLCHAIN = sys.stdlib_module_names | {"llvmlite", "numba", "numpy"}
_PLAIN = {bool, bytes, dict, float, int, list, str, tuple, type(None)}


def digest(dispatcher: Any, signature: Any) -> str:
    """Raises if the kernel refers to something whose content cannot be told."""
    describer = _Describer(_package(dispatcher.py_func.__module__))
    return describer.digest((dispatcher, signature, describer.overloads_of_operators()))


@functools.cache
def _digest_of_module(module: ModuleType) -> str:
    """An intrinsic's module also registers data models and lowerings, which it never names."""
    members = [item for item in vars(module).items() if not item[0].startswith("__")]
    return _Describer(_package(module.__name__), module).digest(members)


class _Describer(pickle.Pickler):
    """Pickle writes data by value and code by name; this writes code by value too.

    Nothing ever loads the result.
    """

    def __init__(self, package: str, module: ModuleType | None = None) -> None:
        self._stream, self._module, packages = io.BytesIO(), module, {"distmargin", package}
        super().__init__(self._stream, protocol=4)
        self.fast = True  # or the bytes would depend on which equal values are one object
        self._seen: dict[Any, int] = {}
        self._overloads = sorted(
            (
                o
                for o in numba_internals.overloads()
                if _package(o.definition.__module__) in packages
            ),
            key=lambda each: each.definition.__module__,
        )

    def digest(self, value: Any) -> str:
        self.dump(value)
        return hashlib.sha256(self._stream.getvalue()).hexdigest()[:32]

    def overloads_of_operators(self) -> list[Any]:
        """Those of operators, library functions and methods, which no global leads to."""
        return [o for o in self._overloads if _is_toolchain(o.target) or o.target is o.definition]

    def persistent_id(self, value: Any) -> Any:
        if type(value) in _PLAIN:
            return None
        if isinstance(value, CodeType):
            return _code(value, value.co_consts)
        if isinstance(value, set | frozenset):
            return "set", sorted(value, key=repr)
        if isinstance(value, ModuleType):
            return "module", value.__name__
        if isinstance(value, property):
            return "property", value.fget
        if isinstance(value, ir.Type):  # its attributes grow as it is used
            return "llvm", str(value)
        if isinstance(value, types.Type):
            return type(value), value.name if isinstance(value, types.Omitted) else value.key
        if isinstance(value, type | FunctionType) or hasattr(value, "__wrapped__"):
            return None if _is_toolchain(value) else self._definition(value)
        return None

    def _definition(self, value: Any) -> Any:
        if value in self._seen:
            return "seen", self._seen[value]
        self._seen[value] = len(self._seen)
        if extending.is_jitted(value):
            return "jitted", value.py_func, sorted(value.targetoptions.items()), value.locals
        if isinstance(value, numba_internals.Intrinsic):
            module = sys.modules[value.__module__]
            whole = None if module is self._module else _digest_of_module(module)
            return "intrinsic", value.__wrapped__, whole
        if isinstance(value, type):
            return _class(value)
        if isinstance(value, FunctionType):
            return _function(value), [each for each in self._overloads if each.target is value]
        return type(value), value.__wrapped__


def _package(module: str | None) -> str:
    return (module or "").partition(".")[0]


def _is_toolchain(value: Any) -> bool:
    return _package(getattr(value, "__module__", type(value).__module__)) in _TOOLCHAIN


def _is_data(member: Any) -> bool:
    return not hasattr(member, "__get__")


def _class(cls: Any) -> Any:
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        # An overload can take these from an argument's type. Plain methods are for Python.
        static = [
            (name, member)
            for name, member in vars(cls).items()
            if not name.startswith(("__", "_field"))
            and (
                isinstance(member, staticmethod) or extending.is_jitted(member) or _is_data(member)
            )
        ]
        members = [cls._fields, cls._field_defaults, static]
    else:
        members = [
            (name, member)
            for name, member in vars(cls).items()
            if isinstance(member, FunctionType) or not name.startswith(("__", "_abc_"))
        ]
    return "class", cls.__module__, cls.__qualname__, cls.__bases__, members


def _function(function: FunctionType) -> Any:
    code, scope = function.__code__, function.__globals__
    constants = code.co_consts
    if function.__doc__ is not None and constants[:1] == (function.__doc__,):
        constants = constants[1:]
    names, attributes = _names(code)
    referred = [(name, scope[name]) for name in sorted(names) if name in scope]
    referred += [("cell", cell.cell_contents) for cell in function.__closure__ or ()]
    modules = [value for _, value in referred if isinstance(value, ModuleType)]
    for module in modules:  # grows by the submodules that it finds
        if _package(module.__name__) not in _TOOLCHAIN:
            used = [(name, vars(module)[name]) for name in sorted(attributes & vars(module).keys())]
            referred += used
            modules += [v for _, v in used if isinstance(v, ModuleType) and v not in modules]
    defaults = function.__defaults__, function.__kwdefaults__
    return function.__module__, _code(code, constants), defaults, referred


def _code(code: CodeType, constants: tuple[Any, ...]) -> Any:
    arguments = code.co_argcount, code.co_kwonlyargcount, code.co_flags
    names = code.co_qualname, code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars
    return code.co_code, code.co_exceptiontable, constants, arguments, names


@functools.cache
def _names(code: CodeType) -> tuple[set[str], set[str]]:
    """The globals and the attributes that a function and its inner functions may read."""
    steps = list(dis.get_instructions(code))
    if any(step.opname == "IMPORT_NAME" for step in steps):
        raise pickle.PicklingError(f"{code.co_qualname} imports a module as it runs")
    names = {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    attributes = set(code.co_names)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            names |= _names(inner)[0]
            attributes |= _names(inner)[1]
    return names, attributes
