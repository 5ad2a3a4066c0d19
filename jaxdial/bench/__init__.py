"""What `jaxdial bench` times, and how."""
