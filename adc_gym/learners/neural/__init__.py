"""Any `nn.Module` under an update rule."""
