"""Map what every building and site is used for, from ground photos and OpenStreetMap."""
