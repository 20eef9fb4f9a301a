"""From a request to a ranking, around the engines. It knows neither torch nor Triton."""
