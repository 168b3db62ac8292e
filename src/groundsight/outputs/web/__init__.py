"""The web map: map.html, and the assets and payloads that it shares with the review app."""
