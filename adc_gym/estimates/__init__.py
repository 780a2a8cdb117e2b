"""How each source is doing, judged from the prediction log, the collection and a label-free view of the pool."""
