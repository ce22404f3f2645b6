"""The lines that turn what nn2code does not read into something that it does."""


def _lines(first: str, *code: str) -> str:
    return "\n    ".join([first, *code])


_SAVE = 'torch.export.save(torch.export.export(model.eval(), (example_input,)), "model.pt2")'
_TRANSFORMER = 'nn2code.convert(model, "out", example_inputs=dict(tokenizer(["an example"], return_tensors="pt")))'
_DECODER = "python -m onnxruntime_genai.models.builder -i {} -o onnx -p int4 -e cpu"

CHECKPOINT = _lines(
    "build the model in Python, load this into it, and export that:",
    'model.load_state_dict(torch.load("FILE"))',
    _SAVE,
)
TORCHSCRIPT = _lines(
    "export it to ONNX:", 'torch.onnx.export(torch.jit.load("FILE"), (example_input,), "model.onnx", dynamo=False)'
)
SAFETENSORS = _lines(
    "build the model in Python, load this into it, and export that:",
    'model.load_state_dict(safetensors.torch.load_file("FILE"))',
    _SAVE,
)
GGUF = _lines("export it to ONNX with onnxruntime-genai, and convert that with --decoder:", _DECODER.format("FILE"))
HDF5 = _lines(
    "save it in Keras's own format; if it holds only weights, build the model and call load_weights instead:",
    'keras.saving.load_model("FILE", compile=False).save("model.keras")',
)
SAVED_MODEL = _lines(
    "convert it to TFLite:",
    'open("model.tflite", "wb").write(tf.lite.TFLiteConverter.from_saved_model("FOLDER").convert())',
)
HUGGING_FACE = _lines(
    "convert it from Python; or export a language model with the last line, and convert that with --decoder:",
    'model = transformers.AutoModel.from_pretrained("FOLDER")',
    'tokenizer = transformers.AutoTokenizer.from_pretrained("FOLDER")',
    _TRANSFORMER,
    _DECODER.format("FOLDER"),
)
