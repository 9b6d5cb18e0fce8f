"""One column at a time: count what it holds (`counts`), fit a parser to it (`fit`), and parse it (`parser`)."""
