"""What both peers compute: the bundle's own head, with every side table cached beforehand."""

import json
import os
from pathlib import Path

import numpy as np
import onnxruntime


class Head:
    def __init__(self) -> None:
        directory = Path(os.environ["BENCH_DIRECTORY"])
        manifest = json.loads((directory / "model/manifest.json").read_text())
        self.k = manifest["quantiser"]["k"]
        self.labels = np.array([label.encode() for label in manifest["labels"]], dtype=object)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        side, self.head = (
            onnxruntime.InferenceSession(directory / f"model/{name}.onnx", options)
            for name in ("side", "head")
        )
        rows = np.load(directory / "side.npz")
        self.tables = side.run(None, {"side": rows["side"]})[0]
        self.positions = {key.encode(): at for at, key in enumerate(rows["key"])}
        nibbles = np.stack(np.divmod(np.arange(256), 16), axis=1)
        self.values = ((2 * nibbles + 1) / 16 - 1).astype(np.float32)

    def __call__(self, codes: np.ndarray, keys: list[bytes]) -> np.ndarray:
        """Labels, for codes of 4 bits a feature."""
        received, sent = np.zeros((len(keys), 2 * self.k), np.float32), 2 * codes.shape[1]
        received[:, :sent] = self.values[codes].reshape(len(keys), sent)
        received[:, self.k : self.k + sent] = 1
        tables = self.tables[[self.positions[key] for key in keys]]
        return self.labels[self.head.run(None, {"code": received, "table": tables})[0].argmax(1)]
