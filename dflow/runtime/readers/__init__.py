"""The Python side of what takes a graph's results: futures, maps, fetches and closures."""
