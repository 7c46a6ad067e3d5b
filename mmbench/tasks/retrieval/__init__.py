"""Text retrieval of video, sound and pictures."""
