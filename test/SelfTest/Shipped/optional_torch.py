"""PyTorch, if this machine has one that can be used."""


def import_torch(device: str):
    """Returns the module, or None and the reason."""
    if device == "none":
        return None, "PyTorch is switched off"
    try:
        import torch
    except ImportError:
        return None, "there is no PyTorch"
    if device == "cuda" and not torch.cuda.is_available():
        return None, "PyTorch sees no GPU"
    return torch, None
