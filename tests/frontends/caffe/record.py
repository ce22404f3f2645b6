"""Runs each prototxt in recorded/ on the real Caffe with seeded weights. docs/caffe.md says how to install it."""

import json
from pathlib import Path

import caffe
import numpy as np

for prototxt in sorted(Path(__file__).with_name("recorded").glob("*/model.prototxt")):
    folder, rng = prototxt.parent, np.random.RandomState(0)
    net = caffe.Net(str(prototxt), caffe.TEST)
    files = ["model.prototxt"]
    if net.params and folder.name != "fillers":
        for layer in net.layers:
            for blob in layer.blobs:
                values = rng.uniform(-0.6, 0.6, blob.data.shape)
                blob.data[...] = np.abs(values) + 0.1 if layer.type == "BatchNorm" else values
        net.save(str(folder / "model.caffemodel"))
        files.append("model.caffemodel")
    inputs = {name: rng.randn(*net.blobs[name].data.shape).astype(np.float32) for name in net.inputs}
    if "goes_on" in inputs:
        inputs["goes_on"] = np.float32([[1, 0], [1, 1], [0, 1]])
    if "holes" in inputs:
        holes = inputs["holes"]
        holes[rng.rand(*holes.shape) < 0.3] = np.nan
        holes[rng.rand(*holes.shape) < 0.3] = -np.inf
    spec = {"files": files, "rtol": 1e-4, "atol": 1e-5, "oracle": "BVLC Caffe 1.0"}
    np.savez_compressed(str(folder / "inputs.npz"), **inputs)
    np.savez_compressed(str(folder / "outputs.npz"), **net.forward(**inputs))
    if "goes_on" in inputs:
        spec["second_run"] = "second_outputs.npz"
        np.savez_compressed(str(folder / spec["second_run"]), **net.forward(**inputs))
    (folder / "case.json").write_text(json.dumps(spec, sort_keys=True) + "\n")
