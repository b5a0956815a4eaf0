"""The console: a page at /console, and the routes under /admin that it reads."""
