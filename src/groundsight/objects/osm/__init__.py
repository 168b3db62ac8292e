"""Readers of OpenStreetMap files and of Geofabrik's shapefiles."""
