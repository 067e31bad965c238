"""The HTTP API: routes, body codecs, middleware and error responses."""
