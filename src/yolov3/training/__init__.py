"""Training, on PyTorch. Only `settings` and `api` may be imported without it."""
