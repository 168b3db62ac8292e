"""Evidence from street pictures: crops, embeddings and occlusion tests."""
