"""HDR video from an event camera. `evhdr_ros.pipeline` is the Python API."""
