"""Map downloads from Overpass and Geofabrik."""
