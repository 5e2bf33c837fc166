"""The Ray host. Importing these modules does not import Ray."""
