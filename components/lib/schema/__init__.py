"""Statistics, schema.pbtxt, the identity of rows, and inference of each feature's kind and of the task."""
