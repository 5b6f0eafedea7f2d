"""The page for people: its files, and the documents that its script asks for."""
