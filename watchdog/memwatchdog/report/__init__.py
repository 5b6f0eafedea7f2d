"""What people look at: terminal views, charts and the HTML page."""
