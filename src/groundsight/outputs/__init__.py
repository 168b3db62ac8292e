"""Output writers: GeoPackage and other GIS formats, figures, HTML reports and the web map."""
