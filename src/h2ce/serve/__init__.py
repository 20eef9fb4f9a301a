"""The server: a front, the ensemble's steps, their configs, a supervisor and the HTTP API."""
