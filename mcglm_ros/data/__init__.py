"""nuScenes, bags and point files, all read as one kind of frame."""
