"""PyTorch's modules and programs, through `torch.onnx.export`."""

import ast
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from nn2code.frontends.exporting.export import Arrays, Export, ExportOptions, calling, require_packages, unique
from nn2code.frontends.options import listed
from nn2code.mir import Error
from nn2code.mir.types import BFLOAT16

_SCOPES = "pkg.torch.onnx.name_scopes"
_EVALUATE = "call model.eval() first"
_LEAST_OPEN_SIZE = 2
"""PyTorch gives every open size this bound, though what it exports holds for 1 too."""


def export(model: Any, path: Path, options: ExportOptions) -> Export:
    require_packages("a PyTorch model", "torch", "onnxscript")
    import torch

    name = "model"
    if isinstance(model, Path):
        hint = "save it with torch.export.save, from a PyTorch no newer than this one"
        with calling(f"{model}: PyTorch {torch.__version__} cannot load it", hint), model.open("rb") as file:
            model = torch.export.load(file)
    if isinstance(model, torch.onnx.ONNXProgram):
        program, graph = model.exported_program, model.model.clone()
    else:
        is_module = isinstance(model, torch.nn.Module)
        name = type(model).__name__.lower() if is_module else name
        exported = _from_module(model, options) if is_module else _from_program(model)
        program, graph = exported.exported_program, exported.model
    _name_layers(graph)
    run, notes = None, []
    if program is not None:
        _require_inference(program)
        _name_outputs(graph.graph, program)
        notes = list(_size_limits(program))
        run = partial(_run, program, [x.name for x in graph.graph.inputs], [y.name for y in graph.graph.outputs])
    with calling("PyTorch cannot save the exported model"):
        torch.onnx.ONNXProgram(graph, None).save(path, external_data=True)
    return Export(path, name, "PyTorch", run, notes=notes)


def _to_onnx(*arguments: Any, **keywords: Any) -> Any:
    import torch

    # Its optimiser would merge layers under the last one's name, and do nothing that our passes do not.
    with calling("PyTorch cannot export the model"), _open_steps():
        return torch.onnx.export(*arguments, **keywords, dynamo=True, optimize=False, verbose=False)


@contextmanager
def _open_steps() -> Iterator[None]:
    """The exporter keeps an LSTM's or GRU's steps open only in its first stage, and in a process's first export."""
    import torch

    with ExitStack() as stack:
        with suppress(ImportError, AttributeError):
            from torch.export import _patches

            for kind in ("lstm", "gru"):
                cache = getattr(torch.ops.aten, kind).input._dispatch_cache
                stack.callback(cache.clear)
                stack.enter_context(getattr(_patches, f"register_{kind}_while_loop_decomposition")())
                cache.clear()
        yield


def _from_module(module: Any, options: ExportOptions) -> Any:
    import torch

    if isinstance(module, torch.jit.ScriptModule):
        hint = 'give the module that it was made from, or torch.onnx.export(module, (x,), "model.onnx", dynamo=False)'
        raise Error("PyTorch's exporter takes no TorchScript module", hint=hint)
    # A graph module is in that mode whatever it holds, so its graph is asked later.
    training = [name for name, part in module.named_modules() if part.training]
    if training and not isinstance(module, torch.fx.GraphModule):
        which = "the module is" if module.training else f"the module's {listed(training, most=3)} is"
        raise Error(f"{which} in training mode, where dropout and batch norm give other results", hint=_EVALUATE)
    given = options.example_inputs
    if given is None:
        raise Error("a torch.nn.Module needs example inputs", hint="add example_inputs=(x,)")
    if isinstance(given, Mapping):
        return _to_onnx(module, (), kwargs=dict(given), dynamic_shapes=options.dynamic_shapes)
    arguments = tuple(given) if isinstance(given, tuple | list) else (given,)
    return _to_onnx(module, arguments, dynamic_shapes=options.dynamic_shapes)


def _from_program(program: Any) -> Any:
    _require_inference(program)
    return _to_onnx(program)


def _require_inference(program: Any) -> None:
    """A program has no mode, but its ops keep the one that they were exported in."""
    layers = []
    for node in program.graph.nodes:
        schema = getattr(node.target, "_schema", None)
        given = dict(zip((x.name for x in schema.arguments), node.args, strict=False)) | node.kwargs if schema else {}
        drops = given.get("train") is True and given.get("p", given.get("dropout")) or given.get("dropout_p")
        if drops or (given.get("training") is True and given.get("running_mean") is not None):
            layers.append(next(reversed(node.meta.get("nn_module_stack", {}).values()), [""])[0] or node.name)
    if layers:
        message = f"the model was exported in training mode, which changes the results of {listed(layers, most=3)}"
        raise Error(message, hint=f"{_EVALUATE}, and export it again")
    if changed := [*program.graph_signature.buffers_to_mutate.values()]:
        hint = "take and return them as arguments, and pair them with --state"
        raise Error(f"the model changes its buffers {listed(changed, most=3)} as it runs, which is lost", hint=hint)


