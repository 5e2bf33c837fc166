"""What a running graph lends to its instances, hosts and readers, in place of itself."""
