"""RNN, GRU and LSTM: one matrix product for the inputs of all steps, then a loop."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from nn2code.frontends.onnx.arguments import choice
from nn2code.frontends.onnx.elementwise import ACTIVATIONS
from nn2code.frontends.onnx.registry import Site, converts
from nn2code.mir import Builder, Value, require
from nn2code.mir.dims import differ
from nn2code.mir.layers.recurrent import Moment, gru_cell, lstm_cell, scan

Activation = Callable[[Value], Value]
_DEFAULT_ACTIVATIONS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}
_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


class Products:
    """How a layer multiplies its input and its state. `matrix` is that of the direction with this number."""

    def of_input(self, b: Builder, x: Value, matrix: Value, direction: int) -> Value:
        return b.matmul(x, matrix)

    def of_state(self, b: Builder, h: Value, matrix: Value, direction: int) -> Value:
        return b.matmul(h, matrix)


@dataclass(frozen=True)
class Cell:
    """One direction of a layer. Each kind is a step of `scan`."""

    b: Builder
    projected: Value
    recurrence: Value
    """(hidden, gates * hidden)"""
    multiply: Callable[[Value, Value], Value]
    activations: Sequence[Activation]
    clip: float | None
    candidate_bias: Value | None
    """The part of a GRU's bias that its reset gate scales."""
    peepholes: Value | None
    input_forget: bool
    linear_before_reset: bool

    def activate(self, gate: str, x: Value) -> Value:
        if gate == "cell":
            return self.activations[2](x)
        clipped = x if self.clip is None else self.b.apply("clamp", x, -self.clip, self.clip)
        return self.activations[gate == "candidate"](clipped)

    def rnn(self, moment: Moment, h: Value) -> list[Value]:
        return [self.activate("only", moment.sums(self.projected, self.multiply(h, self.recurrence), ["only"])["only"])]

    def gru(self, moment: Moment, h: Value) -> list[Value]:
        settings = (self.projected, h, self.recurrence, self.activate)
        return [
            gru_cell(moment, *settings, resets_product=self.linear_before_reset, candidate_bias=self.candidate_bias)
        ]

    def lstm(self, moment: Moment, h: Value, c: Value) -> list[Value]:
        b, gates = self.b, ("input", "output", "forget", "candidate")
        sums = moment.sums(self.projected, self.multiply(h, self.recurrence), gates)
        if self.input_forget:
            del sums["forget"]
        peepholes = b.split(self.peepholes, 0, [h.shape[1]] * 3) if self.peepholes else []
        return lstm_cell(b, sums, c, self.activate, peepholes=dict(zip(gates, peepholes, strict=False)))


def recurrent(
    products: Products,
    b: Builder,
    x: Value,
    weights: Value,
    recurrence: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    initial_h: Value | None = None,
    initial_c: Value | None = None,
    peepholes: Value | None = None,
    *,
    site: Site,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    input_forget: int = 0,
    layout: int = 0,
    linear_before_reset: int = 0,
    output_sequence: int = 0,
) -> list[Value]:
    backwards = choice(direction, {"forward": [False], "reverse": [True], "bidirectional": [False, True]}, "direction")
    require(x.rank == weights.rank == recurrence.rank == 3, "its input and weights need three axes")
    hidden, defaults = hidden_size or recurrence.shape[2], _DEFAULT_ACTIVATIONS[site.op]
    width = _GATES[site.op] * hidden
    shapes = (len(backwards), width, weights.shape[2]), (len(backwards), width, hidden)
    fits = not any(map(differ, weights.shape + recurrence.shape, shapes[0] + shapes[1]))
    require(fits, f"weights {weights.type} and {recurrence.type} do not fit its size and direction")
    weights, recurrence = b.reshape(weights, shapes[0]), b.reshape(recurrence, shapes[1])
    functions = _activations(b, activations or defaults * len(backwards), activation_alpha, activation_beta)
    require(len(functions) >= len(defaults) * len(backwards), "it names too few activations")
    x = b.move_axis(x, 1, 0) if layout else x
    initial = [initial_h, initial_c][: 2 if site.op == "LSTM" else 1]

    results = []
    for index, is_backward in enumerate(backwards):

        def part(whole: Value, axis: int = 0, index: int = index) -> Value:
            return b.squeeze(b.narrow(whole, axis, index, 1), [axis])

        projected, candidate_bias = products.of_input(b, x, b.transpose(part(weights), (1, 0)), index), None
        if bias:
            of_input, of_state = b.split(part(bias), 0, [width, width])
            if linear_before_reset:
                of_gates, candidate_bias = b.split(of_state, 0, [2 * hidden, hidden])
                of_state = b.pad(of_gates, [0], [hidden])
            projected = b.apply("add", projected, b.apply("add", of_input, of_state))
        cell = Cell(
            b,
            projected,
            b.transpose(part(recurrence), (1, 0)),
            partial(products.of_state, b, direction=index),
            functions[index * len(defaults) :],
            clip,
            candidate_bias,
            peepholes and part(peepholes),
            bool(input_forget),
            bool(linear_before_reset),
        )
        shape = (x.shape[1], hidden)
        states = [b.reshape(part(s, layout), shape) if s else b.full(shape, 0, x.dtype) for s in initial]
        y, last = scan(b, getattr(cell, site.op.lower()), x.shape[0], states, backward=is_backward, lengths=lengths)
        results.append([y, *last])
    outputs, *finals = zip(*results, strict=True)
    if initial_h or initial_c:
        # ONNX Runtime ends a sequence of no steps in zeros, whatever its first state.
        counts = b.reshape(lengths, (x.shape[1], 1)) if lengths else b.sizes(x.shape[0])
        if (ran := b.apply("greater", counts, 0)).data is None or not ran.data.all():
            finals = [tuple(b.apply("where", ran, state, 0) for state in final) for final in finals]
    y = b.stack(outputs, 1)
    return [b.move_axis(y, 2, 0) if layout else y, *(b.stack(final, layout) for final in finals)]


converts("RNN", "GRU", "LSTM")(partial(recurrent, Products()))


def _activations(b: Builder, names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]) -> list[Activation]:
    """Each takes the next alpha and beta, if it has any."""
    left = [iter(alphas), iter(betas)]
    functions: list[Activation] = []
    for name in names:
        function, parameters = choice(name.lower(), ACTIVATIONS, "activation")
        given: dict[str, Any] = {key: next(values, None) for key, values in zip(parameters, left, strict=False)}
        functions.append(partial(function, b, **{key: value for key, value in given.items() if value is not None}))
    return functions
