"""The options of a conversion. Each field is a keyword of `nn2code.convert` and a flag of every command that reads
a model. `conversion.py` hands a field to the frontend or the target if their options have one of the same name."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Flag:
    """How an option is typed. `parse` makes the field's value from a `kind`, and raises `ValueError` if it cannot."""

    spelling: str
    kind: Any
    metavar: str | None
    help: str
    parse: Callable[[Any], Any]


def option(
    default: Any, spelling: str, kind: Any, metavar: str | None, help: str, parse: Callable[[Any], Any] = lambda x: x
) -> Any:
    return field(default_factory=lambda: default, metadata={"flag": Flag(spelling, kind, metavar, help, parse)})


def pairs(parse: Callable[[str], Any]) -> Callable[[Sequence[str]], dict[str, Any]]:
    """Reads NAME=VALUE items. A name may hold `=` itself."""

    def read(items: Sequence[str]) -> dict[str, Any]:
        found = {}
        for item in items:
            name, equals, text = item.rpartition("=")
            if not equals:
                raise ValueError(f"{item!r} has no '='")
            if name in found:
                raise ValueError(f"{name!r} is given twice")
            found[name] = parse(text)
        return found

    return read


def shape(text: str) -> tuple[int | None, ...]:
    sizes = [size.strip() for size in text.strip("[]() ").split(",") if size.strip()]
    if not all(size in ("?", "-1") or size.isdecimal() for size in sizes):
        raise ValueError(f"{text!r} is no shape; write sizes such as 1,3,224,224, with ? or -1 for an open one")
    return tuple(int(size) if size.isdecimal() else None for size in sizes)


def numbers(text: str) -> Any:
    """Integers stay integers, as a float cannot hold every int64."""
    words = [{"true": "1", "false": "0"}.get(word.strip().lower(), word.strip()) for word in text.split(",")]
    try:
        items = [int(word) if word.lstrip("+-").isdecimal() and len(word) < 21 else float(word) for word in words]
    except ValueError:
        raise ValueError(f"{text!r} is not a number or a list of numbers") from None
    return items[0] if len(items) == 1 else items


def share(text: str) -> float:
    try:
        return float(text.strip().removesuffix("%")) / (100 if "%" in text else 1)
    except ValueError:
        raise ValueError(f"{text!r} is no share such as 0.02 or 2%") from None


def lowerings(files: Sequence[str]) -> dict[str, Callable[..., Any]]:
    from nn2code.frontends.lowerings import load_lowerings

    return {op: function for file in files for op, function in load_lowerings(Path(file)).items()}


@dataclass(frozen=True, kw_only=True)
class Options:
    target: str = option("cpp", "--target", str, "TARGET", "What to generate: cpp, c, numpy, acl-neon, acl-cl or cuda.")
    name: str | None = option(None, "--name", str, "NAME", "The model's name in code. By default, the file's.")
    machine: str = option(
        "any",
        "--machine",
        str,
        "MACHINE",
        "What to compile for: any, native, avx2, avx512, arm64, wasm, or cortex-m0, -m4 or -m55.",
    )
    single_file: bool = option(False, "--single-file", bool, None, "On cpp, write all sources as NAME.h and NAME.cpp.")
    input_dims: Mapping[str, Sequence[int | None] | int] = option(
        {},
        "--input-dim",
        list[str],
        "NAME=1,3,?,?",
        "Set an input's shape, or a named axis; ? leaves a size open.",
        pairs(shape),
    )
    input_values: Mapping[str, Any] = option(
        {}, "--input-value", list[str], "NAME=16000", "Make an input a constant.", pairs(numbers)
    )
    outputs: Sequence[str] = option((), "--output", list[str], "TENSOR", "Cut the graph at this tensor.")
    states: Mapping[str, str] = option(
        {},
        "--state",
        list[str],
        "OUTPUT=INPUT",
        "Feed an output to an input on the next run; * pairs many.",
        pairs(str),
    )
    decoder: bool = option(False, "--decoder", bool, None, "Let a language model keep its own cache.")
    context: int | None = option(None, "--context", int, "N", "With --decoder, the most tokens that the cache holds.")
    image_input: str | None = option(
        None, "--image-input", str, "NAME", "Make this input a uint8 image of any size, with the channels last."
    )
    image_format: str | None = option(
        None, "--image-format", str, "FORMAT", "The frames: grey, rgb, rgba or nv12. By default, as the model's input."
    )
    image_type: str = option("uint8", "--image-type", str, "TYPE", "The frames' type: uint8 or float32.")
    frame_size: Sequence[int] | None = option(
        None, "--frame-size", str, "HEIGHT,WIDTH", "Take frames of this size only, as the c target needs.", shape
    )
    model_layout: str | None = option(
        None, "--model-layout", str, "LAYOUT", "The model's own layout, where unclear: nchw, nhwc, chw, hwc, nhw or hw."
    )
    resize: str = option("linear", "--resize", str, "FILTER", "How to resize the image: nearest, linear or cubic.")
    fit: str = option("stretch", "--fit", str, "FIT", "How to fit other proportions: stretch, crop or letterbox.")
    crop_share: float = option(1.0, "--crop-share", float, "0.875", "The share of each side that --fit crop keeps.")
    fill: float = option(0.0, "--fill", float, "114", "The pixel value of the bars of --fit letterbox.")
    reverse_channels: bool = option(False, "--reverse-channels", bool, None, "Turn RGB into BGR, or back.")
    mean: float | Sequence[float] | None = option(
        None, "--mean", str, "A,B,C", "Subtract this from the pixels.", numbers
    )
    mean_file: str | Path | None = option(None, "--mean-file", str, "FILE", "Subtract Caffe's mean image.")
    scale: float | Sequence[float] | None = option(None, "--scale", str, "A,B,C", "Then divide by this.", numbers)
    fp16: bool = option(False, "--fp16", bool, None, "Store weights as float16.")
    bf16: bool = option(False, "--bf16", bool, None, "Store weights as bfloat16.")
    int8: bool = option(False, "--int8", bool, None, "Quantise weights and activations; needs --calibrate.")
    calibrate: str | Path | None = option(
        None, "--calibrate", str, "SAMPLES", "Real inputs: an .npz of many, or a folder of .npz files or pictures."
    )
    weights: str | None = option(
        None, "--weights", str, "int8|int4", "Quantise only the weights of products and embeddings."
    )
    keep_float: Sequence[str] = option(
        (), "--keep-float", list[str], "LAYER", "Do not quantise this layer; * stands for any text."
    )
    max_error: float | None = option(
        None, "--max-error", str, "2%", "With --int8, keep layers in float until the error is no larger.", share
    )
    integer_only: bool = option(
        False, "--integer-only", bool, None, "With --int8, use no floats at all, not even as inputs and outputs."
    )
    tf32: bool = option(False, "--tf32", bool, None, "On cuda, let tensor cores round float32 operands to 10 bits.")
    exact_integers: bool = option(False, "--exact-integers", bool, None, "On ACL, run 8-bit layers on exact kernels.")
    exact_activations: bool = option(
        False,
        "--exact-activations",
        bool,
        None,
        "Multiply 4- and 8-bit weights in float32, even where 8 bits are allowed.",
    )
    tflite_micro: bool = option(False, "--tflite-micro", bool, None, "Round integers as TFLite Micro does.")
    seed: int = option(0, "--seed", int, "N", "The seed of the model's random ops.")
    lowerings: Mapping[str, Callable[..., Any]] = option(
        {}, "--lowerings", list[str], "FILE.py", "Run this file, and convert the ops in its LOWERINGS.", lowerings
    )
