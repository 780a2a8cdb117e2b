"""Images with boxes, as annotation tools save them."""
