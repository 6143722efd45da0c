# The defaults. Copy this file, change what you need, and pass it as params_file:=. docs/node.md describes each one.
/**:
  ros__parameters:
    points_topic: /LIDAR_TOP
    model: ""
    model_config: ""
    convention: ""
    factors: ""
    method: mcglm
    k: 10
    device: auto
    threads: 0
    sweeps: 0
    intensity_scale: 0.0

    fixed_frame: ""
    base_frame: ""
    base_height_m: 0.0
    sensor_height_m: 0.0
    sensor_roll_deg: 0.0
    sensor_pitch_deg: 0.0
    sensor_yaw_deg: 0.0
    output_frame: ""
    tf_wait_ms: 50.0

    # These can also be changed while the node runs.
    score_threshold: -1.0
    classes: ""
    marker_confidence: 0.9
    marker_min_score: 0.3
    marker_labels: true
    marker_lifetime_s: 1.0
    deadline_ms: 100.0
    silence_s: 2.0
