"""CANN's process points, with their workspaces and C++ builds, and its config and deploy files."""
