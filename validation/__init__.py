"""What runs inside an image. Nothing here imports imagekit."""
