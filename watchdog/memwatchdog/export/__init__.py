"""What leaves the daemon: metrics, HTTP routes and the webhook."""
