"""Live chat: the listener, its guard and its server."""
