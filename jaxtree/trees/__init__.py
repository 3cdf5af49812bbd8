"""Forests, their vocabularies, and array operations on their shapes."""
