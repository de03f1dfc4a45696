"""Handing a model's dataflow to the partitioner, and writing the parts that come back."""

from pathlib import Path

from skewline._lite.parts import PartBuilder
from skewline._lite.schema import Table, encode_model, indices, read_model, schema_for, tensors_of
from skewline._lite.source import Source
from skewline._native import ForeignSplit, SplitOptions


def _present(vector: Table) -> list[int]:
    return [index for index in indices(vector) if index != -1]


class _Splitter:
    """Operators are called by their places in the first subgraph."""

    def __init__(self, source: Source, options: SplitOptions) -> None:
        self.source, self.operators = source, source.graph.operators
        self.core = ForeignSplit(
            options, [(source.op_of(operator), source.name_of(operator)) for operator in self.operators]
        )
        if any(signature.subgraphIndex != 0 for signature in source.model.signatureDefs or []):
            self.core.warn(
                "the model has several signatures, and the parts hold only that of its first subgraph"
            )
        self.producers = {
            index: place for place, op in enumerate(self.operators) for index in _present(op.outputs)
        }
        self.constants = {
            index
            for index, tensor in enumerate(source.graph.tensors)
            if source.weight_bytes(tensor) and not tensor.isVariable and index not in self.producers
        } - set(source.inputs)
        # Work on constants alone, such as widening weights, is copied into each part that needs it.
        self.copied: set[int] = set()
        for place, operator in enumerate(self.operators):
            is_fixed = all(
                index in self.constants or self.producers.get(index) in self.copied
                for index in _present(operator.inputs)
            )
            if is_fixed and source.is_predictable(operator) and not self.core.is_singled_out(place):
                self.copied.add(place)
        self.placed = [place for place in range(len(self.operators)) if place not in self.copied]

    def with_copied_work(self, places: list[int], needed: list[int]) -> list[int]:
        members = set(places)
        pending = needed + [index for place in places for index in _present(self.operators[place].inputs)]
        while pending:
            if (producer := self.producers.get(pending.pop())) in self.copied and producer not in members:
                members.add(producer)
                pending += _present(self.operators[producer].inputs)
        return sorted(members)

    def is_passed(self, index: int) -> bool:
        return (
            self.producers[index] not in self.copied
            if index in self.producers
            else index in self.source.inputs
        )

    def divide(self, file: str) -> list[list[int]]:
        source, node_of = self.source, {place: node for node, place in enumerate(self.placed)}
        tensors = [
            (
                name,
                node_of.get(self.producers.get(index, -1), -1),
                0 if self.producers.get(index) in self.copied else source.bytes_of(index),
                not self.is_passed(index),
                index in source.outputs,
            )
            for index, name in enumerate(source.names)
        ]
        # Each subgraph's weights count as one more tensor.
        tensors += [
            ("", -1, sum(map(source.weight_bytes, graph.tensors)), True, False)
            for graph in source.model.subgraphs
        ]
        nodes = []
        for place in self.placed:
            operator = self.operators[place]
            inputs = [
                index
                for member in self.with_copied_work([place], [])
                for index in _present(self.operators[member].inputs)
            ]
            inputs += [len(source.names) + index for index in source.subgraphs_behind([operator])]
            nodes.append(
                (place, inputs, source.flops_of(operator), sum(map(source.bytes_of, tensors_of(operator))))
            )
        together = source.sharing_state([self.operators[place] for place in self.placed])
        return [
            [self.placed[node] for node in group]
            for group in self.core.divide(tensors, nodes, together, file)
        ]

    def build_parts(self, groups: list[list[int]]) -> list[Table]:
        source = self.source
        # The last part gives the outputs that no other makes.
        orphans = [
            index for index in source.outputs if index not in self.producers or not self.is_passed(index)
        ]
        needed, parts = set(source.outputs), []
        for number, group in reversed(list(enumerate(groups, 1))):
            adopted = orphans if number == len(groups) else []
            operators = [self.operators[place] for place in self.with_copied_work(group, adopted)]
            made = dict.fromkeys(
                index for place in group for index in _present(self.operators[place].outputs)
            )
            read = dict.fromkeys(
                [*(index for operator in operators for index in _present(operator.inputs)), *adopted]
            )
            inputs = [index for index in read if index not in made and self.is_passed(index)]
            outputs = [index for index in made if index in needed] + adopted
            needed.update(inputs)
            self.set_interface(number, inputs, outputs)
            parts.append(PartBuilder(source, operators).build(inputs, outputs))
        self.set_interface(0, source.inputs, source.outputs)
        return parts[::-1]

    def set_interface(self, number: int, inputs: list[int], outputs: list[int]) -> None:
        self.core.set_interface(
            number, [self.source.names[i] for i in inputs], [self.source.names[i] for i in outputs]
        )


def split_file(path: Path, folder: Path | None, options: SplitOptions) -> ForeignSplit:
    """Without a folder it writes nothing."""
    schema = schema_for(path)
    splitter = _Splitter(Source(read_model(path, schema), schema), options)
    parts = splitter.build_parts(splitter.divide(path.name))
    if folder is not None:
        splitter.core.write(folder, (encode_model(part, schema) for part in parts))
    return splitter.core
