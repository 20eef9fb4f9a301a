#!/bin/sh
# Call the ensemble over Triton's HTTP protocol: client/with_curl.sh [HOST:PORT]
# Each candidate is JSON inside a JSON string.
curl --silent --show-error --fail-with-body "http://${1:-127.0.0.1:8000}/v2/models/rerank/infer" --data '{
  "inputs": [
    {"name": "QUERY", "datatype": "BYTES", "shape": [1], "data": ["nearest pharmacy"]},
    {"name": "CANDIDATES", "datatype": "BYTES", "shape": [2], "data": [
      "{\"name\": \"Cafe Sol\", \"categories\": [\"cafe\"], \"distance_km\": 0.1}",
      "{\"name\": \"Corner Pharmacy\", \"categories\": [\"pharmacy\"], \"distance_km\": 0.4}"
    ]}
  ],
  "outputs": [{"name": "ORDER"}, {"name": "SCORE"}]
}'