def _size_limits(program: Any) -> Iterator[str]:
    """ONNX has no place for them. A branch on a size narrows its range, and only the traced side is exported."""
    for node in program.graph.find_nodes(op="placeholder"):
        for axis, size in enumerate(getattr(node.meta.get("val"), "shape", ())):
            if isinstance(size, int) or not (limits := program.range_constraints.get(size.node.expr)):
                continue
            ends = [f"at least {limits.lower}"] if limits.lower > _LEAST_OPEN_SIZE else []
            if ends := ends + ([f"at most {limits.upper}"] if limits.upper.is_Integer else []):
                where = f"axis {axis} of {node.name!r} is {' and '.join(ends)}"
                yield f"PyTorch's export holds only where {where}; the generated code does not check that"


def _name_layers(model: Any) -> None:
    """A module without parts is one layer. Any other op is a layer under its module's name, as `layer1.0.add`."""
    nodes = [node for node in model.graph.all_nodes() if _SCOPES in node.metadata_props]
    scopes = [ast.literal_eval(node.metadata_props[_SCOPES]) for node in nodes]
    containers = {"", *(path for scope in scopes for path in scope[:-2])}
    tensors = {y.name for node in model.graph.all_nodes() for y in node.outputs}
    tensors |= {*model.graph.initializers, *(x.name for x in model.graph.inputs)}
    layers: set[str] = set()
    last: dict[str, Any] = {}
    current, name = None, ""
    for node, (*paths, op) in zip(nodes, scopes, strict=True):
        if not paths or paths[0]:  # a size, or a check that the exporter added
            continue
        path = paths[-1]
        if current != (current := (path, op if path in containers else "")):
            stem = re.sub(r"(_\d+)+$", "", op).strip("_")
            name = unique(f"{path}.{stem}".lstrip(".") if path in containers else path, layers)
        node.name, last[name] = name, node
    for name, node in last.items():
        if node.outputs and not node.outputs[0].is_graph_output():
            node.outputs[0].name = unique(name, tensors)


def _leaf_names(tree: Any, path: tuple[str, ...] = ()) -> Iterator[str]:
    if isinstance(tree, int):
        yield "_".join(path if path and not path[0].isdecimal() else ("output", *path))
        return
    keys = getattr(tree, "_fields", range(len(tree)))
    for key, part in tree.items() if isinstance(tree, Mapping) else zip(keys, tree, strict=True):
        yield from _leaf_names(part, (*path, str(key)))


def _name_outputs(graph: Any, program: Any) -> None:
    """By the keys or fields that `forward` returns. Names that the user gave the exporter stay."""
    import onnx_ir
    from torch.utils import _pytree

    own, spec = list(program.graph_signature.user_outputs), program.call_spec.out_spec
    try:
        names = list(_leaf_names(_pytree.tree_unflatten(range(spec.num_leaves), spec)))
    except Exception:  # a class of the user's that is no container, or takes only tensors
        names = [f"output_{i}" for i in range(len(own))]
    pairs = [pair for pair in zip(own, names, strict=False) if isinstance(pair[0], str)]
    wanted = {i: name for i, ((old, name), y) in enumerate(zip(pairs, graph.outputs, strict=False)) if y.name == old}
    taken = {*graph.initializers, *(x.name for x in graph.inputs), *(y.name for y in graph.outputs)}
    inner = {y.name: y for node in graph.all_nodes() for y in node.outputs if not y.is_graph_output()}
    for place, name in wanted.items():
        y = graph.outputs[place]
        if y.producer() is None or y in graph.outputs[:place]:  # it has another name to keep
            copy = onnx_ir.Value(name="", type=y.type, shape=y.shape)
            graph.append(onnx_ir.node("Identity", [y], outputs=[copy], name=name))
            graph.outputs[place] = y = copy
        if y.name != name:
            y.name = unique(name, taken)
            if y.name in inner:
                inner[y.name].name = unique(y.name, taken | set(inner))


def _run(program: Any, input_names: Sequence[str], output_names: Sequence[str], inputs: Arrays) -> Arrays:
    import torch
    from torch.utils import _pytree

    def tensor(x: np.ndarray) -> Any:
        return torch.tensor(x.astype(np.float32)).bfloat16() if x.dtype == BFLOAT16 else torch.tensor(x)

    def array(y: Any) -> np.ndarray:
        return y.float().numpy().astype(BFLOAT16) if y.dtype == torch.bfloat16 else y.numpy()

    with calling("PyTorch cannot run the model"), torch.no_grad():
        given = (tensor(inputs[name]) for name in input_names)
        specs = [x.arg for x in program.graph_signature.input_specs if x.kind.name == "USER_INPUT"]
        leaves = [x.value if hasattr(x, "value") else next(given) for x in specs]
        arguments, keywords = _pytree.tree_unflatten(leaves, program.call_spec.in_spec)
        results = _pytree.tree_leaves(program.module()(*arguments, **keywords))
        arrays = [array(torch.as_tensor(y)) for y in results if y is not None]
        return dict(zip(output_names, arrays, strict=True))
