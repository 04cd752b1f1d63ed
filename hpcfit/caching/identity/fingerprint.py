"""A digest of all that reading a dataset can reach, the same in every process.

The user's own objects are hashed by their code and by the attributes that reachable code mentions.
So a `self.rank` that only `__init__` uses does not give each rank its own cache. A library's
objects are hashed by what they would pickle. Addresses, locks, connections and the states of random
number generators are never hashed.
"""

import copyreg
import gc
import hashlib
import io
import os
import sys
from collections import deque
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import chain, islice
from types import (
    CodeType,
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, NamedTuple

from hpcfit.caching import bytecode
from hpcfit.caching.codec.data_paths import path_neutraliser
from hpcfit.caching.identity.array_digests import ArrayDigests, slices
from hpcfit.caching.identity.bookkeeping import Variables
from hpcfit.caching.identity.generators import global_generators, is_generator
from hpcfit.core.errors import raise_if_from_signal_handler

_SCALARS = frozenset({type(None), bool, int, float, complex, str})
_PLAIN = _SCALARS | {tuple, list, dict}
_MAPPINGS = (dict, MappingProxyType)
_SEQUENCES: tuple[type[Any], ...] = (
    list,
    tuple,
    deque,
    type({}.keys()),
    type({}.values()),
    type({}.items()),
)
_BATCH = 1024
# Objects of these modules belong to one process, and say nothing of the samples.
_PROCESS_MODULES = frozenset(
    "_ctypes _thread asyncio concurrent ctypes logging multiprocessing os queue socket ssl "
    "subprocess threading tqdm weakref".split()
)
# Reading a sample may call any special method but these.
_NEVER_CALLED = frozenset(
    f"__{name}__"
    for name in "init post_init new del repr copy deepcopy getstate setstate reduce reduce_ex "
    "annotate annotate_func replace".split()
)
# Code that uses these may read any attribute without naming it.
_REFLECTION = frozenset("getattr vars __dict__ asdict astuple attrgetter eval".split())


class Reachable(NamedTuple):
    digest: bytes
    generators: tuple[Any, ...]
    variables: Variables
    texts: set[str]
    """The strings and paths that were found. They are collected only with `keeps_texts`."""


def survey(dataset: object) -> Reachable:
    """Find the generators and variables, without the cost of a digest."""
    return Walk(hashing=False).run(dataset)


def texts_in(root: object, *, every_attribute: bool) -> set[str]:
    """Find the strings and paths, any of which may name a file."""
    return Walk(hashing=False, every_attribute=every_attribute, keeps_texts=True).run(root).texts


def fingerprint(
    root: object, ignored: Collection[Hashable] = (), *, every_attribute: bool = False
) -> Reachable:
    return Walk(ignored=ignored, every_attribute=every_attribute).run(root)


@dataclass
class _Namespaces:
    """The attributes of one class, of one module, or of all instances of one class."""

    always: Collection[str] = ()
    only_generators: bool = False
    members: list[Mapping[str, Any]] = field(default_factory=list)
    done: dict[str, int] = field(default_factory=dict)
    """For each attribute, how many members have been described."""


class Walk:
    """A traversal of the objects that a dataset can reach.

    It numbers objects as it finds them and describes each once, so cycles and depth do no harm.
    """

    def __init__(
        self,
        *,
        hashing: bool = True,
        ignored: Collection[Hashable] = (),
        every_attribute: bool = False,
        keeps_texts: bool = False,
    ) -> None:
        self._keeps_texts, self._texts = keeps_texts, set[str]()
        self._hashing, self._ignored, self._every_attribute = hashing, ignored, every_attribute
        self._digest, self._arrays = hashlib.sha256(), ArrayDigests()
        self._neutralise = path_neutraliser()
        # This also keeps temporary objects alive, so that their ids are not reused.
        self._objects: list[Any] = []
        self._numbers: dict[int, int] = {}
        self._names = {"set_epoch", "forward"}
        self._namespaces: dict[Hashable, _Namespaces] = {}
        self._record_kinds: set[type] = set()
        self._generators: list[Any] = []
        self._variables: Variables = {}
        pathlib, numpy = sys.modules.get("pathlib"), sys.modules.get("numpy")
        self._paths = (os.DirEntry, pathlib.PurePath) if pathlib else (os.DirEntry,)
        self._ndarray = numpy.ndarray if numpy else None
        self._numpy_scalars = (numpy.number, numpy.bool_) if numpy else ()

    def run(self, root: object) -> Reachable:
        self._values([root])
        described, names = 0, 0
        # Repeat, since code found later may mention an attribute that was skipped.
        while described < len(self._objects) or names < len(self._names):
            while described < len(self._objects):
                self._digest.update(b";")
                try:
                    self._describe(self._objects[described])
                except Exception as error:
                    # An object that cannot be inspected is hashed by its type alone.
                    raise_if_from_signal_handler(error)
                described += 1
            names = len(self._names)
            for number, (owner, namespaces) in enumerate(list(self._namespaces.items())):
                self._attributes(number, owner, namespaces)
        shared = set(map(id, global_generators()))
        held = tuple(each for each in self._generators if id(each) not in shared)
        return Reachable(self._digest.digest(), held, self._variables, self._texts)

    def _emit(self, *plain: object) -> None:
        if self._hashing:
            self._digest.update(self._neutralise(repr(plain)).encode())

    def _values(self, values: Iterable[Any]) -> None:
        rest = iter(values)
        while batch := list(islice(rest, _BATCH)):
            if not self._keeps_texts and _is_plain(batch):
                self._emit("plain", batch)
            else:
                self._emit([self._token(value) for value in batch])
        self._emit()

    def _token(self, value: Any, depth: int = 0) -> object:
        """Return a small value in plain form, or else the number under which it is described."""
        kind = type(value)
        if self._keeps_texts and issubclass(kind, (str, *self._paths)):
            self._texts.add(os.fsdecode(value))
        if kind in _SCALARS or (kind is bytes and len(value) <= 4096):
            return value
        if kind in _PLAIN and len(value) <= 16 and depth < 3:
            members = chain.from_iterable(list(value.items())) if kind is dict else value
            return [kind.__name__, *[self._token(member, depth + 1) for member in members]]
        if issubclass(kind, self._paths):
            return ["path", self._hashing and os.fspath(value)]
        if issubclass(kind, self._numpy_scalars):
            return [kind.__name__, value.item() if value.itemsize <= 8 else str(value)]
        if kind is self._ndarray and value.nbytes <= 4096 and value.dtype.kind in "biuf":
            return self._hashing and [
                "array",
                value.dtype.str,
                value.shape,
                hashlib.sha256(value.tobytes()).hexdigest(),
            ]
        value = vars(kind).get("_fingerprint_as", value)
        if id(value) not in self._numbers:
            self._numbers[id(value)] = len(self._objects)
            self._objects.append(value)
        return (self._numbers[id(value)],)

    def _describe(self, value: Any) -> None:
        kind = type(value := bytecode.without_hooks(value) if callable(value) else value)
        # This is a fast path, since a dataset may hold millions of such objects.
        if kind in self._record_kinds:
            self._digest.update(b"%d" % self._numbers[id(kind)])
            self._namespaces[id(kind), "instances"].members.append(_attributes_of(value))
        elif is_generator(value):
            self._generators.append(value)
        elif kind is FunctionType:
            self._function(value)
        elif kind is CodeType:
            self._emit(value.co_code, value.co_names, value.co_varnames)
            # Skip fragments such as the "/images/" of f"{root}/images/", which are not paths.
            self._values(each for each in value.co_consts if not self._is_fragment(each))
        elif kind is MethodType:
            self._values([value.__func__, value.__self__])
        elif kind in (staticmethod, classmethod, property):
            self._values([value.fget if kind is property else value.__func__])
        elif issubclass(kind, type):
            self._class(value)
        elif issubclass(kind, ModuleType):
            self._emit(value.__name__)
            if bytecode.is_own_module(value):
                self._namespaces[id(value)] = _Namespaces(members=[vars(value)])
        else:
            self._instance(value, kind)

    def _is_fragment(self, constant: object) -> bool:
        if not (self._keeps_texts and isinstance(constant, str)):
            return False
        return constant.startswith("/") and "/" not in constant.strip("/")

    def _instance(self, value: Any, kind: type) -> None:
        self._emit(self._token(kind))
        if hasattr(kind, "_fingerprint_parts"):  # The value is another cached dataset.
            self._values(value._fingerprint_parts())
            return
        is_container = self._contents(value, kind)
        namespace = kind is SimpleNamespace or kind.__module__ == "argparse"
        if namespace or bytecode.is_own_class(kind):
            if (owner := (id(kind), "instances")) not in self._namespaces:
                self._namespaces[owner] = _Namespaces(bytecode.names_in_library_bases(kind))
            self._namespaces[owner].members.append(_attributes_of(value))
            if not is_container:
                self._record_kinds.add(kind)
        elif is_container:
            if hasattr(value, "__dict__") and not hasattr(value, "_mmap"):
                self._values([vars(value)])
        elif kind.__module__.partition(".")[0] not in _PROCESS_MODULES:
            self._pickled(value)

    def _contents(self, value: Any, kind: type) -> bool:
        """Describe what a container, an array or a file holds. Return False for anything else."""
        numpy, torch = sys.modules.get("numpy"), sys.modules.get("torch")
        if issubclass(kind, _MAPPINGS):
            self._values(value.keys())
            self._values(value.values())
            self._values([value.default_factory] if hasattr(kind, "default_factory") else [])
        elif issubclass(kind, _SEQUENCES):
            self._values(value)
        elif issubclass(kind, (set, frozenset)):
            self._values(sorted(value, key=repr))
        elif base := next((base for base in (str, int, float) if issubclass(kind, base)), None):
            self._emit(base.__repr__(value))
        elif numpy and issubclass(kind, (numpy.ndarray, numpy.generic)):
            self._array(numpy.asarray(value))
        elif torch and issubclass(kind, torch.Tensor):
            self._emit(self._hashing and self._arrays.of_tensor(value))
        elif issubclass(kind, (io.BytesIO, io.StringIO)):
            self._values([value.getvalue()])
        elif issubclass(kind, io.IOBase):
            name = getattr(value, "name", None)  # A pipe's name is its descriptor number.
            self._values([name] if value.readable() and not isinstance(name, int) else [])
        else:
            try:
                view = memoryview(value)
            except (TypeError, ValueError):
                return False
            with view:
                self._emit(self._hashing and view.ndim and self._arrays.of_buffer(view))
        return True

    def _array(self, array: Any) -> None:
        has_texts = self._keeps_texts and array.dtype.kind in "UVT"
        if not (self._hashing or array.dtype.hasobject or has_texts):
            return
        if array.dtype.kind in "biufcmM" or self._arrays.mapped(array):
            self._emit(self._arrays.of_array(array))
            return
        # Hash by value, since the width of a string and the padding of a record may vary.
        self._emit(array.shape, array.dtype.names)
        for part in slices(array):
            self._values(part.tolist())

    def _pickled(self, value: Any) -> None:
        try:
            reducer: Any = copyreg.dispatch_table.get(type(value))
            recipe = reducer(value) if reducer else value.__reduce_ex__(5)
        except Exception as error:
            raise_if_from_signal_handler(error)
            # An object that does not pickle is hashed by its type and attributes alone.
            recipe = ""
        if isinstance(recipe, str):
            self._values([recipe, getattr(value, "__dict__", None)])
        else:
            self._values([*recipe[:3], *(list(items or ()) for items in recipe[3:5])])

    def _class(self, kind: type) -> None:
        own = bytecode.is_own_class(kind)
        # Leave out the module of the user's own class, since it is `__main__` in only some
        # programs.
        self._emit(kind.__qualname__, None if own else kind.__module__)
        self._values(kind.__bases__)
        self._namespaces[id(kind)] = _Namespaces(only_generators=not own, members=[vars(kind)])

    def _function(self, function: FunctionType) -> None:
        code, scope = function.__code__, function.__globals__
        names = bytecode.names_in(code)
        self._names |= names
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # The closure variable has no value yet.
                read = partial(_cell_values, cell)
                self._variable(id(cell), name, [cell.cell_contents], read)
        if not bytecode.is_own_file(code.co_filename):
            self._emit(function.__module__, function.__qualname__)
            return
        self._every_attribute |= bool(names & _REFLECTION)
        self._values([code, function.__defaults__, function.__kwdefaults__])
        self._values([{key: value for key, value in vars(function).items() if key in names}])
        for name in bytecode.operands(code, "LOAD_GLOBAL", "LOAD_NAME"):
            value = scope.get(name)
            # Reading may construct a class that has no instance yet, so include its `__init__`.
            if type(value) is type and id(value) not in self._numbers:
                self._values([vars(value).get("__init__")] if bytecode.is_own_class(value) else [])
            self._variable((id(scope), name), name, [value], partial(_column, [scope], name))
        for module in map(sys.modules.get, bytecode.operands(code, "IMPORT_NAME")):
            if module and bytecode.is_own_module(module):
                self._values([module])

    def _attributes(self, number: int, owner: Hashable, namespaces: _Namespaces) -> None:
        members, done = namespaces.members, namespaces.done
        known = done.get("", 0)
        for name in set().union(*members[known:]):
            done.setdefault(name, 0)
        done[""] = len(members)
        for name in sorted(name for name in done if type(name) is str):
            if done[name] == len(members) or not self._is_read(name, namespaces):
                continue
            values, done[name] = _column(members[done[name] :], name), len(members)
            if not namespaces.only_generators:
                self._emit(number)
                self._variable((owner, name), name, values, partial(_column, members[:64], name))
            elif is_generator(values[0]):
                self._token(values[0])
            else:
                self._names.update(*map(bytecode.names_in, bytecode.wrapped_code(values[0])))

    def _is_read(self, name: str, namespaces: _Namespaces) -> bool:
        if name.startswith("__") and name.endswith("__"):
            value = namespaces.members[0].get(name)
            return name not in _NEVER_CALLED and bool(bytecode.wrapped_code(value))
        if name in self._names or name in namespaces.always:
            return True
        return self._every_attribute and not namespaces.only_generators

    def _variable(
        self, key: Hashable, name: str, values: list[Any], read: Callable[[], list[Any]]
    ) -> None:
        self._variables[key] = read
        # Ignore the pid, which a dataset may store to note which process opened its files.
        is_pid = "pid" in name.lower() and type(values[0]) is int and values[0] == os.getpid()
        self._emit(name)
        self._values([] if is_pid or key in self._ignored else values)


def _is_plain(values: list[Any]) -> bool:
    """Return whether `repr` describes the values completely. The loops run in C, for speed."""
    for _ in range(6):
        kinds = set(map(type, values))
        if kinds <= _SCALARS:
            return True
        if not kinds <= _PLAIN or len(values := gc.get_referents(*values)) > _BATCH**2:
            break
    return False


def _attributes_of(value: object) -> Mapping[str, Any]:
    kind: type = type(value)
    attributes: dict[str, Any] = getattr(value, "__dict__", {})
    if slots := _slots(kind):
        attributes = dict(attributes)
        for name, slot in slots:
            with suppress(AttributeError):
                attributes[name] = slot.__get__(value)
    return attributes


@lru_cache(maxsize=1024)
def _slots(kind: type) -> list[tuple[str, Any]]:
    inherited = (vars(base) for base in kind.__mro__ if "__slots__" in vars(base))
    items = (item for attributes in inherited for item in attributes.items())
    return [(name, slot) for name, slot in items if type(slot) is MemberDescriptorType]


def _column(members: list[Mapping[str, Any]], name: str) -> list[Any]:
    return [member.get(name) for member in members]


def _cell_values(cell: Any) -> list[Any]:
    return [cell.cell_contents]
