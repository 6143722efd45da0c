"""A ray-cast LiDAR simulator with labels."""
