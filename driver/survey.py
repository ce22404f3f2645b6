"""What `inspect` knows about a model: its edges and layers, as far as they can be read."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace

from nn2code import backends
from nn2code.backends.manifest import PortInfo
from nn2code.backends.support import Support, support_of
from nn2code.conversion import Conversion
from nn2code.frontends.outline import Outline, read_outline
from nn2code.mir import Error, Module, Node, Port, Signature, Value
from nn2code.mir.dims import substitute, symbols_of
from nn2code.mir.dot import Box


@dataclass
class Tensor:
    name: str
    type_text: str
    alias: str = ""
    scale: float | None = None
    zero_point: int = 0


@dataclass
class Layer:
    name: str
    kind: str
    results: list[str]
    parameters: int
    multiply_adds: int | None
    """With an open first axis taken as 1. None where it depends on another open size, or the layer cannot be read."""
    problem: str | None = None
    inputs: list[str] = field(default_factory=list)
    """The layers and model inputs that feed it."""


@dataclass
class Entry:
    """One signature."""

    name: str
    inputs: list[Tensor]
    outputs: list[Tensor]
    layers: list[Layer]


@dataclass
class Survey:
    format: str
    module: Module | None
    """None if the model cannot be read whole, and then `problem` says why."""
    problem: str | None
    signatures: list[Entry]
    boxes: list[Box]

    @property
    def parameters(self) -> int:
        return sum(layer.parameters for entry in self.signatures for layer in entry.layers)

    @property
    def multiply_adds(self) -> int | None:
        """Of the first signature."""
        return _total(layer.multiply_adds for layer in self.signatures[0].layers)


def survey(conversion: Conversion) -> Survey:
    outline = read_outline(conversion.files)
    if (export := conversion.source.export) and export.framework:
        outline = replace(outline, format=export.framework)
    try:
        module = conversion.read()
    except Error as error:
        if not error.layers and type(error) is Error:
            raise  # a mistake in the options, not in the model
        drawing = _Drawing(outline, error.layers)
        part = None
        if error.layers and (cuts := outline.before(error.layers)):
            with suppress(Error):
                part = conversion.changed(outputs=cuts, states={}).read().signatures[0]
        return Survey(outline.format, None, str(error), [drawing.add_broken(part)], drawing.boxes)
    drawing = _Drawing(outline, {})
    entries = [drawing.add_whole(signature) for signature in module.signatures]
    return Survey(outline.format, module, None, entries, drawing.boxes)


def try_targets(conversion: Conversion, found: Survey) -> dict[str, Support]:
    if found.module is None:
        return dict.fromkeys(backends.TARGETS, Support(found.problem))
    try:
        return support_of(found.module, conversion.target_options())
    except Error as error:  # a pass refused it
        return dict.fromkeys(backends.TARGETS, Support(str(error)))


class _Drawing:
    """Lists a model's layers, and makes a box for each. MIR knows their sizes, and the outline their kinds."""

    def __init__(self, outline: Outline, problems: dict[str, str]) -> None:
        self.boxes: list[Box] = []
        self._outline, self._problems = outline, problems
        self._kinds = {entry.name: entry.kind for entry in outline.layers}
        self._names: list[str] = []
        self._counted: set[Value] = set()

    def add_whole(self, signature: Signature) -> Entry:
        graph = signature.graph
        inputs, outputs = _tensors(signature.inputs, graph.inputs), _tensors(signature.outputs, graph.outputs)
        layers, places = self._add_layers(signature)
        for tensor, value in zip(outputs, graph.outputs, strict=False):
            self._add_edge("output", tensor, [places[value]] if value in places else [])
        return Entry(signature.name, inputs, outputs, layers)

    def add_broken(self, part: Signature | None) -> Entry:
        """`part` is what could be read of the model."""
        outline = self._outline
        layers, places = self._add_layers(part) if part else ([], {})
        known = {value.name: value for value in places if value.name}
        if part:
            known |= {port.name: value for port, value in zip(part.outputs, part.graph.outputs, strict=False)}
        types = outline.types | {name: _type_text(value) for name, value in known.items()}
        writers = {name: places[value] for name, value in known.items() if value in places}
        inputs, outputs = ([Tensor(n, types.get(n, "")) for n in names] for names in (outline.inputs, outline.outputs))
        for tensor in inputs:
            if tensor.name not in writers:
                writers[tensor.name] = self._add_edge("input", tensor, [])
        done = {layer.name for layer in layers}
        for entry in outline.layers:
            parents = [writers[name] for name in entry.inputs if name in writers]
            if entry.name not in done and (parents or entry.name in self._problems):
                results = [outline.types[name] for name in entry.outputs if outline.types.get(name)]
                layers.append(Layer(entry.name, entry.kind, results, entry.parameters, None))
                writers |= dict.fromkeys(entry.outputs, self._add_layer(layers[-1], parents))
        for tensor in outputs:
            self._add_edge("output", tensor, [writers[tensor.name]] if tensor.name in writers else [])
        return Entry("main", inputs, outputs, layers)

    def _add_layers(self, signature: Signature) -> tuple[list[Layer], dict[Value, int]]:
        graph, layers = signature.graph, []
        places = {value: self._add_edge("input", Tensor(value.name, _type_text(value)), []) for value in graph.inputs}
        readers = graph.readers()
        batch = {name: 1 for value in graph.inputs for name in symbols_of(value.shape[:1])}
        groups: dict[str, list[Node]] = {}
        for node in graph.nodes:
            groups.setdefault(node.source, []).append(node)
        for name, nodes in groups.items():
            made = [value for node in nodes for value in node.outputs]
            leaving = [x for x in made if any(r is None or r.source != name for r in readers.get(x, ()))]
            results = [value for value in leaving if value.name] or leaving[-1:]
            inside = nodes + [inner for node in nodes for body in node.op.graphs for inner in body.walk()]
            weights = {x for node in inside for x in node.inputs if x.data is not None and x.data.size > 1}
            parameters = sum(x.data.size for x in weights - self._counted if x.data is not None)
            self._counted |= weights
            kind = self._kinds.get(name) or nodes[-1].op.name
            layers.append(Layer(name, kind, [_type_text(x) for x in results], parameters, _multiply_adds(nodes, batch)))
            parents = [places[value] for node in nodes for value in node.inputs if value in places]
            places |= dict.fromkeys(made, self._add_layer(layers[-1], parents))
        return layers, places

    def _add_layer(self, layer: Layer, parents: list[int]) -> int:
        layer.problem = self._problems.get(layer.name)
        layer.inputs = [self._names[parent] for parent in dict.fromkeys(parents)]
        details = {
            "layer": layer.name,
            "kind": layer.kind,
            "problem": layer.problem or "",
            "inputs": "\n".join(layer.inputs),
            "results": "\n".join(layer.results),
            "parameters": f"{layer.parameters:,}" if layer.parameters else "",
            "multiply-adds": f"{layer.multiply_adds:,}" if layer.multiply_adds else "",
        }
        role = "fault" if layer.problem else "heavy" if layer.multiply_adds or layer.parameters else "plain"
        return self._add(layer.name, Box([layer.kind, layer.name, ", ".join(layer.results)], parents, role, details))

    def _add_edge(self, role: str, tensor: Tensor, parents: list[int]) -> int:
        details = {role: tensor.name, "type": tensor.type_text}
        return self._add(tensor.name, Box([tensor.name, tensor.type_text], parents, role, details))

    def _add(self, name: str, box: Box) -> int:
        self._names.append(name)
        self.boxes.append(box)
        return len(self.boxes) - 1


def _type_text(value: Value) -> str:
    return PortInfo.of(Port(value.name), value).type_text


def _tensors(ports: list[Port], values: list[Value]) -> list[Tensor]:
    return [Tensor(p.name, _type_text(x), p.alias, p.scale, p.zero_point) for p, x in zip(ports, values, strict=False)]


def _multiply_adds(nodes: Iterable[Node], batch: dict[str, int]) -> int | None:
    """A loop counts each of its trips, and a branch its dearer side."""
    counts: list[object] = []
    for node in nodes:
        if bodies := [_multiply_adds(graph.nodes, batch) for graph in node.op.graphs]:
            dearest = None if None in bodies else max(filter(None, bodies), default=0)
            trips = getattr(node.op, "trips", 1)
            counts.append(dearest and (dearest * trips if trips is not None else None))
        elif node.outputs:
            counts.append(node.op.multiply_adds([value.type for value in node.inputs], node.output.type))
    return _total(substitute(tuple(counts), batch))


def _total(counts: Iterable[object]) -> int | None:
    total = 0
    for count in counts:
        if not isinstance(count, int):
            return None
        total += count
    return total
