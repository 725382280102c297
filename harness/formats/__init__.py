"""Problem formats: describing one needs no torch, binding one does."""
