"""Ways to make a graph: `NetBuilder`, the program builders, and the importers."""
