"""Random float CNNs of every layer that has an integer form, with samples for them."""

import nets
import numpy as np

CHANNELS = 6
LAYERS = "conv depthwise grouped transposed relu relu6 swish leaky prelu norm residual gate concat max average".split()
LAYERS += "pad nearest bilinear shuffle".split()


def _conv(net, x, groups=1, size=3):
    # Channels of unequal size, so that equalisation has work to do.
    gains = np.float32(2 ** net.rng.uniform(-1.5, 1, (CHANNELS, 1, 1, 1)))
    weights = net.filter(CHANNELS, CHANNELS // groups, size, size) * gains
    return net("Conv", x, weights, net.random(CHANNELS, scale=0.2), group=groups, pads=[size // 2] * 4)


def _layer(net, kind, x):
    vector = net.random(CHANNELS, 1, 1)
    match kind:
        case "conv" | "depthwise" | "grouped":
            return _conv(net, x, {"conv": 1, "depthwise": CHANNELS, "grouped": 2}[kind])
        case "transposed":
            return net("ConvTranspose", x, net.filter(CHANNELS, CHANNELS, 3, 3), strides=[2, 1], pads=[1] * 4)
        case "relu" | "swish" | "leaky":
            return net({"relu": "Relu", "swish": "HardSwish", "leaky": "LeakyRelu"}[kind], x)
        case "relu6":
            return net("Clip", x, 0.0, 1.5)
        case "prelu":
            return net("PRelu", x, vector)
        case "norm":
            return net("Sub", net("Mul", x, vector + np.sign(vector) / 2), vector / 3)
        case "residual":
            return net(str(net.rng.choice(["Add", "Sub"])), x, _conv(net, x, size=1))
        case "gate":
            return net("Mul", x, net("Sigmoid", _conv(net, net("GlobalAveragePool", x), size=1)))
        case "concat":
            return net("Conv", net("Concat", x, _conv(net, x), axis=1), net.filter(CHANNELS, 2 * CHANNELS, 1, 1))
        case "max":
            return net("MaxPool", x, kernel_shape=[2, 2], pads=[0, 0, 1, 1])
        case "average":
            counts = int(net.rng.integers(2))
            return net("AveragePool", x, kernel_shape=[3, 2], pads=[1, 0, 1, 1], count_include_pad=counts)
        case "pad":
            return net("Pad", x, np.array([0, 0, 1, 0, 0, 0, 0, 2]))
        case "nearest" | "bilinear":
            return net("Resize", x, "", np.float32([1, 1, 1, 2]), mode=kind.removeprefix("bi"))
    return net("Gather", x, net.rng.permutation(CHANNELS), axis=1)


def cnn(kinds, seed=0, open_axes=()):
    net = nets.Net(seed)
    x = _conv(net, net.input(1, CHANNELS, 7, 6, open_axes=open_axes))
    for kind in kinds:
        x = _layer(net, kind, x)
    return net.output(_conv(net, x, size=1))


def samples(net, count, seed=1):
    rng = np.random.default_rng(seed)
    return {name: rng.standard_normal((count, *x.shape), np.float32) for name, x in net.inputs.items()}


def real_outputs(model, inputs):
    """Of a loaded model, whose ports may be bytes with a scale."""
    (ports,) = model.manifest.signatures
    given = dict(inputs)
    for port in (port for port in ports.inputs if port.scale):
        given[port.name] = (np.rint(given[port.name] / port.scale) + port.zero_point).clip(-128, 127).astype(np.int8)
    got = model(given)
    return [(np.float32(got[p.name]) - p.zero_point) * p.scale if p.scale else got[p.name] for p in ports.outputs]


def distance(got, want):
    return np.linalg.norm(np.ravel(got) - np.ravel(want)) / np.linalg.norm(np.ravel(want))
