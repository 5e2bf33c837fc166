"""Recordings of streams, in MCAP. docs/recording.md defines the format."""
