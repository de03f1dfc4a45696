"""What the partitioner needs to know of a model's first subgraph."""

import math
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable

from skewline._lite.schema import Schema, Table, indices, subgraphs_of, tensors_of

_HANDLE_TYPES = ("RESOURCE", "VARIANT")
# Their results differ from run to run, or may.
_UNPREDICTABLE = re.compile("CUSTOM|RANDOM|MULTINOMIAL|RNG|VAR_HANDLE|HASHTABLE|DELEGATE|UNKNOWN|RUN_MODEL")
# For each product, the axis of its second operand that counts the result's channels.
_CHANNEL_AXES = {
    "CONV_2D": 0,
    "FULLY_CONNECTED": 0,
    "TRANSPOSE_CONV": 0,
    "DEPTHWISE_CONV_2D": -1,
    "CONV_3D": -1,
}


class Source:
    def __init__(self, model: Table, schema: Schema) -> None:
        self.model, self.schema, self.graph = model, schema, model.subgraphs[0]
        self.inputs, self.outputs = indices(self.graph.inputs), indices(self.graph.outputs)
        self.names = self._unique_names()

    def _unique_names(self) -> list[str]:
        """Parts connect by name. The model's inputs and outputs choose first."""
        names: dict[int, str] = {}
        taken = {""}
        for index in dict.fromkeys([*self.inputs, *self.outputs, *range(len(self.graph.tensors))]):
            name = (self.graph.tensors[index].name or b"").decode(errors="replace")
            while name in taken:
                name += f"_{index}"
            taken.add(names.setdefault(index, name))
        return [names[index] for index in range(len(names))]

    def op_of(self, operator: Table) -> str:
        code = self.model.operatorCodes[operator.opcodeIndex]
        name = self.schema.operator_names.get(code.builtinCode or code.deprecatedBuiltinCode, "UNKNOWN")
        return f"{(code.customCode or b'').decode(errors='replace')}.CUSTOM" if name == "CUSTOM" else name

    def name_of(self, operator: Table) -> str:
        return next((self.names[index] for index in indices(operator.outputs) if index != -1), "")

    def weight_bytes(self, tensor: Table) -> int:
        data = self.model.buffers[tensor.buffer].data
        return 0 if data is None else len(data)

    def elements(self, index: int) -> float:
        return math.prod(float(max(size, 0)) for size in indices(self.graph.tensors[index].shape))

    def bytes_of(self, index: int) -> float:
        tensor = self.graph.tensors[index]
        bits = re.search(r"\d+", self.schema.type_names.get(tensor.type, ""))
        return self.weight_bytes(tensor) or self.elements(index) * (int(bits[0]) / 8 if bits else 1)

    def flops_of(self, operator: Table) -> float:
        op, inputs = self.op_of(operator), indices(operator.inputs)
        results = sum(self.elements(index) for index in indices(operator.outputs) if index != -1)
        shapes = [indices(self.graph.tensors[index].shape) for index in inputs[:2] if index != -1]
        if len(shapes) == 2 and all(shapes) and op in _CHANNEL_AXES:
            return 2 * results * self.elements(inputs[1]) / max(shapes[1][_CHANNEL_AXES[op]], 1)
        return (
            2 * results * max(shapes[0][-1], 0) if op == "BATCH_MATMUL" and shapes and shapes[0] else results
        )

    def subgraphs_behind(self, operators: Iterable[Table]) -> list[int]:
        found: dict[int, None] = {}
        pending = list(operators)
        while pending:
            for index in subgraphs_of(pending.pop()):
                if index not in found:
                    found[index] = None
                    pending += self.model.subgraphs[index].operators
        return sorted(found)

    def holds_state(self, index: int) -> bool:
        tensor = self.graph.tensors[index]
        return bool(tensor.isVariable) or self.schema.type_names.get(tensor.type) in _HANDLE_TYPES

    def is_repeatable(self, operator: Table) -> bool:
        return not (
            _UNPREDICTABLE.search(self.op_of(operator))
            or subgraphs_of(operator)
            or any(map(self.holds_state, tensors_of(operator)))
        )

    def sharing_state(self) -> list[list[int]]:
        """The places of the operators that touch one variable, table or handle."""
        users: dict[Hashable, list[int]] = defaultdict(list)
        for place, operator in enumerate(self.graph.operators):
            for index in filter(self.holds_state, tensors_of(operator)):
                users[index].append(place)
            nested = (self.model.subgraphs[index].operators for index in self.subgraphs_behind([operator]))
            for options in (member.builtinOptions for members in ([operator], *nested) for member in members):
                if hasattr(options, "sharedName"):
                    users[options.container or b"", options.sharedName].append(place)
                if hasattr(options, "tableId"):
                    users["table", options.tableId].append(place)
        return list(users.values())
