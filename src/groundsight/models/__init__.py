"""Neural network inference: image cropping, image-text encoders and the building detector."""
