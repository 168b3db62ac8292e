"""Visibility of objects from cameras and their position in pictures. Uses no models or I/O."""
