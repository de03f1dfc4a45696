"""Handing a model's dataflow to the partitioner, and writing the parts that come back."""

from pathlib import Path

from skewline._lite.parts import PartBuilder
from skewline._lite.reader import read_model
from skewline._lite.schema import encode_model, present, schema_for, tensors_of
from skewline._lite.source import Source
from skewline._native import ForeignSplit, SplitOptions


def _divide(source: Source, path: Path, options: SplitOptions) -> ForeignSplit:
    """Tensors and operators keep their numbers in the first subgraph."""
    operators, inputs = source.graph.operators, set(source.inputs)
    producers = {index: place for place, op in enumerate(operators) for index in present(op.outputs)}
    tensors = [
        (
            name,
            producers.get(index, -1),
            source.bytes_of(index),
            index not in producers and index not in inputs,
        )
        for index, name in enumerate(source.names)
    ]
    # Each subgraph's weights count as one more tensor.
    tensors += [
        ("", -1, sum(map(source.weight_bytes, graph.tensors)), True) for graph in source.model.subgraphs
    ]
    nodes = [
        (
            source.op_of(operator),
            source.name_of(operator),
            present(operator.inputs) + [len(source.names) + i for i in source.subgraphs_behind([operator])],
            source.flops_of(operator),
            sum(map(source.bytes_of, tensors_of(operator))),
            source.is_repeatable(operator),
        )
        for operator in operators
    ]
    return ForeignSplit(path, tensors, nodes, source.sharing_state(), source.inputs, source.outputs, options)


def split_file(path: Path, folder: Path | None, options: SplitOptions) -> ForeignSplit:
    """Without a folder it writes nothing."""
    schema = schema_for(path)
    model, attachments = read_model(path, schema)
    source = Source(model, schema)
    split = _divide(source, path, options)
    if folder is not None:
        parts = (
            PartBuilder(source, places).build(inputs, outputs) for places, inputs, outputs in split.parts()
        )
        split.write(path, folder, (encode_model(part, schema, attachments) for part in parts))
    return split
