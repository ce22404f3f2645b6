"""The stages that every target runs before its own lowering."""

from collections.abc import Generator, Sequence

from nn2code.backends.options import TargetOptions
from nn2code.mir import Module, passes
from nn2code.mir.passes import precision


def shared_stages(
    module: Module, options: TargetOptions, skip: Sequence[str] = ()
) -> Generator[tuple[str, Module], None, Module]:
    """Yields each stage's name and module, and returns the last module."""
    for name, module in passes.stages(module, skip=skip):  # noqa: B020
        yield name, module
    if options.weights_dtype is not None:
        module = precision.narrow_weights(module, options.weights_dtype)
        yield "narrowing", module
    return module
