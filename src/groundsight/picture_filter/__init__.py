"""Selection of social-media pictures of buildings with a reliable position and heading."""
