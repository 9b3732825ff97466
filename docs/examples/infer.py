"""Reads `edge --print-codes` lines, and asks for their labels by the Open Inference Protocol.

Usage: python3 infer.py grpc|http HOST:PORT < codes.jsonl
"""

import json
import os
import sys

import numpy as np
import tritonclient.grpc
import tritonclient.http

api = {"grpc": tritonclient.grpc, "http": tritonclient.http}[sys.argv[1]]
client = api.InferenceServerClient(sys.argv[2])
headers = {"authorization": f"Bearer {os.environ['SIDEWIRE_TOKEN']}"}
if not (client.is_server_ready() and client.is_model_ready("sidewire", headers=headers)):
    sys.exit("the cloud is not ready")
print(client.get_model_metadata("sidewire", headers=headers), file=sys.stderr)

lines = [json.loads(line) for line in sys.stdin]
codes = np.array([list(bytes.fromhex(line["code"])) for line in lines], dtype=np.uint8)
keys = np.array([line["key"] for line in lines], dtype=object)
inputs = [
    api.InferInput("code", codes.shape, "UINT8").set_data_from_numpy(codes),
    api.InferInput("key", keys.shape, "BYTES").set_data_from_numpy(keys),
]
answer = client.infer("sidewire", inputs, model_version=lines[0]["bundle"], headers=headers)
for label in answer.as_numpy("label"):
    print(label.decode() if isinstance(label, bytes) else label)
