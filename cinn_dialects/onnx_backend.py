"""The standard interface of an ONNX backend: `prepare(model).run(inputs)`.

Where an input decides a shape, as the `shape` of a Reshape does, the model is imported when it is
run, with just those inputs as constants, and that build is kept for their values.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cinn_dialects.driver import build
from cinn_dialects.errors import ArgumentError, CinnError, suggest
from cinn_dialects.frontend.importing import UnsupportedError, needing_extra

with needing_extra("onnx", "the ONNX backend"):
    import onnx
    from onnx.backend import base

    from cinn_dialects.frontend.onnx.files import ModelFile, parse_model, read_model
    from cinn_dialects.frontend.onnx.importer import Importer, inputs_of
    from cinn_dialects.frontend.onnx.schemas import NEWEST_OPSET
    from cinn_dialects.frontend.onnx.tensors import dtype_of

ModelSource = onnx.ModelProto | bytes | str | os.PathLike[str]

_KEPT_BUILDS = 8
# Stands among the names of `Importer.wanted` for the shapes of all the inputs.
_SHAPES = ""


class PreparedModel(base.BackendRep):
    """`constant_inputs` are those whose values, so far, have turned out to decide a shape."""

    def __init__(self, source: ModelSource, options: Mapping[str, Any] | None) -> None:
        """With no `options` for `cinn.build` the model is only checked."""
        self._file, self._folder = "the model", None
        if isinstance(source, str | os.PathLike):
            self._file, self._folder = os.fspath(source), Path(source).parent
            self._source = read_model(self._file)
        elif isinstance(source, bytes):
            self._source = parse_model(source, self._file)
        elif isinstance(source, onnx.ModelProto):
            self._source = ModelFile(source, {})
        else:
            raise ArgumentError(f"a model or its path is needed, not {type(source).__name__}")
        self._model, self._options = self._source.model, options or {}
        self._inputs = {each.name: each.type.tensor_type for each in inputs_of(self._model.graph)}
        self._wanted: set[str] = set()
        self._builds: dict[Hashable, Any] = {}
        self._lock = threading.Lock()
        if (program := self._imported({})) and options is not None:
            self._builds[()] = build(program, **options)

    @property
    def constant_inputs(self) -> list[str]:
        return [name for name in self._inputs if name in self._wanted]

    def _imported(self, given: Mapping[str, np.ndarray]) -> Any:
        """None if it turns out that more must be known of the inputs."""
        constants = {name: given[name].copy() for name in self.constant_inputs}
        shapes = {name: x.shape for name, x in given.items()} if _SHAPES in self._wanted else {}
        importer = Importer(self._source, self._file, self._folder, constants, shapes)
        try:
            return importer.program()
        except UnsupportedError:
            if not importer.is_curable or importer.wanted <= self._wanted:
                raise
        self._wanted |= importer.wanted
        return None

    def _key(self, given: Mapping[str, np.ndarray]) -> Hashable:
        shapes = [x.shape for x in given.values()] if _SHAPES in self._wanted else []
        values = [(n, given[n].shape, given[n].tobytes()) for n in self.constant_inputs]
        return (*shapes, *values)

    def _built_for(self, given: Mapping[str, np.ndarray]) -> tuple[Any, list[np.ndarray]]:
        with self._lock:
            while (key := self._key(given)) not in self._builds:
                if program := self._imported(given):
                    self._builds[key] = build(program, **self._options)
            self._builds[key] = model = self._builds.pop(key)
            if len(self._builds) > _KEPT_BUILDS:
                del self._builds[next(iter(self._builds))]
            return model, [x for name, x in given.items() if name not in self._wanted]

    def _by_name(self, inputs: Any) -> dict[str, np.ndarray]:
        if not isinstance(inputs, Mapping):
            listed = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(listed) != len(self._inputs):
                names = ", ".join(self._inputs)
                raise ArgumentError(f"the model takes the inputs ({names}), not {len(listed)}")
            inputs = dict(zip(self._inputs, listed))
        for name in inputs.keys() - self._inputs.keys():
            way_out = suggest(str(name), self._inputs, "inputs")
            raise ArgumentError(f"the model has no input {name}", help=way_out)
        return {name: _checked(name, inputs, declared) for name, declared in self._inputs.items()}

    def run(self, inputs: Any, **_: Any) -> tuple[Any, ...]:
        """Takes a list, a dict or one array. The outputs go by position and by name."""
        model, data = self._built_for(self._by_name(inputs))
        results = model(*data)
        names = [each.name for each in self._model.graph.output]
        outputs = base.namedtupledict("Outputs", names)
        return outputs(*results) if isinstance(results, tuple) else outputs(results)


def _checked(name: str, inputs: Mapping[str, Any], declared: Any) -> np.ndarray:
    """The compiled model would check this too, but it does not see every input."""
    if name not in inputs:
        raise ArgumentError(f"the model needs its input {name}")
    value, dtype = inputs[name], dtype_of(declared.elem_type)
    is_proto = isinstance(value, onnx.TensorProto)
    array = onnx.numpy_helper.to_array(value) if is_proto else np.asarray(value)
    if array.dtype.name != dtype:
        raise ArgumentError(f"{name} must be {dtype}, not {array.dtype}")
    shape = [d.dim_value if d.HasField("dim_value") else -1 for d in declared.shape.dim]
    if declared.HasField("shape") and (
        len(shape) != array.ndim or any(0 <= a != b for a, b in zip(shape, array.shape))
    ):
        raise ArgumentError(f"{name} must have the shape {shape}, not {list(array.shape)}")
    return array


class Backend(base.Backend):
    """Further keywords, such as `backend="numpy"` and `threads=1`, go to `cinn.build`."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: ModelSource, device: str = "CPU", **_: Any) -> bool:
        """Whether nothing is refused, as far as can be told without the inputs."""
        try:
            PreparedModel(model, None)
        except CinnError:
            return False
        return cls.supports_device(device)

    @classmethod
    def prepare(cls, model: ModelSource, device: str = "CPU", **options: Any) -> PreparedModel:
        if not cls.supports_device(device):
            raise ArgumentError(f"the device {device} is not supported", help='use "CPU".')
        # The onnx package's test runner passes its tolerances along.
        return PreparedModel(model, {k: v for k, v in options.items() if k not in ("rtol", "atol")})

    @classmethod
    def run_model(
        cls, model: ModelSource, inputs: Any, device: str = "CPU", **options: Any
    ) -> tuple[Any, ...]:
        return cls.prepare(model, device, **options).run(inputs)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[Any] | None = None,
        **options: Any,
    ) -> tuple[Any, ...]:
        """`opset_version=` picks the opset. The outputs' types are inferred, not taken as given."""
        names = [name for name in node.input if name]
        if not isinstance(inputs, Mapping):
            if len(inputs) != len(names):
                raise ArgumentError(f"the node takes {len(names)} inputs, not {len(inputs)}")
            inputs = dict(zip(names, inputs))
        arrays = {name: np.asarray(x) for name, x in inputs.items()}
        declared = [
            onnx.helper.make_tensor_value_info(
                name, onnx.helper.np_dtype_to_tensor_dtype(x.dtype), x.shape
            )
            for name, x in arrays.items()
        ]
        outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
        newest = 1 if node.domain else min(NEWEST_OPSET, onnx.defs.onnx_opset_version())
        opset = onnx.helper.make_opsetid(node.domain, options.pop("opset_version", newest))
        graph = onnx.helper.make_graph([node], "node", declared, outputs)
        model = onnx.helper.make_model(graph, opset_imports=[opset])
        return cls.run_model(model, arrays, device, **options)


prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
is_compatible = Backend.is_compatible
