"""Camera heading estimation: inference from tracks, and magnetic declination."""
