"""Differentiable and streaming AUCs for training loops."""
