"""Runs torch code on shapes alone, and counts the bytes that it would hold on a card.

Weights and large tensors are on the meta device. Small ones keep their values, because pipelines and models branch on
timesteps and masks, which torch's own fake tensors do not allow.
"""

import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from runner.worker.sizing.allocator import Allocator

aten = torch.ops.aten
META, _HOST = torch.device("meta"), torch.device("cpu")
_SDPA = torch.nn.functional.scaled_dot_product_attention
_LARGEST_WITH_VALUES = 2**22
_WORKSPACE_KEY = 0


class _Shape(NamedTuple):
    size: tuple[int, ...]
    stride: tuple[int, ...]
    dtype: torch.dtype

    def empty(self) -> Tensor:
        return torch.empty_strided(self.size, self.stride, dtype=self.dtype, device=META)


# Most meta kernels are written in Python and are slow, and each block and each frame asks the same of them.
_KNOWN: dict[object, _Shape] = {}


class Counter(TorchDispatchMode):
    """With `fuses`, as under a compiler: pointwise work needs no room, and nor do float32 forms of 16-bit values."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.held = self.peak = 0
        self.fuses = False
        self.allocator = Allocator()
        # Tensors that a compiler may never write out, by their key, with their size.
        self._unwritten: dict[int, int] = {}
        self._tiles: dict[object, tuple[_Shape, int]] = {}
        self._alive: dict[int, weakref.finalize[Any, Any]] = {}

    def __torch_dispatch__(self, op: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        output = _run(op, args, kwargs)
        if not op.is_view and not op._schema.is_mutable:
            for tensor in _tensors([output]):
                self._count(tensor)
        if not (self.fuses and (torch.Tag.pointwise in op.tags or op.is_view or op is aten._to_copy.default)):
            for key, size in self._unwritten.items():
                self.allocator.take(key, size)
            self._unwritten.clear()
        if op is aten.convolution.default:
            workspace = _workspace(args[0], args[1], output)
            self.peak = max(self.peak, self.held + workspace)
            self.allocator.take(_WORKSPACE_KEY, workspace)
            self.allocator.give_back(_WORKSPACE_KEY)
        elif not (self.fuses and torch.Tag.pointwise in op.tags):
            self.peak = max(self.peak, self.held)
        return output

    def _count(self, tensor: Tensor) -> None:
        storage = tensor.untyped_storage()
        if tensor.is_meta and id(storage) not in self._alive:
            size = 0 if self.fuses and tensor.dtype == torch.float32 else storage.nbytes()
            self._alive[id(storage)] = weakref.finalize(storage, self._free, id(storage), size)
            self._unwritten[id(storage)] = size
            self.held += size

    def _free(self, key: int, size: int) -> None:
        del self._alive[key]
        self._unwritten.pop(key, None)
        self.allocator.give_back(key)
        self.held -= size

    def once_for_each_shape(self, forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """For a decoder that gets many tiles. One that is handed a cache runs each time."""
        if kwargs or len(args) > 1:
            return forward(*args, **kwargs)
        if (key := _described(args)) not in self._tiles:
            earlier, held = self.take_peak(), self.held
            output = forward(*args)
            if isinstance(output, Tensor):
                self._tiles[key] = _Shape(tuple(output.shape), output.stride(), output.dtype), self.peak - held
            self.peak = max(self.peak, earlier)
            return output
        shape, needed = self._tiles[key]
        self.peak = max(self.peak, self.held + needed)
        return shape.empty()

    def take_peak(self) -> int:
        peak, self.peak = self.peak, self.held
        return peak


class _AsOnACard(TorchFunctionMode):
    """On the meta device, torch would write out all of attention's scores."""

    def __torch_function__(self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function in (torch.tensor, torch.as_tensor):  # These pass no operator that could keep their values.
            return function(*args, **kwargs | {"device": None})
        if function is not _SDPA:
            return function(*args, **kwargs)
        given = dict(zip(("query", "key", "value", "attn_mask"), args, strict=False)) | kwargs
        query, mask = given["query"], given.get("attn_mask")
        # The kernel takes a mask in the queries' type.
        _bias = None if mask is None else mask.to(query.dtype)
        *batch, heads, tokens, _ = query.shape
        shape = (*batch, tokens, heads, given["value"].shape[-1])
        return torch.empty(shape, dtype=query.dtype, device=META).transpose(-2, -3)


@contextmanager
def counting() -> Iterator[Counter]:
    with torch.no_grad(), _AsOnACard(), Counter() as counter:
        yield counter


def _workspace(states: Tensor, weight: Tensor, output: Tensor) -> int:
    """cuDNN computes with the channels last, and copies what is not."""
    return 0 if states.stride(1) == 1 or weight.stride(1) == 1 else states.nbytes + output.nbytes


def _run(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    given = list(_tensors([*args, *kwargs.values()]))
    has_values = not any(tensor.is_meta for tensor in given)
    if op is aten._local_scalar_dense.default and not has_values:
        return torch.ones((), dtype=args[0].dtype).item()
    if op._schema.is_mutable:
        return op(*args, **kwargs) if has_values else args[0]
    if op.is_view:
        return op(*args, **kwargs)
    if op is aten._to_copy.default and _is_only_moved(args[0], kwargs):
        return args[0]
    if has_values and given and (torch.Tag.dynamic_output_shape in op.tags or op is aten._local_scalar_dense.default):
        return op(*args, **kwargs)
    if op is aten.index.Tensor:
        args = [args[0], [part for index in args[1] for part in _as_positions(index)]]
    shaped = _on_shapes(op, args, kwargs)
    if has_values and all(tensor.nbytes <= _LARGEST_WITH_VALUES for tensor in _tensors([shaped])):
        return op(*args, **kwargs | ({"device": _HOST} if "device" in kwargs else {}))
    return shaped


def _is_only_moved(tensor: Tensor, kwargs: dict[str, Any]) -> bool:
    is_moved = kwargs.get("device", tensor.device) != tensor.device
    return is_moved and tensor.is_meta and kwargs.get("dtype", tensor.dtype) == tensor.dtype


def _as_positions(index: Tensor | None) -> Sequence[Tensor | None]:
    is_mask = index is not None and index.dtype == torch.bool and not index.is_meta
    return index.nonzero(as_tuple=True) if index is not None and is_mask else [index]


def _on_shapes(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    key = (op, _described(args), tuple(kwargs), _described(list(kwargs.values())))
    if key in _KNOWN:
        return _KNOWN[key].empty()
    args, kwargs = tree_map_only(Tensor, lambda tensor: tensor.to(META), (args, kwargs))
    changes = {name: value for name, value in (("device", META), ("generator", None)) if name in kwargs}
    output = op(*args, **kwargs | changes)
    if op is aten.convolution.default and args[1].stride(1) == 1 and args[1].shape[1] > 1:
        output = output.movedim(1, -1).contiguous().movedim(-1, 1)
    if isinstance(output, Tensor) and op is not aten._unsafe_view.default:
        _KNOWN[key] = _Shape(tuple(output.shape), output.stride(), output.dtype)
    return output


def _described(value: Any) -> object:
    if isinstance(value, Tensor):
        return value.shape, value.stride(), value.dtype
    if isinstance(value, list | tuple):
        return tuple(map(_described, value))
    return None if isinstance(value, torch.Generator) else (type(value), value)


def _tensors(values: Sequence[Any]) -> Iterator[Tensor]:
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from _tensors(value)
