"""The spec, the graph, its runners and the command line."""
