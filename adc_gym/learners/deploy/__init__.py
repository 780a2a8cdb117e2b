"""Putting a saved model to work: a table of its predictions, or one ONNX file with its encoder."""
