"""The stages that a plan is built from, one to a file. Their interface is `stage.pxd`."""
