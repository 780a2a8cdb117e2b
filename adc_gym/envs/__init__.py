"""The Gymnasium environments, over one set of dynamics."""
