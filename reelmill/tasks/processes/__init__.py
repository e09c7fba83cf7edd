"""Child processes that end with their parent, such as a private Redis server."""
