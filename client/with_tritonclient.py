"""Call the ensemble with nothing but NVIDIA's tritonclient.

python client/with_tritonclient.py [HOST:PORT]
"""

import json
import sys
from pathlib import Path

import numpy as np
from tritonclient.grpc import InferenceServerClient, InferInput

url = sys.argv[1] if len(sys.argv) > 1 else "127.0.0.1:8001"
request = json.loads(Path(__file__).with_name("request.json").read_bytes())
places, position = request["candidates"], request["position"]

tensors = [
    ("QUERY", "BYTES", np.array([request["query"].encode()], object)),
    ("CANDIDATES", "BYTES", np.array([json.dumps(place).encode() for place in places], object)),
    ("POSITION", "FP64", np.array([position["lat"], position["lon"]])),
]
inputs = [InferInput(name, a.shape, kind).set_data_from_numpy(a) for name, kind, a in tensors]
with InferenceServerClient(url) as client:
    answer = client.infer("rerank", inputs, client_timeout=30)

for index, score in zip(answer.as_numpy("ORDER")[:3], answer.as_numpy("SCORE"), strict=False):
    print(f"{score:.3f} {places[index]['name']}")
