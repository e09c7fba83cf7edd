"""The HTTP API. docs/api.md describes the routes, docs/security.md who may do what."""
