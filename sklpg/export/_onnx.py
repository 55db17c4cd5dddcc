"""A policy as an ONNX graph."""

from dataclasses import dataclass
from functools import partial, partialmethod, reduce
from typing import Any

import numpy as np

from .._policies import AntiWindup, Terms
from .._policies.loops import Operations
from .._policies.windup import HELD_SHARE
from .._spaces import RULED_OUT, Layout
from .._utils import require
from ._program import (
    Beside,
    Bumps,
    Choice,
    Numbers,
    OneHot,
    Products,
    Program,
    Regulate,
    Remember,
    Scale,
    Stage,
)

_OPSET = 13


def to_onnx(policy: Any) -> Any:
    """Convert a policy's ``predict`` to an ONNX model. It needs the extra ``onnx``.

    The input ``"observation"`` and the output ``"action"`` have a leading batch axis, then the
    shape and dtype of their space. A ``Tuple`` or ``Dict`` space becomes a row of float64: its
    numbers in the order of the space, each category as its value. The model computes in float64.

    The last output, ``"status"``, has an integer for each row, like the return value of the
    function from `to_c`. It is 0 on success, and 1 if the observation is not finite, has a discrete
    value outside its space, or comes with a mask that allows no action. That row's action is then
    the zero action, which you should not apply, and its state is unchanged.

    With ``memory`` or a PID, there is also an input ``"state"`` of float64: give zeros at the start
    of an episode, and afterwards the previous ``"next_state"``. With ``mask_actions=True``, there
    is a boolean input ``"action_mask"``.

    Parameters
    ----------
    policy : estimator or PID
        As for `to_c`.

    Returns
    -------
    model : onnx.ModelProto
        In opset 13, with normalisation and clipping included. Save it with ``onnx.save``.

    Examples
    --------
    >>> from sklpg import NPG
    >>> from sklpg.export import to_onnx
    >>> model = to_onnx(NPG(total_steps=5000).fit("CartPole-v1"))
    >>> model.graph.input[0].name, model.graph.output[0].name
    ('observation', 'action')
    """
    graph, program = _Graph(require("onnx", "onnx")), Program.of(policy)
    source = graph.port("observation", program.observations)
    target = graph.port("action", program.actions)
    x = graph.add("Cast", "observation", to=graph.double)
    x = graph.add("Reshape", x, np.array([-1, program.observations.n_components]))
    inputs, outputs = [source], [target]
    n_faults = [_n_not_finite(graph, x)]
    for stage in program.stages:
        before, x = x, _apply(graph, stage, x)
        if isinstance(stage, Remember):
            terms, errors = x, _errors(graph, stage.terms, before)
        elif isinstance(stage, OneHot):
            n_known = graph.add("MatMul", x, 1.0 * stage.is_category[:, None])
            n_categories = len(np.unique(stage.source[stage.is_category]))
            n_faults.append(graph.add("Sub", float(n_categories), n_known))
    if program.pid:
        x, state = _regulated(graph, program.pid, x)
    n_faults.append(_n_not_finite(graph, x))
    if program.masked:
        inputs.append(graph.row("action_mask", bool, program.actions.size))
        ruled_out = graph.add("Cast", graph.add("Not", "action_mask"), to=graph.double)
        x = graph.add("Add", x, graph.add("Mul", ruled_out, RULED_OUT))
        for group in program.actions.groups:
            flags = graph.add("Gather", ruled_out, np.arange(group.start, group.stop), axis=1)
            n_faults.append(graph.add("ReduceMin", flags, axes=[1]))
    is_valid = graph.add("Less", reduce(partial(graph.add, "Add"), n_faults), 0.5)
    x = graph.add("Where", is_valid, x, program.actions.zero)
    x = graph.add("Concat", *(_decode(graph, part, x) for part in program.parts), axis=1)
    if memory := program.memory:
        size = memory.terms.n_past + 1  # the last says that it has started
        state = graph.add("Concat", terms, _apply(graph, memory.applied, x), *errors, axis=1)
        state = graph.add("Pad", state, np.array([0, 0, 0, 1]), 1.0)
    if memory or program.pid:
        size = program.pid.loops.n_states if program.pid else size
        inputs.insert(1, graph.row("state", float, size))
        outputs.append(graph.row("next_state", float, size))
        graph.add("Where", is_valid, state, "state", output="next_state")
    x = graph.add("Reshape", x, np.array([-1, *_form(program.actions)[0]]))
    graph.add("Cast", x, to=target.type.tensor_type.elem_type, output="action")
    whole, is_faulty = graph.onnx.TensorProto.INT32, graph.add("Not", is_valid)
    graph.add("Cast", graph.add("Reshape", is_faulty, np.array([-1])), to=whole, output="status")
    outputs.append(graph.onnx.helper.make_tensor_value_info("status", whole, ["batch"]))
    return graph.model(inputs, outputs)


