"""Small models and inputs under the names that the manual's examples use."""

import caffe_models
import frames
import nets
import numpy as np
import onnx
import onnx_models
import streaming
import tflite_models
from onnx_models import floats
from PIL import Image


def _classifier(name):
    text = f"""g (float[?, 3, 224, 224] {name}) => (y) {{
        a = Conv <strides = [4, 4]> ({name}, w)  b = Relu(a)
        c = GlobalAveragePool(b)  d = Flatten(c)  y = Softmax(d) }}"""
    return onnx_models.parse(text, w=floats(8, 3, 4, 4))


def _tflite(name, shape, outputs):
    rng, net = np.random.default_rng(0), tflite_models.Net()
    x = net.input(tflite_models.integers(rng, np.int8, *shape), 0.1, open_axes=[0])
    net.graph.tensors[x].name = name
    filters = net.constant(tflite_models.integers(rng, np.int8, outputs, *shape[1:]).clip(-127), 0.001)
    operands = [x, filters, net.constant(np.zeros(outputs, np.int32), 0.0001)]
    unpadded = tflite_models.options("Conv2D", padding=1, strideH=1, strideW=1)
    net.op("CONV_2D", operands, net.output(np.int8, 0.2), unpadded)
    return net.content()


def _caffe(folder):
    convolution = caffe_models.layer("Convolution", "convolution_param { num_output: 4 kernel_size: 3 }", ["data"])
    (folder / "deploy.prototxt").write_text('input: "data" input_dim: [1, 3, 9, 9]\n' + convolution)
    (folder / "net.caffemodel").write_bytes(caffe_models.caffemodel(y=[floats(4, 3, 3, 3), floats(4)]))
    (folder / "predict_net.pb").write_text(caffe_models.op("Conv", "data w", "y", kernel=3))
    weights = floats(4, 3, 3, 3).ravel().tolist()
    (folder / "init_net.pb").write_text(caffe_models.op("GivenTensorFill", "", "w", shape=[4, 3, 3, 3], values=weights))


def write(folder):
    onnx.save(_classifier("x"), folder / "net.onnx", save_as_external_data=True, location="net.onnx.data")
    np.savez(folder / "in.npz", x=floats(1, 3, 224, 224))
    np.savez(folder / "samples.npz", x=floats(8, 1, 3, 224, 224))
    onnx.save(_classifier("data"), folder / "resnet50.onnx")
    Image.fromarray(frames.noise(60, 80, 3)).save(folder / "cat.jpg")
    texts = {
        "model": "g (float[2, 3] x) => (y) { y = Tanh(x) }",
        "detector": "g (float[3, ?, ?] images) => (boxes) { boxes = NonZero(images) }",
        "silero_vad": """g (float[1, 4] input, float[1, 4] state, int64 sr) => (output, stateN) {
            rate = Cast <to = 1> (sr)  stateN = Add(input, state)  output = Div(stateN, rate) }""",
    }
    for name, text in texts.items():
        onnx.save(onnx_models.parse(text), folder / f"{name}.onnx")
    (folder / "model.tflite").write_bytes(_tflite("image", (1, 8, 8, 3), 4))
    (folder / "kws_ref_model.tflite").write_bytes(_tflite("input_1", (1, 49, 10, 1), 12))
    onnx.save(streaming.recurrent("LSTM", 8, 4), folder / "amp.onnx")
    _caffe(folder)


def convolution_and_pooling():
    """The model whose code the page on ACL shows."""
    net = nets.Net()
    y = net("Relu", net("Conv", net.input(1, 3, 8, 8), net.filter(4, 3, 3, 3), net.random(4), pads=[1] * 4))
    return net.output(net("MaxPool", y, kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1))
