"""Exports the benchmark's `exports` group: GPT-2, Whisper, DETR and ViT with their published weights, and Swin and
ConvNeXt with seeded ones.

It needs `torch`, `transformers`, `onnxscript` and `timm`, which nothing else here does, so it may run in another
environment. Both of PyTorch's exporters are used, and the sizes that a user would vary stay open.
"""

import argparse
from pathlib import Path

import torch
import transformers


class Outputs(torch.nn.Module):
    """A model with positional inputs and a plain tuple of outputs."""

    def __init__(self, model, inputs, outputs, **settings):
        super().__init__()
        self.model, self.inputs, self.outputs, self.settings = model, inputs, outputs, settings

    def forward(self, *tensors):
        results = self.model(**dict(zip(self.inputs, tensors, strict=True)), **self.settings)
        return tuple(results[name] for name in self.outputs)


def export(path, model, inputs, outputs, *, dynamo, **settings):
    """`inputs` holds an example and the open axes of each."""
    if dynamo:
        sizes = {
            "dynamic_shapes": (tuple(dict.fromkeys(axes, torch.export.Dim.DYNAMIC) for _, axes in inputs.values()),)
        }
    else:
        sizes = {"dynamic_axes": {name: axes for name, (_, axes) in inputs.items()}, "opset_version": 17}
    module = Outputs(model, list(inputs), outputs, **settings).eval()
    examples = tuple(example for example, _ in inputs.values())
    torch.onnx.export(module, examples, path, input_names=list(inputs), output_names=outputs, dynamo=dynamo, **sizes)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the one that run.py names")
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    tokens = torch.randint(0, 5000, (2, 9))

    gpt2 = transformers.GPT2LMHeadModel.from_pretrained("openai-community/gpt2")
    inputs = {"input_ids": (tokens, [0, 1]), "attention_mask": (torch.ones_like(tokens), [0, 1])}
    export(folder / "gpt2.onnx", gpt2, inputs, ["logits"], dynamo=True, use_cache=False)

    whisper = transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")
    inputs = {"input_features": (torch.randn(2, 80, 3000), [0]), "decoder_input_ids": (tokens, [0, 1])}
    export(folder / "whisper.onnx", whisper, inputs, ["logits"], dynamo=True, use_cache=False)

    detr = transformers.DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50")
    inputs = {"pixel_values": (torch.randn(1, 3, 224, 288), [2, 3])}
    export(folder / "detr.onnx", detr, inputs, ["logits", "pred_boxes"], dynamo=False)

    torch.manual_seed(1)
    classifiers = {
        "vit": transformers.AutoModelForImageClassification.from_pretrained("google/vit-base-patch16-224"),
        "swin": transformers.SwinForImageClassification(
            transformers.SwinConfig(num_labels=1000, attn_implementation="eager")
        ),
        "convnext": transformers.ConvNextForImageClassification(
            transformers.ConvNextConfig(num_labels=1000, layer_scale_init_value=0.5)
        ),
    }
    for name, model in classifiers.items():
        inputs = {"pixel_values": (torch.randn(2, 3, 224, 224), [0])}
        export(folder / f"{name}.onnx", model, inputs, ["logits"], dynamo=True)


if __name__ == "__main__":
    main()
