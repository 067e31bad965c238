"""The request and response bodies of the HTTP API, shared by the server and the client."""
