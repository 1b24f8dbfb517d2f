"""Millrace's input pipeline for PyTorch scripts."""
