"""Times `--decoder` on a GPU beside compiled PyTorch, on a seeded model with the sizes of Llama 3.2 1B.

PyTorch has a static cache just long enough, and each token is one replay of a CUDA graph of the compiled model. Both
engines take each token from the host and bring its logits back. The ONNX files are as ONNX Runtime GenAI writes them.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import gpu
import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor
from torch.nn import functional

import nn2code

WORDS, WIDTH, INNER, LAYERS, HEADS, SHARED, DEPTH = 128256, 2048, 8192, 16, 32, 8, 64
PROMPT, TOKENS, BLOCK, EPSILON = 384, 128, 32, 1e-5
_MATRICES = {"q": (HEADS * DEPTH, WIDTH), "k": (SHARED * DEPTH, WIDTH), "v": (SHARED * DEPTH, WIDTH)}
_MATRICES |= {"o": (WIDTH, HEADS * DEPTH), "gate": (INNER, WIDTH), "up": (INNER, WIDTH), "down": (WIDTH, INNER)}
Blocks = tuple[Tensor, Tensor]


def seeded_blocks(rows: int, depth: int) -> Blocks:
    """Codes and scales. The same numbers serve as 16-bit weights, so that one reference checks both."""
    codes = torch.randint(1, 16, (rows, depth // BLOCK, BLOCK), dtype=torch.uint8, device="cuda")
    return codes, ((0.5 + torch.rand(codes.shape[:2], device="cuda")) * 0.2 * depth**-0.5).bfloat16().float()


def matrix_of(blocks: Blocks) -> Tensor:
    return ((blocks[0] - 8.0) * blocks[1][..., None]).flatten(1)


def angles() -> Tensor:
    return torch.arange(PROMPT + TOKENS)[:, None] * 500000.0 ** (-torch.arange(0, DEPTH, 2) / DEPTH)


def save_onnx(weights: dict[str, Blocks], bits: int, path: Path) -> None:
    nodes, constants = [], []

    def add(op: str, *inputs: str | np.ndarray, outputs: tuple[str, ...] = (), **attributes: object) -> str:
        names = [x if isinstance(x, str) else f"w{len(nodes)}_{i}" for i, x in enumerate(inputs)]
        constants.extend(
            numpy_helper.from_array(x, n) for x, n in zip(inputs, names, strict=True) if not isinstance(x, str)
        )
        domain, _, op = op.rpartition(".")
        nodes.append(helper.make_node(op, names, outputs or [f"{op}{len(nodes)}"], domain=domain, **attributes))
        return nodes[-1].output[0]

    def product(x: str, name: str, **more: tuple[str, ...]) -> str:
        if bits == 16:
            return add("MatMul", x, matrix_of(weights[name]).T.contiguous().cpu().numpy(), **more)
        codes, scales = weights[name]
        packed, sizes = (
            (codes[..., ::2] | codes[..., 1::2] << 4).cpu().numpy(),
            {"N": len(codes), "K": codes[0].numel()},
        )
        return add(
            "com.microsoft.MatMulNBits", x, packed, scales.cpu().numpy(), bits=4, block_size=BLOCK, **sizes, **more
        )

    def norm(x: str) -> str:
        return add("SimplifiedLayerNormalization", x, np.ones(WIDTH, np.float32), epsilon=EPSILON)

    total = add("Cast", add("Gather", add("Shape", "attention_mask"), np.array(1)), to=TensorProto.INT32)
    last = add(
        "Cast",
        add("Sub", add("ReduceSum", "attention_mask", np.array([1]), keepdims=0), np.array(1)),
        to=TensorProto.INT32,
    )
    turns = [add("Identity", table.numpy()) for table in (angles().cos(), angles().sin())]
    x = add("Gather", matrix_of(weights["head"]).cpu().numpy(), "input_ids")
    inputs = [
        helper.make_tensor_value_info(n, TensorProto.INT64, ["batch", f"{n}_length"])
        for n in ("input_ids", "attention_mask")
    ]
    outputs = ["logits"]
    for i in range(LAYERS):
        pasts, presents = (
            [f"{when}.{i}.{kind}" for kind in ("key", "value")] for when in ("past_key_values", "present")
        )
        inputs += [helper.make_tensor_value_info(n, TensorProto.FLOAT, ["batch", SHARED, "past", DEPTH]) for n in pasts]
        outputs += presents
        h, settings = norm(x), {"num_heads": HEADS, "kv_num_heads": SHARED, "do_rotary": 1}
        operands = [*(product(h, f"{name}{i}") for name in "qkv"), *pasts, last, total, *turns]
        mixed = add("com.microsoft.GroupQueryAttention", *operands, outputs=(f"mixed{i}", *presents), **settings)
        h = norm(x := add("Add", x, product(mixed, f"o{i}")))
        gate = product(h, f"gate{i}")
        x = add("Add", x, product(add("Mul", add("Mul", gate, add("Sigmoid", gate)), product(h, f"up{i}")), f"down{i}"))
    product(norm(x), "head", outputs=("logits",))
    graph = helper.make_graph(nodes, "decoder", inputs, [onnx.ValueInfoProto(name=name) for name in outputs])
    model = helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", 20), helper.make_opsetid("com.microsoft", 1)]
    )
    for constant in constants:
        model.graph.initializer.add().CopyFrom(constant)
    onnx.save(model, path, save_as_external_data=True, location=f"{path.stem}.data")


class StaticDecoder:
    """With its projections joined, as the fastest plain PyTorch has them."""

    def __init__(self, weights: dict[str, Blocks], dtype: torch.dtype) -> None:
        def joined(*names: str) -> Tensor:
            return torch.cat([matrix_of(weights[name]).to(dtype) for name in names])

        parts = (("q", "k", "v"), ("o",), ("gate", "up"), ("down",))
        self.layers = [[joined(*(f"{name}{i}" for name in names)) for names in parts] for i in range(LAYERS)]
        self.head, self.turns = joined("head"), torch.stack([angles().cos(), angles().sin()]).to("cuda", dtype)
        shape = (1, SHARED, PROMPT + TOKENS, DEPTH)
        self.caches = [[torch.zeros(shape, dtype=dtype, device="cuda") for _ in "kv"] for _ in range(LAYERS)]

    def __call__(self, ids: Tensor, places: Tensor) -> Tensor:
        x, (cos, sin) = self.head[ids], self.turns[:, places]
        seen = torch.arange(PROMPT + TOKENS, device="cuda") <= places[:, None]

        def turned(y: Tensor) -> Tensor:
            first, second = y.chunk(2, -1)
            return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)

        for (qkv, out, widen, down), (keys, values) in zip(self.layers, self.caches, strict=True):
            heads = (functional.rms_norm(x, [WIDTH], eps=EPSILON) @ qkv.T).unflatten(2, (-1, DEPTH)).transpose(1, 2)
            q, k, v = heads.split([HEADS, SHARED, SHARED], 1)
            keys[:, :, places], values[:, :, places] = turned(k), v
            mixed = functional.scaled_dot_product_attention(turned(q), keys, values, seen, enable_gqa=True)
            x = x + mixed.transpose(1, 2).flatten(2) @ out.T
            gate, up = (functional.rms_norm(x, [WIDTH], eps=EPSILON) @ widen.T).chunk(2, -1)
            x = x + (functional.silu(gate) * up) @ down.T
        return (functional.rms_norm(x[:, -1:], [WIDTH], eps=EPSILON) @ self.head.T).float()


def peer(weights: dict[str, Blocks]) -> Callable[[np.ndarray, int], np.ndarray]:
    model = StaticDecoder(weights, torch.float16)
    given, logits = torch.zeros(2, dtype=torch.int64, device="cuda"), torch.empty(1, 1, WORDS, device="cuda")
    compiled, on_host = torch.compile(model.__call__, dynamic=False), torch.empty(1, 1, WORDS, pin_memory=True)
    replay = gpu.replayed(lambda: logits.copy_(compiled(given[None, :1], given[1:])))

    def run(ids: np.ndarray, place: int) -> np.ndarray:
        if not place:
            return model(torch.from_numpy(ids).cuda(), torch.arange(ids.size, device="cuda")).cpu().numpy()
        given.copy_(torch.tensor([ids.item(), place]))
        replay()
        return on_host.copy_(logits).numpy()

    return run


def ours(folder: Path) -> Callable[[np.ndarray, int], np.ndarray]:
    model = nn2code.load(folder)

    def run(ids: np.ndarray, place: int) -> np.ndarray:
        if not place:
            model.reset()
        return model({"input_ids": ids})["logits"]

    return run


def copying_rate() -> float:
    """Bytes a second, read and written."""
    source, to = torch.ones(2, 1 << 30, dtype=torch.uint8, device="cuda")
    return 2 * source.numel() / gpu.milliseconds({"": lambda: to.copy_(source)})[""] * 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--alone", action="store_true", help="skip the peer, for tuning")
    parser.add_argument("--profile", action="store_true", help="print the slowest kernels")
    parser.add_argument("--pause", action="store_true", help="wait for a line of input before timing")
    arguments = parser.parse_args()
    torch.manual_seed(0)
    weights = {f"{name}{i}": seeded_blocks(*shape) for i in range(LAYERS) for name, shape in _MATRICES.items()}
    weights["head"] = seeded_blocks(WORDS, WIDTH)
    count, ids = sum(codes.numel() for codes, _ in weights.values()), torch.randint(WORDS, (1, PROMPT + TOKENS))
    want = StaticDecoder(weights, torch.float32)(ids.cuda(), torch.arange(ids.numel(), device="cuda")).cpu().numpy()
    engines = {} if arguments.alone else {"torch.compile, 16 bits": (peer(weights), 2 * count)}
    with tempfile.TemporaryDirectory() as scratch:
        for bits, size in ((16, 2 * count), (4, count // 2 + count // BLOCK * 2)):
            save_onnx(weights, bits, path := Path(scratch) / f"decoder{bits}.onnx")
            nn2code.convert([path], path.with_suffix(""), target="cuda", decoder=True, fp16=True)
            engines[f"nn2code, {bits} bits"] = ours(path.with_suffix("")), size
    if arguments.pause:
        input("ready\n")
    rate = copying_rate()
    print(f"{torch.cuda.get_device_name()}, copying at {rate / 1e12:.2f} TB/s; {count / 1e9:.2f} billion weights")
    for name, (run, size) in engines.items():
        prompts, tokens = [], []
        for _ in range(4):
            start = time.perf_counter()
            run(ids[:, :PROMPT].numpy(), 0)
            prompts.append((middle := time.perf_counter()) - start)
            for place in range(PROMPT, PROMPT + TOKENS):
                got = run(ids[:, place : place + 1].numpy(), place)
            tokens.append((time.perf_counter() - middle) / TOKENS)
        error, token = np.linalg.norm(got - want) / np.linalg.norm(want), statistics.median(tokens[1:])
        print(f"{name}: {1 / token:.0f} tokens a second, {size / token / rate:.2f} of that rate;", end=" ")
        print(f"prompt {min(prompts) * 1000:.1f} ms; error {error:.1e}", flush=True)
        if arguments.profile:
            run(ids[:, : PROMPT + 9].numpy(), 0)
            print(gpu.slowest_kernels(lambda run=run: run(ids[:, :1].numpy(), PROMPT + 9), 24))
        if not error <= gpu.MOST_ERROR:
            raise SystemExit("that is too far from PyTorch's float32")


if __name__ == "__main__":
    with torch.no_grad(), torch.cuda.stream(torch.cuda.Stream()):
        main()
