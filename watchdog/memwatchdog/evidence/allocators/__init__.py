"""What we know of each allocator."""
