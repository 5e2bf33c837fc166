"""What the user builds: ports, nodes, process points and decorators. It yields a `Plan`."""
