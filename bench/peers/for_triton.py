"""The head under Triton's Python backend. A dynamic batch runs as one call."""

from typing import Any

import numpy as np
import triton_python_backend_utils as triton
from head import Head


class TritonPythonModel:
    def initialize(self, _: object) -> None:
        self.head = Head()

    def execute(self, requests: list[Any]) -> list[Any]:
        codes, keys = (
            [triton.get_input_tensor_by_name(request, name).as_numpy() for request in requests]
            for name in ("code", "key")
        )
        labels = self.head(np.concatenate(codes), np.concatenate(keys).ravel().tolist())
        parts = np.split(labels[:, None], np.cumsum([len(part) for part in codes])[:-1])
        return [triton.InferenceResponse([triton.Tensor("label", part)]) for part in parts]