def _n_not_finite(graph: "_Graph", x: str) -> str:
    """In each row, as a column. A NaN fails every comparison."""
    flags = graph.add("Not", graph.add("Less", graph.add("Abs", x), np.inf))
    return graph.add("ReduceSum", graph.add("Cast", flags, to=graph.double), np.array([1]))


def _form(layout: Layout) -> tuple[tuple[int, ...], Any]:
    if layout.nested:
        return (layout.n_components,), np.dtype(np.float64)
    return layout.space.shape, layout.space.dtype


class _Graph:
    def __init__(self, onnx: Any) -> None:
        self.onnx, self.double = onnx, onnx.TensorProto.DOUBLE
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def port(self, name: str, layout: Layout) -> Any:
        (shape, dtype), helper = _form(layout), self.onnx.helper
        kind = helper.np_dtype_to_tensor_dtype(dtype)
        return helper.make_tensor_value_info(name, kind, ["batch", *shape])

    def row(self, name: str, dtype: type, size: int) -> Any:
        kind = self.onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return self.onnx.helper.make_tensor_value_info(name, kind, ["batch", size])

    def add(self, operator: str, *inputs: Any, output: str = "", **attributes: Any) -> str:
        """Add a node, and give its output's name. An input is such a name, or a constant."""
        names = [x if isinstance(x, str) else self._constant(x) for x in inputs]
        output = output or f"{operator.lower()}_{len(self.nodes)}"
        self.nodes.append(self.onnx.helper.make_node(operator, names, [output], **attributes))
        return output

    def _constant(self, value: Any) -> str:
        name = f"constant_{len(self.constants)}"
        self.constants.append(self.onnx.numpy_helper.from_array(np.asarray(value), name))
        return name

    def model(self, inputs: list[Any], outputs: list[Any]) -> Any:
        helper = self.onnx.helper
        graph = helper.make_graph(self.nodes, "policy", inputs, outputs, self.constants)
        opsets = [helper.make_opsetid("", _OPSET)]
        # The oldest file version that will do: runtimes lag behind the onnx package.
        return helper.make_model_gen_version(graph, opset_imports=opsets, producer_name="sklpg")


def _apply(graph: _Graph, stage: Stage, x: str) -> str:
    add = graph.add
    if isinstance(stage, OneHot):
        x = add("Gather", x, stage.source.astype(np.int64), axis=1)
        hit = add("Cast", add("Equal", x, stage.value.astype(float)), to=graph.double)
        return add(
            "Add", add("Mul", hit, 1.0 * stage.is_category), add("Mul", x, 1.0 - stage.is_category)
        )
    if isinstance(stage, Scale):
        return add("Mul", add("Sub", x, stage.mean), stage.factor)
    if isinstance(stage, Bumps):
        mean = stage.centres.mean(axis=0)
        x = add("Mul", add("Sub", x, mean), stage.factor)
        centres = (stage.centres - mean) * stage.factor
        # -|x - c|**2 / 2 = x @ c - |c|**2 / 2 - |x|**2 / 2, with no array for each pair.
        halves = np.full(centres.T.shape, 0.5)
        near = add("Sub", add("MatMul", x, centres.T), (centres**2).sum(axis=1) / 2)
        return add("Exp", add("Sub", near, add("MatMul", add("Mul", x, x), halves)))
    if isinstance(stage, Products):
        x = add("Pad", x, np.array([0, 0, 0, 1]), 1.0)  # a last column of ones, for the index -1
        factors = (add("Gather", x, column, axis=1) for column in stage.factors.T)
        return reduce(partial(add, "Mul"), factors)
    if isinstance(stage, Remember):
        return _next_terms(graph, stage, x)
    if isinstance(stage, Beside):
        return add("Concat", x, reduce(lambda y, s: _apply(graph, s, y), stage.stages, x), axis=1)
    product = add("MatMul", x, stage.coef.T)
    if stage.cosine:  # more runtimes have Sin in double precision than Cos
        return add("Sin", add("Add", product, stage.intercept + np.pi / 2))
    return add("Add", product, stage.intercept)


