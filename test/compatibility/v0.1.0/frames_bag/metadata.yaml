rosbag2_bagfile_information:
  compression_format: ''
  compression_mode: ''
  custom_data: null
  duration:
    nanoseconds: 66666667
  files:
  - duration:
      nanoseconds: 66666667
    message_count: 6
    path: frames_bag.mcap
    starting_time:
      nanoseconds_since_epoch: 1033333333
  message_count: 6
  relative_file_paths:
  - frames_bag.mcap
  ros_distro: rosbags
  starting_time:
    nanoseconds_since_epoch: 1033333333
  storage_identifier: mcap
  topics_with_message_count:
  - message_count: 3
    topic_metadata:
      name: /evhdr/image_hdr
      offered_qos_profiles: ''
      serialization_format: cdr
      type: sensor_msgs/msg/Image
      type_description_hash: 
        RIHS01_d31d41a9a4c4bc8eae9be757b0beed306564f7526c88ea6a4588fb9582527d47
  - message_count: 3
    topic_metadata:
      name: /evhdr/image
      offered_qos_profiles: ''
      serialization_format: cdr
      type: sensor_msgs/msg/Image
      type_description_hash: 
        RIHS01_d31d41a9a4c4bc8eae9be757b0beed306564f7526c88ea6a4588fb9582527d47
  version: 8
