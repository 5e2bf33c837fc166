"""Hooks for PyInstaller, which finds this folder through an entry point of the package."""

import os


def hook_folders() -> list[str]:
    return [os.path.dirname(__file__)]
