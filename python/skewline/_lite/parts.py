"""Some operators of a model, as a model of their own."""

from copy import copy

import numpy as np

from skewline._lite.schema import (
    IDENTIFIERS,
    AlignedBuffer,
    Table,
    indices,
    present,
    quantization_tensors,
    subgraph_fields,
    tensors_of,
)
from skewline._lite.source import Source

# These count the whole model's tensors or operators, and a runtime would apply them to a part's.
_POSITIONAL_METADATA = {
    b"TFLITE_METADATA",
    b"OfflineMemoryAllocation",
    b"model_control_dependencies",
    b"debug_metadata",
    b"ONE_op_table",
    b"ONE_execution_plan_table",
}


def _renumbered(vector: Table, numbers: dict[int, int]) -> list[int] | None:
    return None if vector is None else [-1 if index == -1 else numbers[index] for index in indices(vector)]


class PartBuilder:
    """Holds only the tensors, buffers, operator codes and subgraphs that the operators use."""

    def __init__(self, source: Source, places: list[int]) -> None:
        self.source, self.schema = source, source.schema
        self.operators = [source.graph.operators[place] for place in places]
        behind = source.subgraphs_behind(self.operators)
        self.subgraphs = {index: place for place, index in enumerate(behind, 1)}
        # Buffer 0 is empty by convention.
        self.buffers: dict[int, int] = {}
        self.codes: dict[int, int] = {}

    def build(self, inputs: list[int], outputs: list[int]) -> Table:
        whole = self.source.model
        main = copy(self.source.graph)
        main.operators, main.inputs, main.outputs = self.operators, inputs, outputs
        part = copy(whole)
        part.subgraphs = [
            self._graph(main, self.source.names),
            *(self._graph(whole.subgraphs[index]) for index in self.subgraphs),
        ]
        part.metadata = [self._metadata(entry) for entry in whole.metadata]
        part.metadataBuffer = [self._buffer(index) for index in indices(whole.metadataBuffer)] or None
        part.buffers = [
            AlignedBuffer(self.schema, data)
            for data in [None, *(whole.buffers[index].data for index in self.buffers)]
        ]
        part.operatorCodes = [whole.operatorCodes[index] for index in self.codes]
        if self.schema.identifier == IDENTIFIERS[".circle"]:
            self._copy_outputs_that_are_read(part)
        part.signatureDefs = [copy(signature) for signature in whole.signatureDefs]
        for signature in part.signatureDefs:
            signature.inputs = self._ports(signature.inputs, inputs, part.subgraphs[0].inputs)
            signature.outputs = self._ports(signature.outputs, outputs, part.subgraphs[0].outputs)
        return part

    def _metadata(self, entry: Table) -> Table:
        name = b"source/" + entry.name if entry.name in _POSITIONAL_METADATA else entry.name
        return self.schema.make("Metadata", name=name, buffer=self._buffer(entry.buffer))

    def _ports(self, originals: list[Table] | None, tensors: list[int], numbers: list[int]) -> list[Table]:
        """The model's own inputs and outputs keep what the signature calls them."""
        number_of = dict(zip(tensors, numbers, strict=True))
        ports = {port.name: port.tensorIndex for port in originals or [] if port.tensorIndex in number_of}
        named = set(ports.values())
        for index in (index for index in tensors if index not in named):
            name = self.source.names[index].encode()
            while name in ports:
                name += b"_"
            ports[name] = index
        return [
            self.schema.make("TensorMap", name=name, tensorIndex=number_of[index])
            for name, index in ports.items()
        ]

    def _copy_outputs_that_are_read(self, part: Table) -> None:
        """onert reuses the memory of an output once the last operator that reads it has run."""
        graph, int32 = part.subgraphs[0], self.schema.tables.TensorType.INT32
        read = {index for op in graph.operators for index in present(op.inputs)} - set(graph.inputs)
        for place, index in enumerate(graph.outputs):
            if index not in read:
                continue
            inner, output = graph.tensors[index], copy(graph.tensors[index])
            sizes = np.array(indices(inner.shape), "<i4")
            shape = self.schema.make("Tensor", name=f"{output.name}/shape", shape=[sizes.size], type=int32)
            inner.name, output.buffer = f"{output.name}/inside", 0
            graph.tensors += [shape, output]
            graph.outputs[place] = last = len(graph.tensors) - 1
            if -1 in indices(inner.shapeSignature):
                self._append(part, "Shape", [index], last - 1, outType=int32)
            else:
                shape.buffer = len(part.buffers)
                part.buffers.append(AlignedBuffer(self.schema, sizes.view(np.uint8)))
            # Of the operators that can copy, onert has only this one for every type.
            self._append(part, "Reshape", [index, last - 1], last, newShape=indices(inner.shape))

    def _append(self, part: Table, name: str, inputs: list[int], output: int, **options: object) -> None:
        make, tables = self.schema.make, self.schema.tables
        code = getattr(tables.BuiltinOperator, name.upper())
        codes = [entry.builtinCode or entry.deprecatedBuiltinCode for entry in part.operatorCodes]
        if code not in codes:
            codes.append(code)
            part.operatorCodes.append(make("OperatorCode", builtinCode=code, deprecatedBuiltinCode=code))
        operator = make("Operator", opcodeIndex=codes.index(code), inputs=inputs, outputs=[output])
        operator.builtinOptionsType = getattr(tables.BuiltinOptions, f"{name}Options")
        operator.builtinOptions = make(f"{name}Options", **options)
        part.subgraphs[0].operators.append(operator)

    def _buffer(self, index: int) -> int:
        is_empty = self.source.model.buffers[index].data is None
        return 0 if is_empty else self.buffers.setdefault(index, len(self.buffers) + 1)

    def _graph(self, original: Table, names: list[str] | None = None) -> Table:
        graph = copy(original)
        used = [
            *indices(graph.inputs),
            *(index for op in graph.operators for index in tensors_of(op)),
            *indices(graph.outputs),
        ]
        numbers = {index: place for place, index in enumerate(dict.fromkeys(used))}
        # The scales of a tensor may be quantized in turn.
        pending = list(numbers)
        while pending:
            for index in quantization_tensors(original.tensors[pending.pop()]).values():
                if index not in numbers:
                    numbers[index] = len(numbers)
                    pending.append(index)
        graph.tensors = [self._tensor(original.tensors[index], numbers) for index in numbers]
        if names:
            for index, tensor in zip(numbers, graph.tensors, strict=True):
                tensor.name = names[index]
        graph.inputs, graph.outputs = _renumbered(graph.inputs, numbers), _renumbered(graph.outputs, numbers)
        graph.operators = [self._operator(operator, numbers) for operator in graph.operators]
        graph.debugMetadataIndex = -1
        return graph

    def _tensor(self, original: Table, numbers: dict[int, int]) -> Table:
        tensor = copy(original)
        tensor.buffer = self._buffer(original.buffer)
        if fields := quantization_tensors(original):
            tensor.quantization = copy(original.quantization)
            tensor.quantization.details = copy(original.quantization.details)
            vars(tensor.quantization.details).update(
                {field: numbers[index] for field, index in fields.items()}
            )
        return tensor

    def _operator(self, original: Table, numbers: dict[int, int]) -> Table:
        operator = copy(original)
        operator.opcodeIndex = self.codes.setdefault(original.opcodeIndex, len(self.codes))
        for field in ("inputs", "outputs", "intermediates"):
            setattr(operator, field, _renumbered(getattr(original, field), numbers))
        operator.builtinOptions, operator.builtinOptions2 = (
            copy(original.builtinOptions),
            copy(original.builtinOptions2),
        )
        for options, field in subgraph_fields(operator):
            value = getattr(options, field)
            setattr(
                options,
                field,
                self.subgraphs[value] if isinstance(value, int) else _renumbered(value, self.subgraphs),
            )
        operator.debugMetadataIndex = -1
        return operator
