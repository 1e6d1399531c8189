"""A stand-in for CuPy: NumPy arrays that refuse to mix with host ones, and count their traffic.

It offers only what is listed here, and `test_cuda_standin.py` checks the lists against CuPy.
"""

import operator
import weakref
from dataclasses import dataclass
from types import ModuleType, SimpleNamespace

import numpy as np

#: Each function and method, with the keywords that it may be given.
CREATORS = {"empty": "dtype", "zeros": "dtype", "ones": "dtype", "full": "dtype", "arange": "dtype"}
FUNCTIONS = {
    "argsort": "kind",
    "ascontiguousarray": "dtype",
    "bincount": "minlength",
    "column_stack": "",
    "concatenate": "",
    "count_nonzero": "",
    "flatnonzero": "",
    "nonzero": "",
    "searchsorted": "side",
    "sort": "axis",
    "where": "",
}
UFUNCS = dict.fromkeys(("isfinite", "isnan", "ldexp", "maximum", "minimum", "sqrt"), "out")
METHODS = {
    **dict.fromkeys(("all", "any", "argmax", "argmin", "max", "mean", "min", "take"), "axis"),
    **dict.fromkeys(("copy", "nonzero", "ravel", "reshape", "squeeze"), ""),
    "astype": "copy",
    "cumsum": "axis dtype",
    "sum": "axis dtype",
}
_BINARY = "add sub mul truediv floordiv mod pow matmul and or"
_COMPARISONS = "lt le gt ge eq ne"


@dataclass
class Ledger:
    """What has crossed between host and device, and what the device holds."""

    capacity: int = 1 << 33
    held: int = 0
    peak: int = 0
    uploaded: int = 0
    downloaded: int = 0
    largest_download: int = 0
    transfers: int = 0

    def reset(self, capacity=1 << 33):
        vars(self).update(vars(Ledger(self.held + capacity, self.held, self.held)))

    def allocate(self, array):
        if self.held + array.nbytes > self.capacity:
            raise MemoryError(f"{array.nbytes} more bytes do not fit beside {self.held}")
        self.held += array.nbytes
        self.peak = max(self.peak, self.held)
        _OWNERS.add(id(array))
        weakref.finalize(array, self._release, id(array), array.nbytes)

    def _release(self, owner, size):
        _OWNERS.discard(owner)
        self.held -= size

    def download(self, size):
        self.transfers += 1
        self.downloaded += size
        self.largest_download = max(self.largest_download, size)


LEDGER, _OWNERS = Ledger(), set()


def unwrap(value):
    """The NumPy arrays inside an operand. A host array among them is a mix-up."""
    if isinstance(value, DeviceArray):
        return value.memory
    if isinstance(value, np.ndarray | list):
        raise TypeError(f"A host {type(value).__name__} was mixed with device arrays.")
    if isinstance(value, tuple):
        parts = [unwrap(part) for part in value]
        return type(value)(*parts) if hasattr(value, "_fields") else tuple(parts)
    return value


def _wrap(result):
    # As in CuPy, a reduction gives an array of no dimensions, which is still on the device.
    return (
        tuple(map(_wrap, result)) if isinstance(result, tuple) else DeviceArray(np.asarray(result))
    )


def _on_device(function, keywords=""):
    def run(*arguments, **options):
        if unknown := options.keys() - set(keywords.split()):
            raise TypeError(f"{function.__name__} is not known to take {unknown} in CuPy.")
        with np.errstate(all="ignore"):
            return _wrap(function(*unwrap(arguments), **{k: unwrap(v) for k, v in options.items()}))

    return run


def _read_back(convert):
    def read(self):
        LEDGER.download(self.memory.nbytes)
        return convert(self.memory)

    return read


class DeviceArray:
    """Looks like a CuPy array to the code under test, and like a DLPack one on a GPU to users'."""

    __array_ufunc__ = None
    device = "stand-in"

    def __init__(self, memory):
        self.memory = owner = memory
        while isinstance(owner.base, np.ndarray):
            owner = owner.base
        if id(owner) not in _OWNERS:
            LEDGER.allocate(owner)

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __len__(self):
        return len(self.memory)

    def __iter__(self):
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, key):
        return _wrap(self.memory[unwrap(key)])

    def __setitem__(self, key, value):
        self.memory[unwrap(key)] = unwrap(value)

    def __array_namespace__(self, api_version=None):
        return xp

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, *, dl_device=None, **options):
        if dl_device != (1, 0):
            raise BufferError("This array is on a GPU.")
        return _asnumpy(self).__dlpack__(**options)

    __bool__, __int__, __float__ = map(_read_back, (bool, int, float))
    __neg__, __invert__ = map(_on_device, (operator.neg, operator.invert))
    T = property(_on_device(np.transpose))
    data = property(lambda self: SimpleNamespace(ptr=self.memory.ctypes.data))
    __cuda_array_interface__ = property(lambda self: self.memory.__array_interface__)


for name in ("dtype", "flags", "itemsize", "nbytes", "ndim", "shape", "size"):
    setattr(DeviceArray, name, property(operator.attrgetter(f"memory.{name}")))
for name, keywords in METHODS.items():
    setattr(DeviceArray, name, _on_device(getattr(np.ndarray, name), keywords))
for name in [
    prefix + word for word in _BINARY.split() for prefix in ("", "r", "i")
] + _COMPARISONS.split():
    setattr(DeviceArray, f"__{name}__", _on_device(getattr(np.ndarray, f"__{name}__")))


def _garbage(shape, dtype=float):
    """Reading what was never written should spoil the result."""
    return np.full(shape, np.nan if np.dtype(dtype).kind == "f" else 0x5A5A5A5A, dtype)


def _asarray(array, order=None, device=None):
    if isinstance(array, DeviceArray):
        return array if array.flags.c_contiguous or order is None else array.copy()
    LEDGER.transfers += 1
    LEDGER.uploaded += array.nbytes
    return DeviceArray(np.array(array, order=order or "K"))


def _asnumpy(array):
    return _read_back(lambda memory: memory.copy())(array)


xp = ModuleType("standin")
for name, keywords in {**CREATORS, **FUNCTIONS, **UFUNCS}.items():
    setattr(xp, name, _on_device(_garbage if name == "empty" else getattr(np, name), keywords))
xp.ndarray, xp.asarray, xp.asnumpy, xp.from_dlpack = DeviceArray, _asarray, _asnumpy, _asarray
