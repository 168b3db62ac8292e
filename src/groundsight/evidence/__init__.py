"""Evidence about the use of objects, one package per modality."""
