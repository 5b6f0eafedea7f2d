"""What is kept on disk: history, incident folders and series files."""
