"""Helpers that the system tests share; conftest.py turns them into fixtures."""