def _errors(graph: _Graph, terms: Terms, x: str) -> list[str]:
    """The errors of the pairs as one array, or no array if there are no pairs."""
    if not terms.signals.pairs:
        return []
    return [graph.add("Add", graph.add("MatMul", x, terms.signals.matrix), terms.signals.offset)]


def _next_terms(graph: _Graph, stage: Remember, x: str) -> str:
    add, terms = graph.add, stage.terms
    if errors := _errors(graph, terms, x):
        x = add("Concat", x, *errors, axis=1)
    started = add("Gather", "state", np.array([-1]), axis=1)
    gain = add("Add", add("Mul", started, terms.gain - terms.first_gain), terms.first_gain)
    last = add("Gather", "state", np.arange(terms.size), axis=1)
    seen = add("Mul", add("Gather", x, terms.column, axis=1), gain)
    if stage.anti_windup:
        seen = add("Mul", seen, add("Sub", 1.0, _held(graph, terms, stage.anti_windup, seen, last)))
    carried = add("Mul", add("Gather", "state", terms.origin, axis=1), terms.carry)
    new = add("Add", seen, carried)
    if terms.first_offset.any():
        new = add("Add", new, add("Mul", add("Sub", 1.0, started), terms.first_offset))
    return add("Add", new, add("Mul", last, terms.inertia)) if terms.inertia.any() else new


def _held(graph: _Graph, terms: Terms, rule: AntiWindup, seen: str, last: str) -> str:
    """1 for the terms that are sums which must not grow, and 0 for the others."""
    add, (gains, shares) = graph.add, np.zeros((2, terms.actions.size, terms.size))
    gains[:, terms.sums], shares[:, terms.sums] = rule.gains, rule.shares

    def at_least(a: Any, b: Any) -> str:
        return add("Not", add("Less", a, b))

    applied = add("Gather", "state", terms.size + np.arange(terms.actions.size), axis=1)
    pushes = add("MatMul", seen, gains.T)
    at_top = add("And", at_least(applied, rule.high), at_least(pushes, 0.0))
    at_bottom = add("And", at_least(rule.low, applied), at_least(0.0, pushes))
    share = add("MatMul", add("Cast", add("Or", at_top, at_bottom), to=graph.double), shares)
    would_grow = add("Less", 0.0, add("Mul", last, seen))
    return add("Cast", add("And", at_least(share, HELD_SHARE), would_grow), to=graph.double)


@dataclass
class _Column:
    """A column of the graph, whose arithmetic adds nodes."""

    graph: _Graph
    name: str

    def _with(self, operator: str, other: Any) -> "_Column":
        other = other.name if isinstance(other, _Column) else float(other)
        return _Column(self.graph, self.graph.add(operator, self.name, other))

    __add__ = partialmethod(_with, "Add")
    __sub__ = partialmethod(_with, "Sub")
    __mul__ = partialmethod(_with, "Mul")

    def clip(self, low: float, high: float) -> "_Column":
        return self._with("Max", low)._with("Min", high)

    def is_blocked(self, push: "_Column", low: float, high: float) -> "_Column":
        add = self.graph.add
        at_top = add("And", add("Not", add("Less", self.name, high)), add("Less", 0.0, push.name))
        at_bottom = add("And", add("Not", add("Less", low, self.name)), add("Less", push.name, 0.0))
        return _Column(self.graph, add("Cast", add("Or", at_top, at_bottom), to=self.graph.double))


def _regulated(graph: _Graph, pid: Regulate, x: str) -> list[str]:
    """Return the outputs of a PID, and its next state."""

    def column(name: str, i: int) -> _Column:
        return _Column(graph, graph.add("Gather", name, np.array([i]), axis=1))

    read = {i for y in pid.loops.every for i in (y.column, y.set_point) if i is not None}
    obs = {i: column(x, i) for i in sorted(read)}
    state = [column("state", i) for i in range(pid.loops.n_states)]
    results = pid.loops.step(pid.gains, state, obs, Operations(_Column.clip, _Column.is_blocked))
    return [graph.add("Concat", *(y.name for y in each), axis=1) for each in results]


def _decode(graph: _Graph, part: Choice | Numbers, outputs: str) -> str:
    add = graph.add
    x = add("Gather", outputs, np.arange(part.outputs.start, part.outputs.stop), axis=1)
    if isinstance(part, Choice):
        return add("Add", add("Cast", add("ArgMax", x, axis=1), to=graph.double), float(part.start))
    x = add("Min", add("Max", x, part.low), part.high)
    return add("Round", x) if part.whole else x
