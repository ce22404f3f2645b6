"""Refuses an export that holds only for the sizes that it was traced with."""

from nn2code import frontends
from nn2code.comparison import Tolerance
from nn2code.frontends.exporting.export import Arrays, Export
from nn2code.mir import Error, Unsupported
from nn2code.mir.interpreter import Interpreter


def require_open_sizes(export: Export) -> None:
    """A model that differs at the traced sizes too, as a random one does, shows nothing about sizes."""
    if not export.traced or not (run := export.run):
        return
    traced, other = export.traced
    try:
        interpreter, tolerance = Interpreter(frontends.read([export.path])), Tolerance(looseness=10)
        expected = run(other), run(traced)
    except Error:
        return

    def agrees(inputs: Arrays, want: Arrays) -> bool:
        try:
            return all(tolerance.compare(y, want[name]).matches for name, y in interpreter(inputs).items())
        except Error:
            return False

    if not agrees(other, expected[0]) and agrees(traced, expected[1]):
        shapes = ", ".join(f"{name!r} {list(x.shape)}" for name, x in other.items())
        raise Unsupported(
            f"{export.framework}'s exporter has fixed a size that it calls open: the export is wrong for {shapes}",
            hint="give the model fixed sizes; a Keras model may keep them open on the tensorflow backend",
        )
