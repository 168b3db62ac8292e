"""File formats, atomic writes, caches and the HTTP client. Contains no domain logic."""
