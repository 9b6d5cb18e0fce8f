"""`shapeline serve`: a model server that speaks the V1 REST protocol of KServe and TensorFlow Serving."""
