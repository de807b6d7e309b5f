"""Compilation decorators and low-level numerical helpers."""
