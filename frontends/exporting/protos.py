"""An `onnx.ModelProto` in memory."""

from pathlib import Path

import onnx
from google.protobuf.message import EncodeError

from nn2code.frontends.exporting.export import Export, ExportOptions
from nn2code.mir import Error, InvalidModel


def export(model: onnx.ModelProto, path: Path, options: ExportOptions) -> Export:
    if not model.HasField("graph"):
        raise InvalidModel("the ModelProto holds no graph")
    if any(tensor.data_location == tensor.EXTERNAL for tensor in model.graph.initializer):
        raise Error("the ModelProto's weights are in files that it has not loaded", hint="give the model's path")
    try:
        path.write_bytes(model.SerializeToString())
    except (EncodeError, ValueError):  # past protobuf's 2 GiB
        copy = onnx.ModelProto()
        copy.CopyFrom(model)
        onnx.save_model(copy, path, save_as_external_data=True, location="weights")
    return Export(path, "model")
