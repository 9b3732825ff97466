"""The head under MLServer."""

import numpy as np
from head import Head
from mlserver import MLModel
from mlserver.types import InferenceRequest, InferenceResponse, ResponseOutput


class Model(MLModel):
    async def load(self) -> bool:
        self.head = Head()
        return True

    async def predict(self, request: InferenceRequest) -> InferenceResponse:
        codes, keys = request.inputs
        labels = self.head(np.array(codes.data.root).reshape(codes.shape), keys.data.root)
        output = ResponseOutput(
            name="label", shape=[len(labels), 1], datatype="BYTES", data=list(labels)
        )
        return InferenceResponse(model_name=self.name, outputs=[output])
