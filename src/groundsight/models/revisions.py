"""Pinned Hugging Face commits of the default models, so that a new upload cannot change results."""

from groundsight.options import DEFAULT_DETECTOR, DEFAULT_ENCODER

PINNED_REVISIONS = {
    DEFAULT_ENCODER: "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2",
    DEFAULT_DETECTOR: "cbc355fb364588351c5d51c7f74465e8e7ec6f72",
    "timm/vgg16.tv_in1k": "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f",
}
