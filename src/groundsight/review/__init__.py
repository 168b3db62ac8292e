"""The review app: a web server on which people vote on the map's uses."""
