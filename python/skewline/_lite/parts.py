"""Some operators of a model, as a model of their own."""

from copy import copy

from skewline._lite.schema import AlignedBuffer, Table, indices, subgraph_fields, tensors_of
from skewline._lite.source import Source


def _renumbered(vector: Table, numbers: dict[int, int]) -> list[int] | None:
    return None if vector is None else [-1 if index == -1 else numbers[index] for index in indices(vector)]


class PartBuilder:
    """Holds only the tensors, buffers, operator codes and subgraphs that the operators use."""

    def __init__(self, source: Source, operators: list[Table]) -> None:
        self.source, self.operators = source, operators
        self.subgraphs = {index: place for place, index in enumerate(source.subgraphs_behind(operators), 1)}
        # Buffer 0 is empty by convention.
        self.buffers: dict[int, int] = {}
        self.codes: dict[int, int] = {}

    def build(self, inputs: list[int], outputs: list[int]) -> Table:
        whole, schema = self.source.model, self.source.schema
        main = copy(self.source.graph)
        main.operators, main.inputs, main.outputs = self.operators, inputs, outputs
        part = schema.model()
        part.version, part.description = whole.version, whole.description
        part.subgraphs = [
            self._graph(main, self.source.names),
            *(self._graph(whole.subgraphs[index]) for index in self.subgraphs),
        ]
        # Other metadata speaks of the whole model's tensors and operators.
        part.metadata = [
            copy(entry) for entry in whole.metadata or [] if entry.name == b"min_runtime_version"
        ]
        for entry in part.metadata:
            entry.buffer = self._buffer(entry.buffer)
        part.buffers = [
            AlignedBuffer(schema, data)
            for data in [None, *(whole.buffers[index].data for index in self.buffers)]
        ]
        part.operatorCodes = [whole.operatorCodes[index] for index in self.codes]
        return part

    def _buffer(self, index: int) -> int:
        is_empty = index >= len(self.source.model.buffers) or self.source.model.buffers[index].data is None
        return 0 if is_empty else self.buffers.setdefault(index, len(self.buffers) + 1)

    def _graph(self, original: Table, names: list[str] | None = None) -> Table:
        graph = copy(original)
        used = [
            *indices(graph.inputs),
            *(index for op in graph.operators for index in tensors_of(op)),
            *indices(graph.outputs),
        ]
        numbers = {index: place for place, index in enumerate(dict.fromkeys(used))}
        graph.tensors = [copy(original.tensors[index]) for index in numbers]
        for index, tensor in zip(numbers, graph.tensors, strict=True):
            tensor.buffer = self._buffer(tensor.buffer)
            tensor.name = names[index] if names else tensor.name
        graph.inputs, graph.outputs = _renumbered(graph.inputs, numbers), _renumbered(graph.outputs, numbers)
        graph.operators = [self._operator(operator, numbers) for operator in graph.operators]
        graph.debugMetadataIndex = -1
        return graph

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
