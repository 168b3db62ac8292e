"""Readers of buildings and sites from OpenStreetMap (OSM) or user-supplied footprints."""

from groundsight.objects.reader import read_objects, read_roads

__all__ = ["read_objects", "read_roads"]
