"""Where rows come from. A `source.Source` gives batches of Arrow columns, whose types are not inferred yet."""
