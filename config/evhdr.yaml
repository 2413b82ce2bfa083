# Every parameter of the node, at its default. Those marked (live) can be changed while it runs.
/**:
  ros__parameters:
    # Frames per second of sensor time. (live)
    fps: 30.0
    # Split windows by event count; 0 splits them by time. (live)
    events_per_frame: 0
    # A gap in the events longer than this many seconds gets no frames.
    max_gap: 10.0
    # Wait for the next window; false saves a window of latency.
    lookahead: true
    # Change of log radiance that fires one event. (live)
    contrast_threshold: 0.25
    # Use only this part of the sensor, as WIDTHxHEIGHT+X+Y.
    roi: ""
    # Merge squares of this side into one pixel.
    binning: 1
    # Detect hot pixels and drop their events.
    hot_pixels: true
    # Step the network only on motion, and keep a static camera's image.
    hold: true
    # Events per pixel per second that `hold` may take for noise.
    max_noise: 1.0
    # Minimum range that the display spans, in stops. (live)
    tone_min_stops: 1.5
    # Percent of the pixels shown as black, and as white. (live)
    tone_clip: 1.0
    # Seconds over which the display range adapts. (live)
    tone_smoothing: 0.3
    # Above 1 brightens the display's shadows. (live)
    tone_gamma: 1.0
    # Checkpoint file; empty for the shipped weights.
    weights: ""
    # Inference backend; auto selects the fastest available. One of auto, torch, onnx, numba, triton, tensorrt.
    backend: "auto"
    # Arithmetic of the network; auto is the backend's default. One of auto, float32, float16, int8.
    precision: "auto"
    # CPU threads for the network; 0 selects automatically.
    threads: 0
    # Use torch.compile in the torch backend on CUDA; it starts much slower.
    compile: false
    # File of pixels to drop: an image or .npy, non-zero to drop, or text rows of x y.
    pixel_mask: ""
    # Frames at `fps`, at `sync_topic`'s stamps or at triggers. One of rate, topic, rising, falling.
    sync: "rate"
    # Seconds that a window may wait for the network before it is merged. (live)
    max_wait: 0.03
    # Seconds without a packet after which the camera is stale.
    stale_after: 0.5
    # Bound of the packet queue, and of the window queue.
    queue_megabytes: 256
    # The sensor's width, to prepare the network before the first packet.
    width: 0
    # The sensor's height, likewise.
    height: 0
    # Configure and activate without a lifecycle manager.
    autostart: true
    # Subscribe to events only while an image topic has a subscriber.
    lazy: false
    # Publish reliably; best effort loses large images on a default transport.
    reliable: true
    # Subscribe at once with this message type; empty learns it from the graph.
    event_type: ""
    # With `sync: topic`, a topic whose messages start with a header.
    sync_topic: ""
    # Frame of the images; empty takes the events'.
    frame_id: ""
    # camera_calibration's YAML; empty takes the driver's camera_info topic.
    calibration_file: ""
