"""`call_timeout` in this process: each instance on a thread that can be left behind."""
